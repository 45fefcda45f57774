import os
import signal
import subprocess
import sys
from pathlib import Path

import no_telemetry  # noqa: F401

# isort: split
import pytest

from command import ROOT, Tilewright
from pages import Page, chromium

SHARED = Path(os.environ.get("TILEWRIGHT_TEST_DATA", ROOT.parent / "shared"))

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ["TILEWRIGHT_CACHE_GB"] = "0"  # Leaves the user's cache of weights alone.


@pytest.fixture
def tw(tmp_path):
    return Tilewright(tmp_path)


@pytest.fixture
def shared():
    if not (SHARED / "ipu21").is_dir():
        pytest.skip(f"no outside test data in {SHARED}")
    return SHARED


@pytest.fixture
def oracle(shared, tmp_path):
    """Runs the independent checker of rows."""

    def check(problem, rows, strict=True):
        command = [sys.executable, "-B", shared / "ipu21/check_rows.py", problem, rows]
        command += ["--strict"] if strict else []
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return check


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def report(tw, browser):
    """Runs a model, and gives its report in a browser and the command's JSON."""
    pages = []

    def run(*arguments, command="run"):
        figures = tw.json(command, *arguments, "--report", "report.html")
        pages.append(Page(browser, tw.folder / "report.html"))
        return pages[-1], figures

    yield run
    for page in pages:
        page.tab.close()
        assert page.problems == []
