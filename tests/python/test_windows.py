"""Convolutions and pools with drawn sizes and attributes, against ONNX Runtime."""

import numpy as np
import pytest

import tilewright
from models import Net, agrees, assert_close, matches, onnx_runtime


def draw_window(rng, axes, dilates=True):
    kernel = rng.integers(1, 5, axes)
    return {
        "kernel_shape": kernel.tolist(),
        "strides": rng.integers(1, 4, axes).tolist(),
        "dilations": rng.integers(1, 3 if dilates else 2, axes).tolist(),
        "pads": rng.integers(0, np.tile(kernel, 2)).tolist(),
    }


def draw_image(net, channels, axes):
    sizes = net.rng.integers(8, [0, 300, 30, 12][axes], axes).tolist()
    return net.x(int(net.rng.integers(1, 3)), channels, *sizes)


def draw_epilogue(net, y, channels, axes):
    def by_channel():
        return net.random(channels, *[1] * axes)

    steps = [
        lambda y: net.BatchNormalization(
            y, *(np.abs(net.random(channels)) + 0.5 for _ in range(4))
        ),
        lambda y: net.Add(y, by_channel()),
        lambda y: net.Relu(y),
        lambda y: net.Clip(y, 0.0, 1.5),
        lambda y: net.LeakyRelu(y, alpha=0.1),
        lambda y: net.HardSwish(y),
        lambda y: net.PRelu(y, by_channel()),
    ]
    for step in steps:
        y = step(y) if net.rng.random() < 0.3 else y
    return y


def draw_convolution(seed):
    net = Net(seed, opset=19)
    rng, axes = net.rng, 1 + seed % 3
    groups = int(rng.choice([1, 1, 2, 5, 16, 37, 112]))
    each_in, each_out = (
        int(rng.choice([1, 1, 2] if groups > 5 else [1, 3, 16, 24, 64])) for _ in "io"
    )
    x, window = draw_image(net, groups * each_in, axes), draw_window(rng, axes)
    transposed = seed % 4 == 3
    shape = (groups * each_in, each_out) if transposed else (groups * each_out, each_in)
    weights = net.random(*shape, *window["kernel_shape"], scale=0.2)
    weights = net.input("w", weights) if seed % 5 == 0 else weights
    bias = [net.random(groups * each_out)] * (seed % 2)
    if transposed:
        window["output_padding"] = rng.integers(0, window["strides"]).tolist()
    convolve = net.ConvTranspose if transposed else net.Conv
    y = convolve(x, weights, *bias, group=groups, **window)
    if seed % 7 < 2:
        y = net.Add(y, convolve(net.Neg(net.Abs(x)), weights, group=groups, **window))
    return net, draw_epilogue(net, y, groups * each_out, axes)


def assert_agrees_on_cpu(tw, net, y):
    """The check also verifies the tile program, and compares with the reference."""
    wanted = onnx_runtime(net.model(y), net.inputs)
    found, _ = tw.run(
        *tw.save(net.model(y), net.inputs), "--target", "cpu", "--threads", 3, "--check"
    )
    assert_close(found, wanted, 2e-5)
    alone = tilewright.InferenceSession(tw.folder / "model.onnx", target="cpu", threads=1)
    np.testing.assert_array_equal(alone.run(net.inputs)[0], found[y])


@pytest.mark.parametrize("seed", range(72))
def test_convolutions(tw, seed):
    assert_agrees_on_cpu(tw, *draw_convolution(seed))


@pytest.mark.parametrize("seed", range(36))
def test_pools(tw, seed):
    net = Net(seed, opset=19)
    axes, channels = 1 + seed % 3, int(net.rng.choice([1, 3, 16, 37, 112]))
    window = draw_window(net.rng, axes) | {"ceil_mode": seed // 3 % 2}
    op, more = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})][
        seed // 6 % 3
    ]
    y = getattr(net, op)(draw_image(net, channels, axes), **window, **more)
    assert_agrees_on_cpu(tw, net, draw_epilogue(net, y, channels, axes))


