"""Opens reports in headless Chromium, and reads them as a person would."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

PLOT_LEFT = 86  # Lanes are labelled to the left of this.


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def number(text):
    return int(re.sub(r"[^\d]", "", text))


class Page:
    """`problems` gathers script errors, dialogs and requests for anything but the file itself."""

    def __init__(self, browser, path):
        self.problems = []
        self.tab = tab = browser.new_page(viewport={"width": 1300, "height": 900})
        tab.set_default_timeout(120_000)
        tab.on("pageerror", lambda error: self.problems.append(error.stack))
        tab.on("console", lambda m: m.type == "error" and self.problems.append(m.text))
        tab.on("dialog", lambda dialog: (self.problems.append("dialog"), dialog.dismiss()))
        tab.on("request", lambda r: r.url == path.as_uri() or self.problems.append(r.url))
        tab.goto(path.as_uri())
        self.settle()

    def settle(self):
        self.tab.evaluate("new Promise(f => requestAnimationFrame(() => requestAnimationFrame(f)))")

    def text(self, selector):
        return self.tab.inner_text(selector)

    def click(self, selector):
        self.tab.click(selector)
        self.settle()

    def enter(self, label, value):
        box = self.tab.get_by_label(label)
        box.fill(str(value))
        box.press("Enter")
        self.settle()

    def table(self, section, rows="tr"):
        """Each row of the section's table, as its cells' text by column title."""
        titles = self.tab.locator(f"{section} th").all_text_contents()
        lines = self.tab.locator(f"{section} tbody {rows}").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        )
        return [dict(zip(titles, cells, strict=True)) for cells in lines]

    def advice(self):
        """The command of each piece of advice, by its id."""
        return dict(
            self.tab.locator("#advice li").evaluate_all(
                "items => items.map(i => [i.dataset.advice, i.querySelector('code')?.textContent])"
            )
        )

    def colour(self, name):
        code = self.tab.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        return np.array(list(bytes.fromhex(code.strip()[1:])))

    def pixels(self, selector):
        """A canvas's plot, as rows of RGB."""
        width, codes = self.tab.locator(selector).evaluate("""canvas => {
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            return [width, new TextDecoder("utf-16le").decode(Uint16Array.from(data))];
        }""")
        image = np.frombuffer(codes.encode("utf-16le"), np.uint16).reshape(-1, width, 4)
        return image[:, PLOT_LEFT:, :3].astype(int)

    def count(self, selector, colour):
        return (self.pixels(selector) == self.colour(colour)).all(axis=2).sum()

    def point(self, selector, across, y):
        """Moves the mouse to a fraction of a canvas's plot, and returns where that is."""
        canvas = self.tab.locator(selector)
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        at = box["x"] + PLOT_LEFT + across * (box["width"] - PLOT_LEFT), box["y"] + y
        self.tab.mouse.move(*at)
        return at
