"""Convolutions and pools on ipu21, against ONNX Runtime."""

import numpy as np
import pytest

from models import Net, agrees, matches
from plans import random_plan
from test_windows import draw_convolution, draw_epilogue, draw_image, draw_window, residual_net

SEEDS_OF_ONE_OR_TWO_AXES = [seed for seed in range(72) if seed % 3 < 2]


def conv(net, x, channels, filters, size=1, groups=1, **window):
    each = channels // groups
    weights = net.random(filters, each, size, size, scale=1 / size / each**0.5)
    bias = net.random(filters, scale=0.1)
    return net.Conv(x, weights, bias, group=groups, pads=[size // 2] * 4, **window)


def bottlenecks(batch=1, blocks=4):
    net = Net()
    x = net.Relu(conv(net, net.x(batch, 3, 45, 38), 3, 32, 7, strides=[2, 2]))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Add(conv(net, x, 32, 64, strides=[2, 2]), conv(net, x, 32, 64, 3, strides=[2, 2]))
    for _ in range(blocks):
        y = conv(net, net.Relu(conv(net, x, 64, 32)), 32, 32, 3)
        y = net.BatchNormalization(y, *(np.abs(net.random(32)) + 0.5 for _ in range(4)))
        x = net.Relu(net.Add(conv(net, net.Relu(y), 32, 64), x))
    return net, net.linear(net.Flatten(net.GlobalAveragePool(x)), 64, 10)


@pytest.mark.parametrize("seed", SEEDS_OF_ONE_OR_TWO_AXES)
def test_convolutions(tw, seed):
    net, y = draw_convolution(seed)
    agrees(tw, net, [y], 500 + 7 * seed, ["f32", "f16"][seed // 3 % 2], ["--effort", 0])


@pytest.mark.parametrize("seed", range(24))
def test_pools(tw, seed):
    net = Net(seed, opset=19)
    axes, channels = 1 + seed % 2, int(net.rng.choice([1, 3, 16, 37, 112]))
    window = draw_window(net.rng, axes) | {"ceil_mode": seed // 2 % 2}
    op, more = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})][
        seed // 4 % 3
    ]
    y = getattr(net, op)(net.Neg(draw_image(net, channels, axes)), **window, **more)
    y = draw_epilogue(net, y, channels, axes)
    agrees(tw, net, [y], 16 + seed, ["f32", "f16"][seed // 12], ["--effort", 0])


@pytest.mark.parametrize("seed", range(12))
def test_any_plan_is_right(tw, seed):
    net, y = bottlenecks(1 + seed % 3) if seed % 4 else residual_net()
    precision, tiles = ["f32", "f16", "fp8"][seed // 4], 24 + 7 * seed
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", tiles, "--precision", precision]
    agrees(tw, net, [y], tiles, precision, random_plan(tw, arguments, np.random.default_rng(seed)))


@pytest.mark.parametrize(
    ("channels", "groups", "size", "stride"),
    [(8, 8, 3, 1), (6, 2, 1, 1), (3, 1, 7, 2), (3, 1, 1, 2)],
)
def test_an_infinity_reaches_only_its_group_and_its_window(tw, channels, groups, size, stride):
    net = Net()
    image = net.random(1, channels, 20, 20)
    image[0, 0, 3, 3], image[0, 2, 15, 14] = np.inf, np.nan
    y = conv(net, net.input("x", image), channels, 2 * channels, size, groups, strides=[stride] * 2)
    matches(tw, net, [y], 1e-4, ["ipu21"])


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_zero_weight_times_an_infinity_is_nan(tw, zero):
    net = Net()
    image, weights = net.random(1, 4, 6, 6), net.random(4, 1, 3, 3)
    image[0, 1, 3, 3], weights[1, 0, 0, 0] = np.inf, zero
    matches(tw, net, [net.Conv(net.input("x", image), weights, group=4)], 1e-4, ["ipu21"])


def test_layers_repeat_fold_their_norms_and_copy_no_patches(tw, oracle):
    net, y = bottlenecks(2)
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", 64, "--precision", "f16"]
    explained = tw.json("explain", *arguments, "--runners-up", 0)
    assert explained["kernels"].get("copies", 0) < 0.05 * explained["cycles"]
    assert not [op for op in explained["operators"] if "BatchNormalization" in op["name"]]
    assert tw.json("compile", *arguments, "-o", "net.twp")["repeat_counts"] == [4]
    tw.call("exchange", "export", "net.twp", "--problem", "p.json", "--rows", "r.json")
    verdict = oracle("p.json", "r.json")
    assert verdict.returncode == 0, verdict.stderr


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_depthwise_layers_spend_little_on_copies(tw, precision):
    net = Net()
    x = conv(net, net.x(1, 3, 32, 32), 3, 24, 3)
    for size, stride in ((3, 1), (5, 2), (3, 1)):
        y = net.Clip(conv(net, x, 24, 72), 0.0, 6.0)
        x = conv(net, conv(net, y, 72, 72, size, 72, strides=[stride] * 2), 72, 24)
    arguments = [*tw.save(net.model(x), net.inputs), "--tiles", 128, "--precision", precision]
    explained = tw.json("explain", *arguments, "--runners-up", 0)
    assert explained["kernels"].get("copies", 0) < 0.15 * explained["cycles"]


def test_the_floor_the_rate_and_the_hosts_bytes(tw):
    net = Net()
    y = net.Conv(net.x(2, 32, 12, 12), net.random(48, 32, 3, 3, scale=0.05), pads=[1] * 4)
    found = agrees(tw, net, [y], 16, "f16")
    products, each_cycle = 2 * 144 * 48 * 32 * 9, 16 * 64
    assert found["floor_cycles"] == products // each_cycle
    assert found["peak_share"] == pytest.approx(found["floor_cycles"] / found["cycles"])
    assert found["items_per_second"] == pytest.approx(2 * 1.5e9 / found["cycles"])
    assert (found["bytes_from_host"], found["bytes_to_host"]) == (288 * 32 * 2, 288 * 48 * 2)
    assert found["host_seconds"] == pytest.approx(288 * 80 * 2 / 5e9)
    shares = [found[f"{basis}_cycle_share"] for basis in ("measured", "vendor", "guessed")]
    assert sum(shares) == pytest.approx(1)
    assert found["assumed_cycle_share"] == pytest.approx(shares[1] + shares[2])
    assert "published plans" not in tw.call("run", "model.onnx", "--tiles", 16).stdout
