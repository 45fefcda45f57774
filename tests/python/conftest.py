import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from pages import Page, chromium

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TILEWRIGHT", ROOT / "build/release/tilewright"))
SHARED = Path(os.environ.get("TILEWRIGHT_TEST_DATA", ROOT.parent / "shared"))

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Tilewright:
    """The command, run in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder

    def call(self, *args, status=0):
        done = subprocess.run(
            [BINARY, *map(str, args)], cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        assert done.returncode in ((0, 1) if status is None else (status,)), done.stderr
        assert "internal error" not in done.stderr, done.stderr
        return done

    def json(self, *args):
        return json.loads(self.call(*args, "--json").stdout)

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())

    def refuses(self, *args):
        return self.call(*args, status=1).stderr

    def save(self, model, inputs=None):
        """Writes a model and its inputs, and returns the arguments that name them."""
        onnx.save(model, self.folder / "model.onnx")
        (self.folder / "in").mkdir(exist_ok=True)
        for name, value in (inputs or {}).items():
            np.save(self.folder / "in" / f"{name}.npy", value)
        return ["model.onnx", "--inputs", "in"] if inputs else ["model.onnx"]

    def run(self, *args):
        """Returns the outputs by name, and the report."""
        report = self.json("run", *args, "--outputs", "out")
        return {path.stem: np.load(path) for path in (self.folder / "out").iterdir()}, report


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
