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


def partly_tiny(size, tiny_entries=1):
    return np.where(np.arange(size) < tiny_entries, np.float32(1e-9), np.float32(1))


def weight_column(n, x, inner=32, width=32):
    """It rounds to zeros, so no result of the product underflows."""
    scales = partly_tiny(width)
    weights = n.random(inner, width, scale=inner**-0.5) * scales
    return n.Slice(n.Mul(n.MatMul(x, weights, name="culprit"), 1 / scales), [0], [2], [1])


def bias(n, x):
    scales = partly_tiny(32, 4)
    biased = n.Add(n.Mul(x, np.floor(scales)), n.random(32) * scales, name="culprit")
    return n.Mul(biased, 1 / scales)


def gain(n, x):
    scales = partly_tiny(32)
    return n.Div(n.LayerNormalization(x, scales, name="culprit"), n.input("divisor", scales))


def one_value(n, x):
    """Fewer than one in a thousand."""
    factors = np.ones((40, 32), np.float32)
    factors[3, 5] = 1e-5
    small = n.Mul(n.Mul(n.Abs(x), factors), factors, name="culprit")
    return n.Log(n.MatMul(small, np.eye(32, dtype=np.float32)))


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
    "one value": one_value,
    "weight column": weight_column,
    "bias": bias,
    "gain": gain,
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


def test_one_tiny_column_of_a_large_weight(tw):
    net = Net()
    tw.save(net.model(weight_column(net, net.x(128, 256), 256, 2048)), net.inputs)
    tw.call("compile", "model.onnx", "--tiles", 64, *F16, "-o", "model.twp")
    assert "node 'culprit'" in tw.refuses("run", "model.twp", "--inputs", "in")


def test_one_tiny_row_of_a_large_input(tw):
    net = Net()
    x = net.random(4096, 64)
    x[7] *= 1e-9
    y = net.MatMul(net.input("x", x), net.random(64, 64))
    y = net.LayerNormalization(y, np.ones(64, np.float32), epsilon=1e-30)
    arguments = tw.save(net.model(y), net.inputs)
    assert "input 'x' has values too small" in tw.refuses("run", *arguments, "--tiles", 64, *F16)


def test_a_tiny_weight_is_blamed_in_its_own_layer(tw):
    net = Net()
    x = net.x(8, 32)
    for layer in range(4):
        scales = partly_tiny(32, 8 if layer == 2 else 0)
        y = net.MatMul(x, net.random(32, 32, scale=0.2) * scales, name=f"dense{layer}")
        y = net.LayerNormalization(net.Transpose(y), np.ones(8, np.float32), epsilon=1e-30)
        x = net.Add(x, net.Transpose(y))
    message = tw.refuses("run", *tw.save(net.model(x), net.inputs), *CHIP)
    assert "node 'dense0' (MatMul), in layer 3 of the 4" in message


def test_looking_at_a_tiny_weight_leaves_it_as_it_was():
    net = Net()
    weights = net.random(32, 32) * partly_tiny(32)
    model = net.model(net.MatMul(net.x(4, 32), weights)).SerializeToString()
    session = tilewright.InferenceSession(model, tiles=16, precision="f16")
    for _ in range(2):
        (found,) = session.run(net.inputs)
        np.testing.assert_allclose(found, net.inputs["x0"] @ weights, atol=0.02)
        assert not found[:, 0].any()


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
