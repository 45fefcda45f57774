"""Shapes, layers and packages that stress the compiler."""

import re

import numpy as np
import onnx
import pytest

from models import Net, agrees


def mlp(layers, rows=24, width=40):
    net = Net()
    x = net.x(rows, width)
    for _ in range(layers):
        x = net.Add(x, net.linear(net.Tanh(net.linear(x, width, 2 * width)), 2 * width, width))
    return net, x


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(
    ("m", "k", "n", "tiles"),
    [
        (1, 1, 1, 16),
        (3, 65, 17, 16),
        (1, 4099, 3, 1472),
        (2000, 3, 5, 31),
        (1, 7, 3001, 64),
        (197, 250, 131, 1472),
        (300, 500, 400, 16),
    ],
)
def test_matrix_product(tw, m, k, n, tiles, precision):
    net = Net()
    agrees(tw, net, [net.linear(net.x(m, k), k, n)], tiles, precision)


def test_a_large_product_uses_the_whole_chip_and_stores_its_weights_once(tw):
    net = Net()
    y = net.MatMul(net.x(256, 1024), net.random(1024, 1024))
    arguments = tw.save(net.model(y), net.inputs)
    dump = tw.call("compile", *arguments, "-o", "m.twp", "--dump", "emit").stdout
    assert int(re.search(r"(\d+) gemm", dump)[1]) > 1300
    assert re.search(r"\d+ sum", dump)
    # Rows are loaded at the bottom of free memory, and everything else is a weight.
    loads = re.findall(r"load tile \d+ at (\w+): (\d+) bytes", dump)
    assert sum(int(size) for at, size in loads if at != "0x64000") == 1024 * 1024 * 4


@pytest.mark.parametrize("shape", [(400, 768, 768), (1500, 500, 400)])
def test_a_product_too_large_for_one_pass(tw, shape):
    m, k, n = shape
    net = Net()
    agrees(tw, net, [net.MatMul(net.x(m, k), net.random(k, n, scale=k**-0.5))], 20)
    assert tw.call("run", "model.onnx", "--tiles", 20, "--dump", "mid").stdout.count("= gemm(") > 1


@pytest.mark.parametrize("rows", [70, 4])
def test_a_shared_weight_is_stored_once(tw, rows):
    net = Net()
    weight = net.operand(net.random(64, 64, scale=0.125))
    y = net.MatMul(net.Slice(net.MatMul(net.x(rows, 64), weight), [0], [3], [0]), weight)
    agrees(tw, net, [y])
    dump = tw.call("run", "model.onnx", "--tiles", 16, "--dump", "mid").stdout
    assert dump.count("resident") == 1


def test_reduces_a_row_longer_than_a_tile(tw):
    net = Net()
    agrees(tw, net, [net.ReduceMean(net.x(400, 500)), net.ReduceMax(net.x(3, 9001), [1])], 64)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_convolutions_on_activations(tw, precision):
    net = Net()
    x = net.Conv(
        net.x(2, 3, 13, 11), net.random(6, 3, 3, 3, scale=0.2), net.random(6), pads=[1] * 4
    )
    y = net.Conv(
        net.Relu(x), net.random(4, 3, 2, 3, scale=0.2), group=2, strides=[2, 1], pads=[1, 0, 0, 2]
    )
    agrees(tw, net, [y], 40, precision)


def test_repeat_patches_its_rows(tw):
    net, y = mlp(5)
    report = agrees(tw, net, [y], 64, flags=["--relocation", "patch"])
    assert report["repeat_counts"] == [5]
    assert report["repeat_patch_words"] > 0
    assert report["critical_path_cycles"]["patching"] > 0
    for split in ("critical_path_cycles", "average_tile_cycles"):
        assert sum(report[split].values()) == report["cycles"]


def test_repeat_with_values_that_swap_and_an_invariant(tw):
    net = Net()
    a, b, gate = net.x(9, 12), net.x(9, 12), net.Sigmoid(net.x(9, 1))
    for _ in range(4):
        hidden = net.linear(a, 12, 12)
        a, b = net.Mul(net.Tanh(b), gate), net.Add(hidden, b)
    assert agrees(tw, net, [a, b, hidden], 20)["repeat_counts"] == [4]


