"""Drawn convolutional nets, each at several sizes in one session, against ONNX Runtime."""

import numpy as np
import pytest

import tilewright
from models import Net, assert_close, onnx_runtime


def draw_layer(net, x, width, other, other_width):
    """Returns an image of the same size as `x` and `other`, and its number of channels."""
    rng, new = net.rng, int(net.rng.choice([4, 8, 16, 24, 50, 64]))
    kernel = int(rng.choice([1, 3, 3, 5]))
    same = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4}

    def conv(x, width, new, groups=1, **window):
        filters = net.random(new, width // groups, *window["kernel_shape"])
        return net.Conv(
            x, filters / filters[0].size ** 0.5, net.random(new), group=groups, **window
        )

    match rng.integers(14):
        case 0 | 1:
            return conv(x, width, new, **same), new
        case 2:
            return conv(x, width, width, int(rng.choice([2, width // 2, width])), **same), width
        case 3:
            return getattr(net, rng.choice(["MaxPool", "AveragePool"]))(x, **same), width
        case 4 | 5:
            return net.Concat(x, other, axis=1), width + other_width
        case 6:
            return net.Add(conv(other, other_width, width, **same), x), width
        case 7:
            return getattr(net, rng.choice(["Relu", "Sigmoid", "HardSwish", "Tanh"]))(x), width
        case 8:
            pooled = conv(net.GlobalAveragePool(x), width, width, kernel_shape=[1, 1])
            return net.Mul(x, net.HardSigmoid(pooled)), width
        case 9:
            small = conv(x, width, new, strides=[2, 2], **same)
            large = net.Resize(small, "", "", net.Shape(x, start=2), axes=[2, 3], mode="linear")
            return large, new
        case 10:
            halves = net.Reshape(x, net.Concat([0, 2, width // 2], net.Shape(x, start=2), axis=0))
            return net.Reshape(net.Transpose(halves, perm=[0, 2, 1, 3, 4]), net.Shape(x)), width
        case 11:
            kept = max(2, width // 4 * 2)
            return net.Slice(x, [width - kept], [width], [1]), kept
        case 12:
            tokens = net.LayerNormalization(net.Transpose(x, perm=[0, 2, 3, 1]), net.random(width))
            return net.Transpose(net.linear(tokens, width, new), perm=[0, 3, 1, 2]), new
        case _:
            wide = net.ConvTranspose(x, net.random(width, new, 2, 2, scale=0.1), strides=[2, 2])
            return net.AveragePool(wide, kernel_shape=[2, 2], strides=[2, 2]), new


@pytest.mark.parametrize("seed", range(40))
def test_at_each_size(seed):
    net = Net(seed, opset=19)
    images = [(net.input("x", net.random(1, 6, 1, 1), ["batch", 6, "height", "width"]), 6)]
    for _ in range(14):
        x = images[-net.rng.integers(1, min(3, len(images) + 1))]
        images.append(draw_layer(net, *x, *images[net.rng.integers(len(images))]))
    outputs = {images[-1][0], images[-2][0], images[net.rng.integers(1, len(images))][0]}
    model = net.model(*sorted(outputs))
    sessions = [
        tilewright.InferenceSession(model.SerializeToString(), target="cpu", threads=threads)
        for threads in (1, 2 + seed % 7)
    ]
    for _ in range(3):
        feed = {"x": net.random(net.rng.integers(1, 3), 6, *net.rng.integers(2, 50, 2))}
        wanted = onnx_runtime(model, feed)
        alone, together = (session.run(feed) for session in sessions)
        assert_close(dict(zip(wanted, together, strict=True)), wanted, 3e-4)
        np.testing.assert_equal(alone, together)