def draw_group_norm(net, x, channels, groups, axes):
    """In one of the three ways that exporters spell it."""
    form = net.rng.integers(3)
    gain, bias = net.random(channels), net.random(channels)
    if form == 0:
        return net.InstanceNormalization(x, gain, bias)
    if form == 1:
        return net.GroupNormalization(x, gain, bias, num_groups=groups)
    ones = np.ones(groups, np.float32)
    y = net.InstanceNormalization(net.Reshape(x, [0, groups, -1]), ones, 0 * ones)
    by_channel = [channels, *[1] * axes]
    y = net.Mul(net.Reshape(y, net.Shape(x)), gain.reshape(by_channel))
    return net.Add(y, bias.reshape(by_channel))


def draw_normalised_image(seed):
    net = Net(seed, opset=21)
    rng, axes = net.rng, 1 + seed % 3
    groups = int(rng.choice([1, 2, 8, 12]))
    channels = groups * int(rng.choice([1, 3, 8, 20]))
    x, kernel = draw_image(net, 4, axes), [2] * axes
    if seed % 4 == 3:
        y = net.ConvTranspose(x, net.random(4, channels, *kernel), strides=kernel)
    else:
        y = net.Conv(x, net.random(channels, 4, *kernel), net.random(channels, scale=3))
    if seed % 5 == 0:
        y = net.Slice(y, [-2], [0], [-1], [-2])
    y = draw_group_norm(net, y, channels, groups, axes)
    return net, draw_epilogue(net, y, channels, axes)


@pytest.mark.parametrize("seed", range(30))
def test_group_norms(tw, seed):
    assert_agrees_on_cpu(tw, *draw_normalised_image(seed))


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_pads_follow_each_new_size(padding):
    net = Net()
    x = net.input("x", net.random(1, 4, 9, 9), [1, 4, "height", "width"])
    y = net.Conv(x, net.random(6, 4, 3, 4), strides=[2, 3], auto_pad=padding)
    y = net.ConvTranspose(y, net.random(6, 2, 4, 3), strides=[2, 2], auto_pad=padding)
    model = net.model(net.MaxPool(y, kernel_shape=[2, 3], strides=[2, 2], auto_pad=padding))
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu")
    for size in range(9, 22):
        feed = {"x": net.random(1, 4, size, 35 - size)}
        wanted = onnx_runtime(model, feed)
        assert_close(dict(zip(wanted, session.run(feed), strict=True)), wanted, 1e-5)


def residual_net():
    net = Net()
    x = net.Relu(net.Conv(net.x(2, 3, 20, 20), net.random(32, 3, 3, 3, scale=0.2), pads=[1] * 4))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.Conv(x, net.random(32, 1, 7, 7, scale=0.1), group=32, pads=[3] * 4)
    y = net.Conv(net.Relu(y), net.random(32, 32, 3, 3, scale=0.06), net.random(32), pads=[1] * 4)
    y = net.Concat(net.Relu(net.Add(y, x)), x, axis=1)
    return net, net.GlobalAveragePool(net.Conv(y, net.random(16, 64, 1, 1, scale=0.1)))


def kernels_of(tw, net, y):
    agrees(tw, net, [y])
    dump = tw.call("run", "model.onnx", "--target", "cpu", "--dump", "tiles").stdout
    return [line.split(" = ")[1].split("(")[0] for line in dump.splitlines() if "  # " in line]


def test_layers_pass_their_layout_on_and_take_their_epilogues(tw):
    kernels = kernels_of(tw, *residual_net())
    assert kernels[:6] == ["copy", "conv", "pool", "depthwise", "conv", "conv"]


def test_an_image_is_transposed_for_the_output_as_one_matrix(tw):
    net = Net()
    agrees(tw, net, [net.Conv(net.x(1, 8, 20, 20), net.random(12, 8, 1, 1))])
    dump = tw.call("run", "model.onnx", "--target", "cpu", "--dump", "tiles").stdout
    assert "[12,400] by [1,12])" in dump


def test_upsampling_and_an_instance_norm_leave_the_channels_last(tw):
    net = Net()
    y = net.ConvTranspose(net.x(1, 16, 9, 9), net.random(16, 16, 2, 2), strides=[2, 2])
    y = net.InstanceNormalization(y, net.random(16), net.random(16))
    kernels = kernels_of(tw, net, net.Conv(y, net.random(16, 16, 1, 1)))
    assert kernels.count("copy") == 3  # Of the input, of the phases, and of the output.


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_convolutions_in_lower_precision(tw, precision):
    net, y = residual_net()
    arguments = [*tw.save(net.model(y), net.inputs), "--target", "cpu", "--precision", precision]
    assert tw.json("run", *arguments, "--check")["relative_error"] > 1e-5