def test_two_stacks_of_layers(tw):
    net, x = mlp(3)
    for _ in range(4):
        x = net.Sigmoid(net.linear(x, 40, 40))
    assert agrees(tw, net, [x], 32)["repeat_counts"] == [3, 4]


def test_layers_whose_results_are_all_outputs(tw):
    net, outputs = Net(), []
    x = net.x(7, 20)
    for _ in range(4):
        outputs.append(x := net.Tanh(net.linear(x, 20, 20)))
    agrees(tw, net, outputs)


def test_outputs_that_need_no_device(tw):
    net = Net()
    ids = net.input("ids", np.array([4, 5]))
    agrees(tw, net, [net.Identity(net.x(3, 3)), net.Add(ids, ids), net.Shape(ids)])


def test_package_is_reproducible_and_runs_alone(tw):
    net, y = mlp(3)
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", 100]
    direct, run = tw.run(*arguments)
    compiled = tw.json("compile", *arguments, "-o", "a.twp", "--threads", 1)
    tw.call("compile", *arguments, "-o", "b.twp", "--threads", 3)
    assert (tw.folder / "a.twp").read_bytes() == (tw.folder / "b.twp").read_bytes()

    (tw.folder / "model.onnx").rename(tw.folder / "elsewhere.onnx")
    loaded, report = tw.run("a.twp", "--inputs", "in", "--runs", 3, "--threads", 1)
    assert np.array_equal(loaded[y], direct[y])
    assert compiled["cycles"] == report["cycles"] == run["cycles"]
    assert tw.json("run", "a.twp", "--check", "--reference", "elsewhere.onnx")["check_passed"]


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("graph", "repeat<3, 1, 0>"),
        ("mid", "= gemm("),
        ("low", "words: b"),
        ("place", "rows end at"),
        ("exchange", "43a00000"),
        ("emit", "load tile"),
    ],
)
def test_dump(tw, stage, text):
    net, y = mlp(3)
    assert (
        text
        in tw.call(
            "compile", *tw.save(net.model(y)), "--tiles", 16, "-o", "m.twp", "--dump", stage
        ).stdout
    )


def test_symbolic_dimensions_and_seeded_inputs(tw):
    net = Net()
    ids = net.input("ids", np.zeros((1, 1), np.int64), ["batch", "tokens"])
    y = net.linear(net.Gather(net.random(7, 16), ids), 16, 4)
    tw.save(net.model(y))
    found, report = tw.run(
        "model.onnx", "--dim", "batch=3", "--dim", "tokens=5", "--tiles", 16, "--check"
    )
    assert found[y].shape == (3, 5, 4)
    assert report["seeded_inputs"]
    assert len(np.unique(found[y][..., 0])) > 1


def test_external_data_is_found_beside_the_model(tw):
    net, y = mlp(1)
    wanted, _ = tw.run(*tw.save(net.model(y), net.inputs), "--tiles", 16)
    (tw.folder / "sub").mkdir()
    onnx.save(
        net.model(y),
        str(tw.folder / "sub/m.onnx"),
        save_as_external_data=True,
        location="weights.bin",
    )
    found, _ = tw.run("sub/m.onnx", "--inputs", "in", "--tiles", 16)
    assert np.array_equal(found[y], wanted[y])


@pytest.mark.parametrize("save", [np.asfortranarray, lambda a: a.astype(">f4")])
def test_input_in_another_memory_order(tw, save):
    net = Net()
    y = net.Neg(net.x(3, 4, 5))
    found, _ = tw.run(*tw.save(net.model(y), {"x0": save(net.inputs["x0"])}), "--tiles", 16)
    assert np.array_equal(found[y], -net.inputs["x0"])


def test_builtin_vit(tw):
    report = tw.json("run", "builtin:vit-small", "--precision", "f16", "--tiles", 300, "--check")
    assert report["min_cosine"] >= 0.999
    assert report["repeat_counts"] == [12]
    assert report["max_tile_bytes"] <= 624 * 1024
