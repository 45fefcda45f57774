"""Recurrent layers, Resize, sorting, scatters and long sums on cpu, against ONNX Runtime."""

import numpy as np
import pytest

import tilewright
from models import Net, assert_close, onnx_runtime


def agrees_on_any_threads(tw, net, *outputs, tolerance=2e-5):
    """The check also verifies the tile program. Returns the kernels that it names."""
    model = net.model(*outputs)
    arguments = [*tw.save(model, net.inputs), "--target", "cpu", "--threads", 5]
    found, _ = tw.run(*arguments, "--check")
    assert_close(found, onnx_runtime(model, net.inputs), tolerance)
    alone = tilewright.InferenceSession(model.SerializeToString(), target="cpu", threads=1)
    for name, value in zip(outputs, alone.run(net.inputs), strict=True):
        np.testing.assert_array_equal(value, found[name])
    dump = tw.call("run", *arguments, "--dump", "tiles").stdout
    return [line.split(" = ")[1].split("(")[0] for line in dump.splitlines() if "  # " in line]


def recurrent_layer(net, cell, x, batch, hidden, direction="forward", lengths="", **attributes):
    gates, ways = {"RNN": 1, "GRU": 3, "LSTM": 4}[cell], 1 + (direction == "bidirectional")
    states = 1 + (cell == "LSTM")
    return getattr(net, cell)(
        x,
        net.random(ways, gates * hidden, 9, scale=0.3),
        net.random(ways, gates * hidden, hidden, scale=hidden**-0.5),
        net.random(ways, 2 * gates * hidden, scale=0.2),
        lengths,
        *(net.x(ways, batch, hidden) for _ in range(states)),
        hidden_size=hidden,
        direction=direction,
        outputs=1 + states,
        **attributes,
    )


@pytest.mark.parametrize("seed", range(24))
def test_recurrent_layers(tw, seed):
    net, cell = Net(seed), ["RNN", "GRU", "LSTM", "GRU"][seed % 4]
    steps, batch = int(net.rng.integers(1, 40)), int(net.rng.choice([1, 3, 14]))
    lengths = net.rng.integers(1, steps + 1, batch, np.int32)
    outputs = recurrent_layer(
        net,
        cell,
        net.x(steps, batch, 9),
        batch,
        hidden=int(net.rng.choice([1, 16, 37, 130])),
        direction=["forward", "reverse", "bidirectional"][seed % 3],
        lengths=net.input("lengths", lengths) if seed % 5 < 2 else "",
        **({"linear_before_reset": 1} if seed % 4 == 3 else {}),
    )
    assert any("recur" in kernel for kernel in agrees_on_any_threads(tw, net, *outputs))


def test_a_recurrent_layer_is_not_unrolled(tw):
    def kernels(steps):
        net = Net()
        y, *_ = recurrent_layer(net, "LSTM", net.x(steps, 2, 9), 2, 8)
        return agrees_on_any_threads(tw, net, y)

    assert kernels(3) == kernels(3000)


@pytest.mark.parametrize("seed", range(30))
def test_resize(tw, seed):
    net = Net(seed, opset=19)
    x = net.x(2, 20, 9, 14)
    if seed % 2:  # A convolution leaves its channels last.
        x = net.Conv(x, net.random(20, 20, 1, 1, scale=0.2))
    grids = ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"]
    y = net.Resize(
        x,
        "",
        "",
        [2, 20, *net.rng.choice([4, 16, 32, 64], 2)],
        mode=["nearest", "linear", "cubic"][seed % 3],
        coordinate_transformation_mode=grids[seed // 6 % 4],
        antialias=int(seed >= 24 and seed % 3 > 0),
    )
    assert "gather" not in agrees_on_any_threads(tw, net, y)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("count", [1, 7, 300])
def test_sorting_breaks_ties_by_place(tw, axis, largest, count):
    net = Net()
    x = net.input("x", np.round(net.random(300, 700), 1))
    values, places = net.TopK(x, [count], axis=axis, largest=largest, outputs=2)
    best = (net.ArgMax if largest else net.ArgMin)(x, axis=axis, select_last_index=count % 2)
    agrees_on_any_threads(tw, net, values, places, best, net.GatherElements(x, places, axis=axis))


@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
@pytest.mark.parametrize("axis", [0, 1])
def test_scatters_with_repeated_places(tw, reduction, axis):
    net = Net()
    x, places = net.x(90, 200), net.input("places", net.rng.integers(-90, 90, (80, 150)))
    rows = net.input("rows", net.rng.integers(0, 90, (40, 1)))
    elements = net.ScatterElements(x, places, net.x(80, 150), axis=axis, reduction=reduction)
    last = net.ScatterND(x, rows, net.x(40, 200), reduction=reduction)
    agrees_on_any_threads(tw, net, elements, last)


def test_long_sums(tw):
    net = Net()
    x = net.x(3, 100_003)
    sums = [net.CumSum(x, axis, reverse=axis, exclusive=1 - axis) for axis in (0, 1)]
    pooled = net.GlobalAveragePool(net.Conv(net.x(1, 3, 150, 170), net.random(24, 3, 1, 1)))
    agrees_on_any_threads(tw, net, *sums, net.ReduceMean(x), net.ReduceMax(x), pooled)


def test_nested_concatenations_are_written_in_place(tw):
    net = Net()
    x = net.Conv(net.x(1, 3, 12, 12), net.random(16, 3, 3, 3, scale=0.2))
    for width in (16, 32, 48):
        y = net.Conv(x, net.random(16, width, 3, 3, scale=0.1), pads=[1] * 4)
        x = net.Concat(x, net.Relu(y), axis=1)
    kernels = agrees_on_any_threads(tw, net, net.Conv(x, net.random(8, 64, 3, 3, scale=0.1)))
    assert "copy" not in kernels[1:-1]


def test_a_tensor_may_be_concatenated_twice_and_be_an_output(tw):
    net = Net()
    a, b = net.Tanh(net.x(5, 40)), net.Exp(net.x(5, 40))
    twice = net.Concat(a, b, a, axis=1)
    agrees_on_any_threads(tw, net, b, twice, net.Neg(net.Concat(b, a, axis=0)))


def test_the_directions_of_a_recurrent_layer_do_not_wait_for_each_other(tw):
    net = Net()
    y, *_ = recurrent_layer(net, "LSTM", net.x(20, 1, 9), 1, 32, "bidirectional")
    flags = ["--target", "cpu", "--threads", 2, "--trace", "trace.json"]
    tw.run(*tw.save(net.model(y), net.inputs), *flags)
    events = [e for e in tw.read_json("trace.json")["traceEvents"] if e.get("cat") == "task"]
    follows = {}
    for task in sorted((e["args"] for e in events), key=lambda task: task["task"]):
        follows[task["task"]] = {*task["producers"]}.union(*map(follows.get, task["producers"]))
    first, second = {e["args"]["task"] for e in events if e["name"].startswith("recurrent")}
    assert first not in follows[second]
    assert second not in follows[first]