@pytest.mark.parametrize(("precision", "most_error"), [("bf16", 0.005), ("int8", 0.03)])
def test_wide_groups_in_lower_precision(precision, most_error):
    net = Net()
    y = net.Conv(net.x(2, 96, 23, 17), net.random(144, 32, 3, 3), net.random(144), group=3)
    model = net.model(y).SerializeToString()
    alone, shared = (
        tilewright.InferenceSession(model, target="cpu", precision=precision, threads=threads).run(
            net.inputs
        )[0]
        for threads in (1, 16)
    )
    wanted = onnx_runtime(net.model(y), net.inputs)[y]
    error = np.linalg.norm(alone - wanted) / np.linalg.norm(wanted)
    assert error < most_error
    if precision == "int8":  # Without bf16 instructions, that precision leaves filters in float32.
        assert error > 1e-4
    np.testing.assert_array_equal(shared, alone)


def test_filters_that_were_packed_are_had_back_for_another_reader():
    net = Net()
    filters = net.operand(net.random(20, 6, 3, 2))
    flag, x = net.input("flag", np.array(True)), net.x(1, 6, 5, 5)
    y = net.branch(
        flag, lambda: [net.Conv(x, filters)], lambda: [net.Mul(filters, net.ReduceMax(x))]
    )
    session = tilewright.InferenceSession(net.model(y).SerializeToString(), target="cpu")
    for value in (True, False):
        feed = net.inputs | {"flag": np.array(value)}
        assert_close({y: session.run(feed)[0]}, onnx_runtime(net.model(y), feed), 1e-5)


def test_dependencies_grow_with_the_pixels(tw):
    def dependencies(side):
        net = Net()
        y = net.x(1, 32, side, side)
        for _ in range(3):
            y = net.Conv(y, net.random(32, 1, 7, 7), group=32, pads=[3] * 4)
        dump = tw.call("run", *tw.save(net.model(y)), "--target", "cpu", "--dump", "tiles").stdout
        return sum(
            line.split("after")[1].count(",") + 1 for line in dump.splitlines() if "after" in line
        )

    assert dependencies(64) < 5000
    assert dependencies(256) < 50 * dependencies(64)


def test_a_pool_may_be_far_larger_than_its_image(tw):
    net, window = Net(), {"kernel_shape": [1280] * 2, "strides": [1280] * 2, "ceil_mode": 1}
    matches(tw, net, [net.AveragePool(net.x(1, 8, 7, 7), count_include_pad=1, **window)])


def test_four_axes_are_decomposed(tw):
    net = Net()
    y = net.Conv(net.x(1, 2, 3, 4, 3, 4), net.random(3, 2, 2, 2, 1, 3))
    assert tw.json("run", *tw.save(net.model(y), net.inputs), "--target", "cpu", "--check")[
        "check_passed"
    ]


def test_places_of_the_largest_undo_a_pool(tw):
    net = Net()
    window = {"kernel_shape": [2, 3], "strides": [2, 3]}
    y, places = net.MaxPool(net.x(2, 3, 6, 9), outputs=2, **window)
    matches(tw, net, [places, net.MaxUnpool(y, places, **window)], targets=("reference", "cpu"))


@pytest.mark.parametrize("seed", range(24))
def test_an_infinity_reaches_only_its_window_of_a_transposed_convolution(tw, seed):
    net = Net(seed)
    axes, groups = 1 + seed % 2, [1, 2, 4][seed % 3]
    window = {
        name: net.rng.integers(1, most + 1, axes).tolist()
        for name, most in [("kernel_shape", 5), ("strides", 4), ("dilations", 1 + seed // 8)]
    }
    image = net.random(1, 4, *[7] * axes)
    image[(0, 0, *[1] * axes)], image[(0, 3, *[5] * axes)] = np.inf, np.nan
    weights = net.random(4, 1 + seed % 5, *window["kernel_shape"])
    y = net.ConvTranspose(net.input("x", image), weights, group=groups, **window)
    matches(tw, net, [y], 1e-4, ("reference", "cpu", "ipu21")[: 2 + (seed % 5 == 0)])
