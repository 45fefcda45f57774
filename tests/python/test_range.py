"""Float16 on ipu21 keeps its range, or the run fails and names the node."""

import numpy as np
import pytest
from onnx import TensorProto

import tilewright
from models import Net, matches

F16 = ["--precision", "f16"]
LOWEST = float(np.finfo(np.float32).min)
WIDTH = 48


def right_in_f16(tw, net, y, flags=F16):
    matches(tw, net, [y], 1e-2, flags=flags)


def mean(n, x):
    return n.ReduceMean(x, [-1])


def centred(n, x):
    return n.Sub(x, mean(n, x))


def dot(n, x):
    return n.Squeeze(n.MatMul(n.Unsqueeze(x, [1]), n.Unsqueeze(x, [2])), [2])


STATISTICS = {
    "power": lambda n, x: mean(n, n.Pow(x, 2.0)),
    "product": lambda n, x: mean(n, n.Mul(x, x)),
    "sum, divided": lambda n, x: n.Div(n.ReduceSum(n.Mul(x, x), [-1]), float(WIDTH)),
    "sum, scaled": lambda n, x: n.Mul(1 / WIDTH, n.ReduceSum(n.Pow(n.Abs(x), 2.0), [-1])),
    "norm": lambda n, x: n.Pow(n.ReduceL2(x, [-1]), 2.0),
    "dot product": dot,
    "product with ones": lambda n, x: n.MatMul(n.Mul(x, x), np.ones((WIDTH, 1), np.float32)),
    "variance": lambda n, x: mean(n, n.Mul(centred(n, x), centred(n, x))),
    "moments": lambda n, x: n.Sub(mean(n, n.Mul(x, x)), n.Pow(mean(n, x), 2.0)),
    "transposed": lambda n, x: n.Transpose(n.ReduceMean(n.Transpose(n.Mul(x, x)), [0])),
}
DIVISIONS = {
    "quotient": lambda n, x, s: n.Div(x, n.Sqrt(n.Add(s, 1e-12))),
    "reciprocal": lambda n, x, s: n.Mul(x, n.Reciprocal(n.Sqrt(n.Add(s, 1e-12)))),
    "power": lambda n, x, s: n.Mul(n.Pow(n.Add(s, 1e-12), -0.5), x),
    "clipped": lambda n, x, s: n.Div(x, n.Expand(n.Clip(n.Sqrt(s), 1e-9), [5, WIDTH])),
}


@pytest.mark.parametrize("division", DIVISIONS)
@pytest.mark.parametrize("statistic", STATISTICS)
def test_a_norm_however_it_is_spelled(tw, statistic, division):
    net = Net()
    # Squares that overflow, squares that vanish, and a row that only the epsilon keeps finite.
    sizes = np.array([[1], [9000], [300], [0.002], [0]], np.float32)
    x = net.Neg(net.input("x", net.random(5, WIDTH) * sizes))
    right_in_f16(tw, net, DIVISIONS[division](net, x, STATISTICS[statistic](net, x)))


def test_layers_with_such_a_norm_still_repeat_and_multiply_in_f16(tw):
    net = Net()
    x = net.input("x", net.random(5, WIDTH, scale=2000))
    for _ in range(4):
        normal = DIVISIONS["reciprocal"](net, x, STATISTICS["power"](net, x))
        x = net.Add(x, net.linear(net.Mul(normal, net.random(WIDTH)), WIDTH, WIDTH))
    arguments = [*tw.save(net.model(x), net.inputs), "--tiles", 16]
    narrow = tw.json("run", *arguments, *F16, "--check")
    assert narrow["repeat_counts"] == [4]
    assert narrow["cycles"] < tw.json("run", *arguments)["cycles"]
    graph = tw.call("run", *arguments, *F16, "--dump", "graph").stdout.splitlines()
    assert [" wide " in line for line in graph if "matmul(" in line] == [False]


SUMS = {
    "constant": lambda n, x, w: n.Div(n.ReduceSum(x, [0]), 3000.0),
    "weighted": lambda n, x, w: n.Div(n.ReduceSum(n.Mul(x, w), [0]), n.ReduceSum(w, [0])),
    "product": lambda n, x, w: n.Div(n.MatMul(n.Transpose(w), x), n.ReduceSum(w, [0])),
    "reciprocal": lambda n, x, w: n.Mul(
        n.MatMul(n.Transpose(w), x), n.Reciprocal(n.ReduceSum(w, [0]))
    ),
    "running": lambda n, x, w: n.Div(n.CumSum(x, 0), n.CumSum(w, 0)),
    "attention": lambda n, x, w: n.MatMul(n.Softmax(n.MatMul(n.x(2, 1), n.Transpose(w))), x),
}


