"""One session at many shapes, which it imports once, against ONNX Runtime at each."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import tilewright
from models import Net, assert_close, onnx_runtime

LAST = np.iinfo(np.int64).max


def size(net, x, axis):
    return net.Gather(net.Shape(x), [axis])


def scalar_size(net, x, axis):
    return net.Gather(net.Shape(x), np.int64(axis))


def heads(net, x, y):
    shape = net.Concat(size(net, x, 0), [-1, 2, 3], axis=0)
    return net.Flatten(net.Transpose(net.Reshape(x, shape), perm=[0, 2, 1, 3]), axis=2)


def positions(net, x, y):
    table = net.Slice(np.arange(9), [0], size(net, x, 1))  # Which a length past 9 is clamped to.
    return net.Gather(net.random(9, 6), table)


def ranges(net, x, y):
    past = scalar_size(net, y, 1)
    up = net.Range(past, net.Add(past, scalar_size(net, x, 1)), np.int64(2))
    return net.Concat(up, net.Range(past, np.int64(3), np.int64(-1)), axis=0)


def slices(net, x, y):
    half = net.Div(size(net, x, 1), [2])
    parts = [
        net.Slice(x, [-1], [LAST], [1]),
        net.Slice(x, [1], [-1], [1]),
        net.Slice(x, half, [7], [1], [2]),
        net.Slice(x, [-2], [-LAST], [1], [-3]),
        net.Slice(y, net.Neg(size(net, x, 1)), [LAST], [1]),
    ]
    return net.Concat(*parts, axis=1)


def broadcasts(net, x, y):
    """An exporter's expand(-1, ...), and sizes that happen to be 1 or equal."""
    wanted = net.Concat([-1], size(net, x, 1), size(net, y, 1), [1], axis=0)
    wanted = net.Where(net.Equal(wanted, [-1]), [1, 1, 1, 1], wanted)
    return net.Add(net.Expand(net.Unsqueeze(x, [2]), wanted), net.Unsqueeze(y, [1]))


def squeezes(net, x, y):
    return net.Mul(net.Squeeze(net.Tile(x, net.Concat([1], size(net, y, 1), [1], axis=0))), 2.0)


def masks(net, x, y):
    shape = net.Concat(size(net, x, 1), net.Max(size(net, y, 1), [2]), axis=0)
    ones = net.Add(net.ConstantOfShape(shape), 1.0)
    return net.CumSum(net.Trilu(ones, net.Sub(scalar_size(net, y, 1), np.int64(2))), np.int64(1))


def sizes_in_floats(net, x, y):
    length = net.Cast(size(net, x, 1), to=TensorProto.FLOAT)
    end = net.Cast(net.Sqrt(length), to=TensorProto.INT64)
    return net.Div(net.Slice(x, [0], end, [1]), length)


def resized(net, x, y):
    sizes = net.Concat(size(net, x, 0), size(net, y, 1), [6], axis=0)
    return net.Resize(x, "", "", sizes, coordinate_transformation_mode="asymmetric")


def splits(net, x, y):
    joined = net.Concat(x, y, axis=1)
    return net.Split(
        joined, net.Concat(size(net, y, 1), size(net, x, 1), axis=0), axis=1, outputs=2
    )[1]


def convolves(net, x, y):
    image = net.Transpose(x, perm=[0, 2, 1])
    image = net.Conv(image, net.random(4, 3, 3), net.random(4), group=2, pads=[2, 1], strides=[2])
    return net.Conv(image, net.random(2, 4, 2), auto_pad="SAME_UPPER")


def attends(net, x, y):
    keys = net.Slice(x, [0], [3], [2])
    past = net.Unsqueeze(net.Slice(y, [3], [6], [2]), [1])
    options = {"q_num_heads": 2, "kv_num_heads": 1, "is_causal": 1, "outputs": 3}
    return net.Attention(x, keys, keys, "", past, past, **options)[0]


def normalises(net, x, y):
    scores = net.Softmax(net.MatMul(x, net.Transpose(y, perm=[0, 2, 1])))
    return net.LayerNormalization(net.MatMul(scores, y), net.random(6), net.random(6))


@pytest.mark.parametrize(
    "build",
    [
        heads,
        positions,
        ranges,
        slices,
        broadcasts,
        squeezes,
        masks,
        sizes_in_floats,
        resized,
        splits,
        convolves,
        attends,
        normalises,
    ],
)
@pytest.mark.parametrize("order", range(2))
def test_every_shape_agrees_whichever_came_first(build, order):
    net = Net(opset=23)
    x = net.input("x", net.random(1, 1, 6), ["batch", "length", 6])
    y = net.input("y", net.random(1, 1, 6), ["batch", "past", 6])
    model = net.model(build(net, x, y))
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu", threads=2)
    shapes = list(itertools.product([1, 2, 6], [1, 2, 3, 6, 11], [1, 2, 6]))
    for index in (
        np.random.default_rng(order).permutation(len(shapes)) if order else range(len(shapes))
    ):
        batch, length, past = shapes[index]
        feed = {"x": net.random(batch, length, 6), "y": net.random(batch, past, 6)}
        wanted = onnx_runtime(model, feed)
        assert_close(dict(zip(wanted, session.run(feed), strict=True)), wanted, 1e-4)


def test_shapes_that_no_longer_suit_one_another_are_refused_as_by_a_new_session():
    net = Net()
    x = net.input("x", net.random(1, 4), ["rows", 4])
    y = net.input("y", net.random(1, 4), ["others", 4])
    model = net.model(net.Reshape(net.Add(x, y), [-1, 8])).SerializeToString()

    def refusal(session, rows, others):
        with pytest.raises(tilewright.Error) as error:
            session.run({"x": net.random(rows, 4), "y": net.random(others, 4)})
        return str(error.value)

    used = tilewright.InferenceSession(model, target="cpu")
    used.run({"x": net.random(4, 4), "y": net.random(4, 4)})
    for shapes in [(4, 6), (3, 3)]:
        fresh = tilewright.InferenceSession(model, target="cpu")
        assert refusal(used, *shapes) == refusal(fresh, *shapes)
    assert used.run({"x": net.random(0, 4), "y": net.random(1, 4)})[0].shape == (0, 8)
    assert used.run({"x": net.random(1, 4), "y": net.random(6, 4)})[0].shape == (3, 8)
