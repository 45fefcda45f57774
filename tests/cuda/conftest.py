"""The cuda target, on the emulator or on a GPU.

TILEWRIGHT_BUILD names a folder with `tilewright`, and perhaps with `python`. By default it is the
one that scripts/test links with the emulator. Tests of the Python package are skipped without it.
"""

import os
import sys
from pathlib import Path

import no_telemetry  # noqa: F401

# isort: split
import pytest

from command import ROOT, Tilewright

EMULATED = ROOT / "build/release/emulated"
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", EMULATED)).resolve()
sys.path.insert(0, str(BUILD / "python"))

os.environ["TILEWRIGHT_CACHE_GB"] = "0"  # Leaves the user's cache of weights alone.


@pytest.fixture(autouse=True)
def _built():
    if not (BUILD / "tilewright").exists():
        pytest.skip("built without the cuda target")


@pytest.fixture
def tw(tmp_path):
    return Tilewright(tmp_path, BUILD / "tilewright")


@pytest.fixture
def emulate(monkeypatch):
    """Sets the emulator's variables, of which a GPU takes no notice. See emulator.h."""

    def set_up(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"EMULATED_{name.upper()}", str(value))

    return set_up


@pytest.fixture
def sabotage(emulate):
    return emulate


def pytest_collection_modifyitems(items):
    """Only the emulator can be made to fail, so a GPU has nothing to skip there."""
    if EMULATED.resolve() != BUILD:
        items[:] = [item for item in items if "sabotage" not in item.fixturenames]
