"""Packages written by earlier builds still open, and give the same results.

tests/data has one for each format version: `stored_model` compiled for 16 tiles. Never rewrite one.
"""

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


@pytest.mark.parametrize("version", [1])
def test_stored_package(tw, version):
    model, inputs = stored_model()
    tw.save(model, inputs)
    package = Path(__file__).parents[1] / f"data/version{version}.twp"
    found, report = tw.run(package, "--inputs", "in")
    assert_close(found, onnx_runtime(model, inputs), 1e-4)
    assert tw.json("audit", package)["cycles"] == report["cycles"]
