"""What is too small for float16 on ipu21 does no harm, or the run fails and names the node."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
from models import Net, matches

F16 = ["--precision", "f16"]
CHIP = ["--tiles", 16, *F16]


def tiny(n, x):
    """Each factor fits float16, but their product does not."""
    small = np.full(32, 1e-4, np.float32)
    return n.Mul(n.Mul(x, small), small, name="culprit")


def one_row(n, x):
    scales = np.ones((40, 1), np.float32)
    scales[17] = 1e-4
    x = n.Mul(n.Mul(x, scales), scales, name="culprit")
    return n.LayerNormalization(x, np.ones(32, np.float32), epsilon=1e-30)


def probability(n, x):
    """Only a small share of the model's values, but all of its output."""
    scores = n.input("scores", n.inputs[x] + np.linspace(-20, 0, 32, dtype=np.float32))
    return n.Slice(n.Softmax(scores, name="culprit"), [0], [1], [1])


SPOILERS = {
    "output": tiny,
    "scaled up again": lambda n, x: n.Add(x, n.Mul(n.Relu(tiny(n, x)), 1e8)),
    "compared": lambda n, x: n.Greater(n.Relu(tiny(n, x)), 0.0),
    "product": lambda n, x: n.MatMul(
        n.Relu(n.Mul(x, 1e-4)), n.random(32, 32, scale=1e-4), name="culprit"
    ),
    "tail": lambda n, x: n.Sigmoid(n.Sub(x, 20.0), name="culprit"),
    "probability": probability,
    "one row": one_row,
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_underflow_that_spoils_a_result_names_its_node(tw, spoiler):
    net = Net()
    arguments = tw.save(net.model(SPOILERS[spoiler](net, net.x(40, 32))), net.inputs)
    message = tw.refuses("run", *arguments, *CHIP, "--outputs", "out")
    assert "node 'culprit'" in message and "too small for float16" in message
    assert not (tw.folder / "out").exists()
    tw.call("run", *arguments, "--tiles", 16, "--precision", "f32", "--check")


@pytest.mark.parametrize("columns", [slice(None), slice(3, 4)])
def test_underflow_in_an_input_of_a_package(tw, columns):
    net = Net()
    x, weights = net.random(4, 32), np.zeros((32, 8), np.float32)
    weights[columns] = 1e4
    tw.save(net.model(net.MatMul(net.input("x", x), weights)))
    tw.call("compile", "model.onnx", *CHIP, "-o", "model.twp")
    session, small = tilewright.InferenceSession(tw.folder / "model.twp"), x.copy()
    small[:, columns] *= 2e-8
    with pytest.raises(tilewright.Error, match="input 'x' has values too small for float16"):
        session.run({"x": small})
    np.testing.assert_allclose(session.run({"x": x / 9})[0], x / 9 @ weights, atol=10)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["MatMul", "Mul"])
def test_weights_below_the_range_stay_in_float32(op, dtype):
    net = Net(dtype=dtype)
    x, weights = net.random(32, 32).astype(np.float32), net.random(32, 32, scale=1e-9)
    y = getattr(net, op)(net.input("x", x.astype(dtype)), weights)
    model = net.model(net.Cast(y, to=1)).SerializeToString()
    (found,) = tilewright.InferenceSession(model, tiles=16, precision="f16").run({"x": x})
    wanted = {"MatMul": np.matmul, "Mul": np.multiply}[op](x, weights.astype(np.float32))
    np.testing.assert_allclose(found, wanted, atol=1e-2 * np.abs(wanted).max())


def test_underflow_that_changes_nothing_runs(tw):
    net = Net()
    x = net.x(40, 32)
    matches(tw, net, [net.Add(x, tiny(net, x))], 1e-2, flags=F16)


def test_a_float16_output_may_be_as_small_as_the_model_makes_it(tw):
    net = Net(dtype=np.float16)
    y = net.Sigmoid(net.input("x", np.float16([-15, -16, -17, -30])))
    found, _ = tw.run(*tw.save(net.model(y), net.inputs), "--tiles", 16)
    np.testing.assert_array_equal(found[y], np.exp([-15.0, -16, -17, -30]).astype(np.float16))
