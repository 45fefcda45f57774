"""Packages and plans written by earlier builds still open, and give the same results.

tests/data has one for each format version: `stored_model` compiled for 16 tiles, in FP8 from
version 2 on, and the plan that made it. Never rewrite one.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from models import Net, assert_close, onnx_runtime


def stored_model():
    """Has a host program and a Repeat. Its numbers come from no random generator."""

    def table(rows, columns, phase):
        return np.sin(np.arange(rows * columns) + phase, dtype=np.float32).reshape(rows, columns)

    net = Net()
    x = net.Gather(table(5, 24, 0), net.input("ids", np.arange(12) % 5))
    for layer in range(3):
        x = net.Add(x, net.Softmax(net.MatMul(x, table(24, 24, layer + 1))))
    return net.model(x), net.inputs


DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(("version", "tolerance"), [(1, 1e-4), (2, 0.05)])
def test_stored_package(tw, version, tolerance):
    model, inputs = stored_model()
    tw.save(model, inputs)
    package = DATA / f"version{version}.twp"
    found, report = tw.run(package, "--inputs", "in")
    assert_close(found, onnx_runtime(model, inputs), tolerance)
    assert tw.json("audit", package)["cycles"] == report["cycles"]


def test_stored_plan(tw):
    stored = DATA / "plan1.json"
    flags = ["--tiles", 16, "--precision", "fp8", "--plan", stored, "--save-plan", "again.json"]
    tw.call("run", *tw.save(*stored_model()), *flags, "--check")
    again = json.loads((tw.folder / "again.json").read_text())["operators"]
    for name, choices in json.loads(stored.read_text())["operators"].items():
        assert choices.items() <= again[name].items()
