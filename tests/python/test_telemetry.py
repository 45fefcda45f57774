"""No test, benchmark or example loads a peer before it has switched off that peer's reports."""

import os
import subprocess
import sys

import pytest

from command import ROOT

# Runs a script's imports with a stand-in for each peer, so that nothing could report.
WATCH = """
import importlib.machinery, os, runpy, sys
from unittest.mock import MagicMock

PEERS = {"onnxruntime", "openvino", "huggingface_hub", "transformers", "torch"}
PEERS |= {"sentence_transformers", "timm", "torchvision"}

class StandIns:
    def find_spec(self, name, path, target=None):
        package = name.partition(".")[0]
        if package in PEERS:
            for variable in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
                assert os.environ.get(variable) == "1", f"{name} loads without {variable}"
            assert package != "openvino" or sys.modules["openvino_telemetry"] is None
        if package in PEERS | {"llama_cpp"}:
            return importlib.machinery.ModuleSpec(name, self)

    def create_module(self, spec):
        return MagicMock(__path__=[])

    def exec_module(self, module):
        pass

sys.meta_path.insert(0, StandIns())
for script in sys.argv[1:]:
    runpy.run_path(script)
"""


def load(*scripts):
    paths = [scripts[0].parent, ROOT / "tests/python", ROOT / "build/release/python"]
    settings = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    settings["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    command = [sys.executable, "-B", "-c", WATCH, *scripts]
    return subprocess.run(command, env=settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    "script", sorted([*ROOT.glob("bench/*.py"), *ROOT.glob("examples/*.py")]), ids=lambda p: p.name
)
def test_benchmarks_and_examples(script):
    done = load(script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("folder", ["python", "cuda"])
def test_tests(folder):
    done = load(ROOT / "tests" / folder / "conftest.py", ROOT / "tests/python/models.py")
    assert done.returncode == 0, done.stderr


def test_a_script_that_would_report_is_noticed(tmp_path):
    (tmp_path / "script.py").write_text("import onnxruntime")
    assert "onnxruntime loads without" in load(tmp_path / "script.py").stderr