@pytest.mark.parametrize("spelling", SUMS)
def test_a_long_sum_before_its_division(tw, spelling):
    net = Net()
    x = net.input("x", net.random(3000, 4) + 90)
    weights = net.input("weights", np.abs(net.random(3000, 1, scale=0.1)) + 1)
    right_in_f16(tw, net, SUMS[spelling](net, x, weights))


@pytest.mark.parametrize("recognised", [True, False])
@pytest.mark.parametrize("source", ["constant", "input", "computed"])
def test_a_large_bias_before_softmax(tw, source, recognised):
    net = Net()
    ramp = np.arange(20, dtype=np.float32) * 0.37 + 5000
    bias = ramp if source == "constant" else net.input("bias", ramp)
    if source == "computed":
        bias = net.Mul(bias, net.input("slopes", np.array([[[0.7]], [[1.3]]], np.float32)))
    weights = net.Softmax(net.Add(net.MatMul(net.x(2, 3, 4), net.x(2, 4, 20)), bias))
    right_in_f16(tw, net, net.MatMul(weights, net.x(2, 20, 4)) if recognised else weights)


@pytest.mark.parametrize(
    "spell",
    [
        lambda n, x: n.Log(n.Softmax(x)),
        lambda n, x: n.Log(n.Softmax(x, axis=0)),
        lambda n, x: n.Log(n.Add(n.Gather(n.Softmax(x), [1, 2], axis=1), 1e-20)),
        lambda n, x: n.Sub(x, n.Log(n.ReduceSum(n.Exp(x), [-1]))),
        lambda n, x: n.Log(n.Add(1.0, n.Exp(x))),
    ],
)
def test_logarithms_of_probabilities(tw, spell):
    net = Net()
    right_in_f16(tw, net, spell(net, net.input("x", net.random(6, 30, scale=9))))


@pytest.mark.parametrize("flags", [[], F16, ["--precision", "f32"]])
def test_a_half_models_own_step_in_float32(tw, flags):
    net = Net(dtype=np.float16)
    x = net.Cast(net.linear(net.x(6, 32), 32, 32), to=TensorProto.FLOAT)
    x = net.MatMul(net.Mul(x, np.float32(3e4)), np.eye(32, dtype=np.float32) * 100)
    x = net.Cast(net.Mul(net.Abs(x), np.full(32, 3e-7, np.float32)), to=TensorProto.FLOAT16)
    right_in_f16(tw, net, net.linear(net.linear(x, 32, 64), 64, 8), flags)


