"""The ways exporters spell LayerNorm, GELU and attention: each is recognised, and still right."""

import re

import numpy as np
import pytest

from models import Net, agrees

LOWEST = float(np.finfo(np.float32).min)


def operators(tw):
    """Those on the device, for the model last saved."""
    dump = tw.call("run", "model.onnx", "--inputs", "in", "--tiles", 16, "--dump", "graph").stdout
    return [
        op for op in re.findall(r"%\d+ = (\w+)", dump) if op not in ("input", "reshape", "strided")
    ]


def erf_gate(n, x, root=1.4142135):
    return n.Add(n.Erf(n.Div(x, root)), 1.0)


def tanh_gate(n, x, cube):
    return n.Add(1.0, n.Tanh(n.Mul(0.7978846, n.Add(x, n.Mul(cube, 0.044715)))))


GELUS = {
    "torchscript": ("gelu_erf", lambda n, x: n.Mul(n.Mul(x, erf_gate(n, x)), 0.5)),
    "dynamo": ("gelu_erf", lambda n, x: n.Mul(x, n.Mul(0.5, erf_gate(n, x)))),
    "pow": ("gelu_tanh", lambda n, x: n.Mul(n.Mul(x, 0.5), tanh_gate(n, x, n.Pow(x, 3.0)))),
    "products": (
        "gelu_tanh",
        lambda n, x: n.Mul(0.5, n.Mul(x, tanh_gate(n, x, n.Mul(x, n.Mul(x, x))))),
    ),
    "quick": ("gelu_quick", lambda n, x: n.Mul(x, n.Sigmoid(n.Mul(1.702, x)))),
    "operator": ("gelu_tanh", lambda n, x: n.Gelu(x, approximate="tanh")),
}


@pytest.mark.parametrize("spelling", GELUS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gelu(tw, spelling, dtype):
    form, spell = GELUS[spelling]
    net = Net(opset=20, dtype=dtype)
    y = spell(net, net.input("x", net.random(5, 37, scale=3)))
    agrees(tw, net, [y], precision="f32" if dtype == np.float32 else "f16")
    assert operators(tw) == [form]


@pytest.mark.parametrize(
    "spell",
    [
        lambda n, x: n.Mul(n.Mul(x, erf_gate(n, x, root=1.42)), 0.5),
        lambda n, x: n.Mul(n.Mul(x, erf_gate(n, x)), 0.6),
        lambda n, x: n.Mul(n.Mul(n.Neg(x), erf_gate(n, x)), 0.5),
        lambda n, x: n.Mul(n.Mul(x, 0.5), tanh_gate(n, x, n.Pow(x, 2.0))),
        lambda n, x: n.Mul(x, n.Sigmoid(x)),
    ],
)
def test_near_miss_runs_as_plain_operators(tw, spell):
    net = Net()
    agrees(tw, net, [spell(net, net.x(5, 37))])
    assert not any(op.startswith("gelu") for op in operators(tw))


def decomposed_layer_norm(n, x, width, axis=-1):
    centred = n.Sub(x, n.ReduceMean(x, axes=[axis]))
    variance = n.ReduceMean(n.Pow(centred, 2.0), axes=[axis])
    normal = n.Div(centred, n.Sqrt(n.Add(variance, 1e-12)))
    return n.Add(n.Mul(normal, n.random(width)), n.random(width))


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("axis", [-1, 0])
def test_layer_norm_with_an_epsilon_that_f16_cannot_hold(tw, precision, axis):
    net = Net(opset=13)
    value = net.random(9, 21)
    value[3, :] = value[:, 4] = 0  # No variance, so only epsilon keeps the quotient finite.
    y = decomposed_layer_norm(net, net.input("x", value), 21, axis)
    agrees(tw, net, [y], precision=precision)
    assert (operators(tw) == ["layernorm"]) == (axis == -1)


def padding(n):
    keep = np.ones((2, 1, 1, 11), np.int64)
    keep[1, ..., 7:] = 0
    return n.input("mask", keep)


def inverted(n):
    return n.Sub(1.0, n.Cast(padding(n), to=1))


def selected(n):
    hidden = inverted(n)
    return n.Where(n.Cast(hidden, to=9), LOWEST, hidden)


MASKS = {
    "none": lambda n, s: s,
    "product": lambda n, s: n.Add(s, n.Mul(inverted(n), LOWEST)),
    "where": lambda n, s: n.Add(selected(n), s),
    "causal": lambda n, s: n.Add(n.Where(np.tri(11, dtype=bool), s, LOWEST), selected(n)),
    "infinite": lambda n, s: n.Add(s, n.Where(n.Cast(padding(n), to=9), 0.0, -np.inf)),
}
SCALES = {
    "div": lambda n, q, k: n.Div(n.MatMul(q, k), 10**0.5),
    "mul": lambda n, q, k: n.Mul(n.MatMul(q, k), 10**-0.5),
    "both": lambda n, q, k: n.MatMul(n.Mul(q, 10**-0.25), n.Mul(k, 10**-0.25)),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_attention(tw, mask, scale, precision):
    net = Net()
    q, k, v = (net.x(2, 3, 11, 10) for _ in range(3))
    scores = MASKS[mask](net, SCALES[scale](net, q, net.Transpose(k, perm=[0, 1, 3, 2])))
    weights = net.Cast(net.Softmax(net.Cast(scores, to=1)), to=1)
    if mask == "infinite":
        weights = net.Where(net.IsNaN(weights), 0.0, weights)
    agrees(tw, net, [net.MatMul(weights, v)], precision=precision)
    assert operators(tw) == ["attention"]


def test_fully_masked_rows_are_zero(tw):
    net = Net()
    keep = net.input("keep", np.array([[True] * 6, [False] * 6]).reshape(2, 1, 6))
    scores = net.Add(net.MatMul(net.x(2, 4, 8), net.x(2, 8, 6)), net.Where(keep, 0.0, -np.inf))
    weights = net.Softmax(scores)
    y = net.MatMul(net.Where(net.IsNaN(weights), 0.0, weights), net.x(2, 6, 5))
    agrees(tw, net, [y], precision="f16")


def test_unrecognised_masking_is_finite_in_f16(tw):
    net = Net()
    masked = MASKS["causal"](net, net.x(2, 3, 11, 11))
    agrees(tw, net, [net.Softmax(masked)], precision="f16")


def test_only_index_work_runs_on_the_host(tw):
    net = Net()
    ids = net.input("ids", np.array([[3, 1, 0, 0], [2, 2, 4, 0]]))
    real = net.Cast(
        net.Not(net.Equal(ids, np.int64(0), name="pad"), name="real"), to=7, name="count"
    )
    positions = net.Mod(net.CumSum(real, np.int64(1), name="cumsum"), np.int64(3), name="wrap")
    words = net.Gather(net.random(5, 8), ids, name="words")
    places = net.Gather(net.random(3, 8), positions, name="places")
    report = agrees(tw, net, [net.Mul(net.Add(words, places), 2.0)])
    assert set(report["host_nodes"]) == {
        "pad",
        "real",
        "count",
        "cumsum",
        "wrap",
        "words",
        "places",
    }
