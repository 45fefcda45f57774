"""Float64 keeps its digits on cpu. On ipu21 a result is right, or the run fails at a node."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright
from models import Net

NOW = 1_700_000_000.0
DIFFERENCES = np.eye(6, 5) - np.eye(6, 5, -1)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


def spelled_norm(n, x):
    x = n.Sub(x, n.ReduceMean(x, [-1]))
    return n.Div(x, n.Sqrt(n.Add(n.ReduceMean(n.Mul(x, x), [-1]), 0.1)))


def spelled_attention(n, x):
    q = n.Sub(x, NOW)
    return n.MatMul(n.Softmax(n.Mul(n.MatMul(q, n.Transpose(q, perm=[0, 2, 1])), 0.1)), q)


# Each takes timestamps [2, 3, 6], of which float32 cannot tell one from another.
STEPS = {
    "product": (lambda n, x: n.MatMul(x, DIFFERENCES), lambda x: x @ DIFFERENCES),
    "product and bias": (
        lambda n, x: n.Add(n.MatMul(x, np.eye(6)), np.full(6, -NOW)),
        lambda x: x - NOW,
    ),
    "convolution": (
        lambda n, x: n.Conv(x, np.tile([1.0, -1.0], (1, 3, 1))),
        lambda x: (x[..., :-1] - x[..., 1:]).sum(1, keepdims=True),
    ),
    "pool": (
        lambda n, x: n.Sub(n.AveragePool(x, kernel_shape=[2]), NOW),
        lambda x: sliding_window_view(x, 2, 2).mean(-1) - NOW,
    ),
    "softmax": (lambda n, x: n.Softmax(x), softmax),
    "norm": (
        lambda n, x: n.LayerNormalization(x, np.ones(6), epsilon=0.5),
        lambda x: layer_norm(x, 0.5),
    ),
    "spelled norm": (spelled_norm, lambda x: layer_norm(x, 0.1)),
    "spelled attention": (
        spelled_attention,
        lambda x: softmax((x - NOW) @ (x - NOW).swapaxes(1, 2) * 0.1) @ (x - NOW),
    ),
    "padded": (
        lambda n, x: n.Sub(n.Pad(x, [0, 0, 1, 0, 0, 0], NOW + 1), NOW),
        lambda x: np.pad(x - NOW, [(0, 0), (0, 0), (1, 0)], constant_values=1),
    ),
    "widened": (
        lambda n, x: n.Sub(n.Add(n.Cast(n.Cast(n.Sub(x, NOW), to=1), to=11), NOW), NOW),
        lambda x: x - NOW,
    ),
}


def model_of(step):
    net = Net(dtype=np.float64)
    x = net.input("x", NOW + net.rng.integers(0, 40, (2, 3, 6)) / 8)
    return net, net.model(STEPS[step][0](net, x))


@pytest.mark.parametrize("step", STEPS)
def test_cpu_keeps_the_digits(step):
    net, model = model_of(step)
    (found,) = tilewright.InferenceSession(model.SerializeToString(), target="cpu").run(net.inputs)
    # A mean of timestamps is itself rounded, to 2e-7.
    tolerance = 1e-6 if "norm" in step else 1e-13
    np.testing.assert_allclose(found, STEPS[step][1](net.inputs["x"]), 0, tolerance, strict=True)


@pytest.mark.parametrize("step", STEPS)
def test_ipu21_fails_where_the_digits_matter(tw, step):
    net, model = model_of(step)
    message = tw.refuses("run", *tw.save(model, net.inputs), "--tiles", 16, "--outputs", "out")
    assert "ipu21 has no float64" in message and "the first to diverge is node '" in message
    assert not (tw.folder / "out").exists()


def test_a_package_judges_each_run_by_its_values(tw):
    net = Net(dtype=np.float64)
    doubled = net.Mul(net.input("x", net.random(4, 6)), 2.0)
    tw.save(net.model(net.Tanh(net.MatMul(doubled, DIFFERENCES, name="culprit"))))
    tw.call("compile", "model.onnx", "--tiles", 16, "-o", "model.twp")
    session, x = tilewright.InferenceSession(tw.folder / "model.twp"), net.inputs["x"]
    with pytest.raises(tilewright.Error, match=r"no float64.*node 'culprit'"):
        session.run({"x": x + NOW})
    np.testing.assert_allclose(session.run({"x": x})[0], np.tanh(2 * x @ DIFFERENCES), atol=1e-5)
