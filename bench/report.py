"""The size of SigLIP's report and trace, and how soon the report responds in headless Chromium.

python bench/report.py [REPORT.html]     measures that page, instead of making SigLIP's
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from common import tilewright

LOADS = 5
# The second callback comes only once the frame of the first has been painted.
PAINTED = "new Promise(f => requestAnimationFrame(() => requestAnimationFrame(f)))"
ACTIONS = {
    "Select an operator": "#operators tbody tr",
    "Show the whole run": "#timeline button:nth-child(3)",
    "Zoom in": "#timeline button:nth-child(2)",
}


def milliseconds_of_one_visit(browser: Browser, page: Path) -> dict[str, float]:
    tab = browser.new_page(viewport={"width": 1400, "height": 1600})
    tab.goto(page.resolve().as_uri())
    times = {
        "Open, to the first full frame": tab.evaluate(f"{PAINTED}.then(() => performance.now())")
    }
    for name, selector in ACTIONS.items():
        times[name] = tab.evaluate(
            f"""async selector => {{
                const start = performance.now();
                document.querySelector(selector).click();
                await {PAINTED};
                return performance.now() - start;
            }}""",
            selector,
        )
    tab.close()
    return times


def measure(page: Path) -> None:
    print(f"| Report | {page.stat().st_size / 1e6:.1f} MB |")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        visits = [milliseconds_of_one_visit(browser, page) for _ in range(LOADS)]
    for name in visits[0]:
        times = [visit[name] for visit in visits]
        print(f"| {name} | {statistics.median(times):.0f} ms, at worst {max(times):.0f} |")


def main() -> None:
    if len(sys.argv) > 1:
        measure(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        page, trace = Path(folder, "siglip.html"), Path(folder, "siglip.json")
        model = ["builtin:siglip-so400m", "--precision", "fp8"]
        tilewright("run", *model, "--report", page, "--trace", trace)
        print(f"| Trace | {trace.stat().st_size / 1e6:.1f} MB |")
        measure(page)


if __name__ == "__main__":
    main()