def test_a_models_own_cast_to_float16_rounds_and_overflows(tw):
    net = Net()
    x = net.input("x", np.array([2049, 1e5, -1e5, 0.1], np.float32))
    y = net.Cast(net.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    for flags in [[], F16]:
        found, _ = tw.run(*tw.save(net.model(y), net.inputs), "--tiles", 16, *flags)
        assert found[y].tolist() == [2048, np.inf, -np.inf, float(np.float16(0.1))]


def orthogonal(net, *shape):
    """Rows whose products with themselves pass 65,504, and are far above those with each other."""
    return np.broadcast_to(np.eye(*shape[-2:], dtype=net.dtype) * 400, shape).copy()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("spelling", ["query", "both", "after", "operator"])
def test_the_scale_that_guards_attention(tw, spelling, dtype):
    net = Net(opset=23, dtype=dtype)
    q, k = (net.input(name, orthogonal(net, 1, 2, 4, 16)) for name in "qk")
    v = net.x(1, 2, 4, 16)
    if spelling == "operator":
        return right_in_f16(tw, net, net.Attention(q, k, v))
    k = net.Transpose(k, perm=[0, 1, 3, 2])
    scores = {
        "query": lambda: net.MatMul(net.Mul(q, 0.25), k),
        "both": lambda: net.MatMul(net.Mul(q, 0.5), net.Mul(k, 0.5)),
        "after": lambda: net.Div(net.MatMul(q, k), 4.0),
    }[spelling]()
    right_in_f16(tw, net, net.MatMul(net.Softmax(scores), v))


def test_the_scale_that_guards_attention_in_float32(tw):
    net = Net()
    q, k = (net.input(name, net.random(5, 5, scale=1e20)) for name in "qk")
    weights = net.Softmax(net.MatMul(net.Mul(q, 1e-15), net.Mul(k, 1e-15)))
    matches(tw, net, [net.MatMul(weights, net.x(5, 3))], targets=["reference", "cpu"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("alpha", [1e-4, 3e-8])
def test_the_alpha_that_guards_gemm(tw, dtype, alpha):
    net = Net(dtype=dtype)
    x, size = net.input("x", net.random(4, 32, scale=2000)), 1 / alpha / 2e4
    ys = [net.Gemm(x, net.random(32, 8, scale=size), net.random(8), alpha=alpha) for _ in range(2)]
    right_in_f16(tw, net, net.Add(*ys), F16)


def test_an_infinity_stays_infinite_through_products(tw):
    net = Net()
    x = net.random(3, 20)
    x[1, 4], x[2, 7] = np.inf, -np.inf
    y = net.input("x", x)
    for shape in [(20, 5), (5, 3)]:
        y = net.MatMul(y, np.abs(net.random(*shape)) + 0.1)
    right_in_f16(tw, net, y)


def test_a_weight_that_float16_cannot_hold(tw):
    net = Net()
    right_in_f16(
        tw,
        net,
        net.MatMul(net.input("x", np.eye(4, dtype=np.float32)), net.random(4, 6, scale=1e6)),
    )


def harmless(net):
    return net.Tanh(net.MatMul(net.input("a", net.random(3, 8) + 300), net.random(8, 8) + 300))


SPOILERS = {
    "Mul": lambda n, x: n.Mul(x, 1000.0, name="culprit"),
    "MatMul": lambda n, x: n.MatMul(x, np.full((8, 8), 500, np.float32), name="culprit"),
    "hidden": lambda n, x: n.Mul(
        n.Relu(n.Add(n.Mul(x, 50.0), n.Mul(x, 60.0), name="culprit")), 0.01
    ),
    "compared": lambda n, x: n.Less(n.Mul(x, 900.0), n.Mul(x, 1000.0, name="culprit")),
}


@pytest.mark.parametrize("check", [[], ["--check"]])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_saturation_that_spoils_a_result_names_its_node(tw, spoiler, check):
    net = Net()
    outputs = [harmless(net), SPOILERS[spoiler](net, net.input("x", net.random(3, 8) + 1000))]
    arguments = [*tw.save(net.model(*outputs), net.inputs), "--tiles", 16, *check]
    message = tw.refuses("run", *arguments, *F16, "--outputs", "out")
    assert "node 'culprit'" in message
    assert "--precision f32" in message
    assert not (tw.folder / "out").exists()
    tw.call("run", *arguments, "--precision", "f32")


def test_saturation_in_an_input_a_package_and_a_session(tw):
    net = Net()
    tw.save(net.model(net.Neg(net.input("x", np.array([1, 1e6], np.float32)))), net.inputs)
    tw.call("compile", "model.onnx", "--tiles", 16, *F16, "-o", "model.twp")
    assert "input 'x' has values past" in tw.refuses("run", "model.twp", "--inputs", "in")
    session = tilewright.InferenceSession(tw.folder / "model.twp")
    with pytest.raises(tilewright.Error, match="input 'x'"):
        session.run(net.inputs)
    assert session.run({"x": [1.0, 2.0]})[0].tolist() == [-1, -2]


def test_saturation_that_changes_nothing_runs(tw):
    net = Net()
    right_in_f16(tw, net, harmless(net))


def test_a_half_model_that_guards_its_own_overflow(tw):
    net = Net(dtype=np.float16)
    x = net.MatMul(
        net.input("x", np.abs(net.random(4, 16, scale=90))), np.abs(net.random(16, 9, scale=90))
    )
    x = net.Add(x, net.input("residual", net.random(4, 9, scale=9000)))
    right_in_f16(tw, net, net.Mul(net.Clip(x, -64000.0, 64000.0), 1e-3), [])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_masks_that_are_computed_on_the_device(tw, dtype):
    net = Net(dtype=dtype)
    lowest = float(np.finfo(dtype).min)
    keep = net.input("keep", np.array([[[1, 1, 1, 0]], [[1, 0, 0, 0]]], dtype))
    causal = np.triu(np.full((4, 4), lowest, dtype), 1)
    mask = net.Add(net.Mul(net.Sub(1.0, keep), lowest), causal)
    weights = net.Softmax(net.Add(net.MatMul(net.x(2, 4, 8), net.x(2, 8, 4)), mask))
    right_in_f16(tw, net, net.MatMul(weights, net.x(2, 4, 8)))


def test_a_row_that_a_finite_mask_hides_entirely(tw):
    net = Net()
    mask = net.input("mask", np.array([[0, LOWEST, 0], [LOWEST] * 3], np.float32))
    weights = net.Softmax(net.Add(net.MatMul(net.x(2, 8), net.x(8, 3)), mask))
    right_in_f16(tw, net, net.MatMul(weights, net.x(3, 8)))
