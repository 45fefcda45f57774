"""Packages and plans written by earlier builds still open, and give the same results.

tests/data has the models below, compiled for 16 tiles in each format version, and the plan that
made version2.twp. Never rewrite one.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from models import Net, assert_close, onnx_runtime
from plans import write_plan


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


def wide_model():
    """Needs every kernel and field that version 3 added."""
    net = Net()
    x = net.input("x", np.sin(np.arange(96, dtype=np.float32)).reshape(6, 16) * 300)
    x = net.Div(x, net.Sqrt(net.ReduceMean(net.Mul(x, x), [1])))
    keep = net.input("keep", np.arange(36).reshape(6, 6) % 7 > np.arange(6)[:, None] + 1)
    weights = net.Softmax(net.Where(keep, net.MatMul(x, net.Transpose(x)), -np.inf))
    x = net.MatMul(net.Where(net.IsNaN(weights), 0.0, weights), x)
    x = net.Gather(net.CumSum(x, 0), net.input("rows", np.array([5, 0, 2])))
    return net.model(net.Cast(x, to=10)), net.inputs


def test_stored_package_with_float32_steps(tw):
    model, inputs = wide_model()
    tw.save(model, inputs)
    found, _ = tw.run(DATA / "version3.twp", "--inputs", "in")
    assert_close(found, onnx_runtime(model, inputs), 3e-3)


def masked_model():
    """Version 2 dropped the guard, and relied on its Softmax to give zeros."""
    net = Net()
    weights = net.Softmax(net.input("x", np.float32([[1, 2], [-np.inf, -np.inf]])))
    return net.model(net.Where(net.IsNaN(weights), 0.0, weights)), net.inputs


def test_stored_package_with_a_masked_row(tw):
    model, inputs = masked_model()
    tw.save(model, inputs)
    found, _ = tw.run(DATA / "version2_masked.twp", "--inputs", "in")
    assert_close(found, onnx_runtime(model, inputs), 1e-6)


def test_choices_for_work_that_has_since_changed_are_moot(tw):
    net = Net()
    scores = net.MatMul(net.x(4, 8), net.random(8, 8), name="fused")
    x = net.MatMul(net.Softmax(net.Where(np.eye(8, dtype=bool)[:4], -1.0, scores)), net.x(8, 8))
    y = net.MatMul(x, net.random(8, 8, scale=1e6), name="wide")
    choices = {
        "fused": {"pairs": "left"},
        "repeat from fused (value 2) (to float16)": {"owners": "4x1"},
        "wide": {"precision": "fp8", "left": "direct then cast"},
    }
    flags = ["--tiles", 16, "--precision", "fp8", "--plan", write_plan(tw, choices), "--check"]
    notes = tw.call("run", *tw.save(net.model(y), net.inputs), *flags).stderr
    assert all(f"operator '{name}' does not apply" in notes for name in choices)


def attention_with_a_bias(bias=(0, 0, 0)):
    """Version 2 rounded the bias to float16, and gave zeros for a row that it hides."""
    net = Net()
    x = net.input("x", np.sin(np.arange(24, dtype=np.float32)).reshape(3, 8))
    scores = net.Add(net.MatMul(x, net.Transpose(x)), net.input("bias", np.float32(bias)))
    return net.model(net.MatMul(net.Softmax(scores), x)), net.inputs


def chosen_rows(x=((1, 2), (3, 4), (5, 6))):
    """Version 2 chose them by a product with zeros and ones."""
    net = Net()
    rows = net.Gather(net.Neg(net.input("x", np.float32(x))), net.input("rows", np.array([2, 0])))
    return net.model(rows), net.inputs


def difference(x=((0.3, 0.1),)):
    """Version 3 did not check that float32 has digits enough."""
    net = Net(dtype=np.float64)
    return net.model(net.MatMul(net.input("x", np.array(x)), np.array([[1.0], [-1]]))), net.inputs


def tiny_weight(x=((1, 2, 3),)):
    """In float16, the last row of the weight is zeros."""
    net = Net()
    weights = np.float32([[0.5, 0.25], [1, -1], [2e-8, 1e-8]])
    return net.model(net.MatMul(net.input("x", np.float32(x)), weights)), net.inputs


@pytest.mark.parametrize(
    ("package", "build", "value", "cause"),
    [
        (
            "version2_attention",
            attention_with_a_bias,
            [5001, 5002.5, 5003],
            "drops from the inputs",
        ),
        ("version2_attention", attention_with_a_bias, [-np.inf] * 3, "has NaN or infinities"),
        ("version2_rows", chosen_rows, [[1, 2], [np.inf, 4], [5, 6]], "has NaN or infinities"),
        ("version3_float64", difference, [[1700000060.0, 1700000000]], "drops from the inputs"),
        ("version4_float64", difference, [[1700000060.0, 1700000000]], "ipu21 has no float64"),
        ("version4_tiny_weight", tiny_weight, [[0, 0, 60000]], "too small for float16"),
    ],
)
def test_a_stored_package_is_right_or_fails(tw, package, build, value, cause):
    arguments = [DATA / f"{package}.twp", "--inputs", "in"]
    tw.save(*build())
    assert_close(tw.run(*arguments)[0], onnx_runtime(*build()), 2e-3)
    tw.save(*build(value))
    assert cause in tw.refuses("run", *arguments)
