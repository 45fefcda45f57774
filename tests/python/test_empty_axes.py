"""Each fused operator with random sizes, of which some are 0, before and after an ordinary run.

ONNX Runtime refuses many of these, so NumPy is the judge.
"""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright
from models import Net


def attention(q, k, v, causal=False):
    k, v = (np.repeat(x, q.shape[1] // max(1, x.shape[1]), 1) for x in (k, v))
    weights = np.exp(0.5 * q @ k.swapaxes(2, 3))
    weights = np.tril(weights) if causal else weights
    return weights / weights.sum(-1, keepdims=True) @ v


def spelled_attention(n, q, k, v):
    scores = n.Mul(n.MatMul(q, n.Transpose(k, perm=[0, 1, 3, 2])), 0.5)
    return n.MatMul(n.Softmax(scores), v)


def shared_heads(n, q, k, v):
    return n.Attention(n.Concat(q, q, axis=1), k, v, scale=0.5, is_causal=1)


def windows(x, fill=0.0):
    """Of 3, with 2 places of padding on each side."""
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (2, 2)], constant_values=fill), 3, 2)


def transposed_convolution(x, w):
    y = np.zeros((x.shape[0], w.shape[1], 2 * x.shape[2] + 1), np.float32)
    for i in range(x.shape[2]):
        y[:, :, 2 * i : 2 * i + 3] += np.einsum("bc,cfk->bfk", x[:, :, i], w)
    return y


def normalised(x, gain, centred):
    width = max(1, x.shape[-1])
    x = x - centred * x.sum(-1, keepdims=True) / width
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / width + 1e-5) * gain


def spelled_norm(n, x, gain):
    x = n.Sub(x, n.ReduceMean(x, [-1]))
    return n.Mul(n.Div(x, n.Sqrt(n.Add(n.ReduceMean(n.Mul(x, x), [-1]), 1e-5))), gain)


def rotated(x, cosines, sines):
    first, second, cosines, sines = x[..., :2], x[..., 2:], cosines[:, None], sines[:, None]
    return np.concatenate([first * cosines - second * sines, first * sines + second * cosines], -1)


def overwrite(n, cache, fresh):
    return n.TensorScatter(n.Concat(n.Neg(fresh), cache, axis=1), fresh, axis=1)


def integer_product(n, x, w):
    return n.Cast(n.MatMulInteger(*[n.Cast(n.Sign(each), to=3) for each in (x, w)]), to=1)


def dynamic_product(n, x):
    codes, scale, zero = n.DynamicQuantizeLinear(n.Abs(n.Sign(x)), outputs=3)
    ones = n.Cast(n.Expand(1.0, n.Concat(n.Shape(x, start=1), [2], axis=0)), to=2)
    return n.Mul(n.Cast(n.MatMulInteger(codes, ones, zero), to=1), scale)


def product_of_codes(n, x):
    codes = np.full((2, 1, 8), 0x99, np.uint8)  # Each is 1 above the middle code.
    sizes = {"K": 16, "N": 2, "bits": 4, "block_size": 16, "domain": "com.microsoft"}
    return n.MatMulNBits(x, codes, np.float32([1, 2]), **sizes)


HEADS = "b,h,q,d b,h,k,d b,h,k,v"
PADDED = {"pads": [2, 2], "kernel_shape": [3]}
# The shapes of the inputs, the nodes, and the right value.
OPERATORS = {
    "attention": (HEADS, lambda n, *x: n.Attention(*x, scale=0.5), attention),
    "spelled attention": (HEADS, spelled_attention, attention),
    "causal attention": (
        HEADS,
        shared_heads,
        lambda q, k, v: attention(np.concatenate([q, q], 1), k, v, True),
    ),
    "product": (
        "b,m,k k,n n",
        lambda n, x, w, b: n.Add(n.MatMul(x, w), b),
        lambda x, w, b: x @ w + b,
    ),
    "convolution": (
        "b,c,n f,c,3 f",
        lambda n, *x: n.Conv(*x, **PADDED),
        lambda x, w, b: np.einsum("bcnk,fck->bfn", windows(x), w) + b[:, None],
    ),
    "depthwise": (
        "b,2,n 2,1,3",
        lambda n, *x: n.Conv(*x, group=2, **PADDED),
        lambda x, w: np.einsum("bcnk,ck->bcn", windows(x), w[:, 0]),
    ),
    "transposed": (
        "b,c,n c,f,3",
        lambda n, *x: n.ConvTranspose(*x, strides=[2]),
        transposed_convolution,
    ),
    "largest": (
        "b,c,n",
        lambda n, x: n.MaxPool(x, **PADDED),
        lambda x: windows(x, -np.inf).max(-1),
    ),
    "average": (
        "b,c,n",
        lambda n, x: n.AveragePool(x, count_include_pad=1, **PADDED),
        lambda x: windows(x).mean(-1),
    ),
    "layer norm": ("b,n,d d", lambda n, *x: n.LayerNormalization(*x), lambda *x: normalised(*x, 1)),
    "spelled norm": ("b,n,d d", spelled_norm, lambda *x: normalised(*x, 1)),
    "rms norm": ("b,n,d d", lambda n, *x: n.RMSNormalization(*x), lambda *x: normalised(*x, 0)),
    "softmax": ("b,n", lambda n, x: n.Softmax(x), lambda x: np.exp(x) / np.exp(x).sum(1)[:, None]),
    "rotary": ("b,h,n,4 b,n,2 b,n,2", lambda n, *x: n.RotaryEmbedding(*x), rotated),
    "overwrite": ("b,n,d b,f,d", overwrite, lambda cache, fresh: np.concatenate([fresh, cache], 1)),
    "integer product": ("m,k k,n", integer_product, lambda x, w: np.sign(x) @ np.sign(w)),
    "dynamic product": ("m,k", dynamic_product, lambda x: np.full((len(x), 2), x.shape[1])),
    "codes": ("b,m,16", product_of_codes, lambda x: x.sum(-1, keepdims=True) * [1, 2]),
}


def feed_for(shapes, sizes, rng):
    return {
        f"x{i}": rng.standard_normal([sizes.get(axis, axis) for axis in shape], np.float32)
        for i, shape in enumerate(shapes)
    }


NEED_INTEGERS = ["integer product", "dynamic product"]  # The chip has none.


@pytest.mark.parametrize(
    ("operator", "target"),
    [(name, "cpu") for name in OPERATORS]
    + [(name, "ipu21") for name in OPERATORS if name not in NEED_INTEGERS],
)
def test_empty_axes(operator, target):
    text, build, right = OPERATORS[operator]
    shapes = [[int(n) if n.isdigit() else n for n in each.split(",")] for each in text.split()]
    axes = sorted({axis for shape in shapes for axis in shape if isinstance(axis, str)})
    net = Net(opset=24)
    inputs = [net.input(f"x{i}", net.random(), shape) for i, shape in enumerate(shapes)]
    model = net.model(build(net, *inputs)).SerializeToString()
    options = {"tiles": 16, "effort": 0} if target == "ipu21" else {}

    for empty in [*itertools.combinations(axes, 1), *itertools.combinations(axes, 2)]:
        sizes = {axis: int(net.rng.integers(1, 4)) for axis in axes}
        feeds = [
            feed_for(shapes, each, net.rng) for each in (sizes, sizes | dict.fromkeys(empty, 0))
        ]
        for order in (feeds, feeds[::-1]):
            session = tilewright.InferenceSession(model, target=target, threads=1, **options)
            for feed in order:
                wanted = right(*feed.values()).astype(np.float32)
                (found,) = session.run(feed)
                np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, err_msg=empty, strict=True)
