"""What is particular to `--target cpu`. Its operators are tested with the other targets'."""

import json

import numpy as np
import pytest

from models import Net, assert_close, encoder, onnx_runtime, tokens

CPU = ["--target", "cpu"]


def transformer(batch, length, layers=2, width=192, heads=6):
    """Large enough that every operator is cut into several tasks."""
    net = Net()
    x = net.x(batch, length, width)
    mask = net.input("mask", np.triu(np.full((length, length), -np.inf, np.float32), 1))

    def split(order):
        projected = net.Reshape(net.linear(x, width, width), [batch, length, heads, -1])
        return net.Transpose(projected, perm=order)

    def normalized(value):
        return net.LayerNormalization(value, net.random(width), net.random(width))

    for _ in range(layers):
        scores = net.Mul(net.MatMul(split([0, 2, 1, 3]), split([0, 2, 3, 1])), 0.2)
        mixed = net.MatMul(net.Softmax(net.Add(scores, mask)), split([0, 2, 1, 3]))
        joined = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [batch, length, width])
        x = normalized(net.Add(net.linear(joined, width, width), x))
        hidden = net.Relu(net.linear(x, width, 4 * width))
        x = normalized(net.Add(net.linear(hidden, 4 * width, width), x))
    return net.model(x), net.inputs


@pytest.mark.parametrize(("batch", "length"), [(1, 3), (1, 150), (3, 37)])
def test_results_do_not_depend_on_the_threads(tw, batch, length):
    model, inputs = transformer(batch, length)
    arguments = [*tw.save(model, inputs), *CPU, "--runs", 4]
    alone, _ = tw.run(*arguments, "--threads", 1)
    assert_close(alone, onnx_runtime(model, inputs), 1e-4)
    for threads in [2, 3, 16]:
        found, report = tw.run(*arguments, "--threads", threads)
        assert report["threads"] == threads
        assert_close(found, alone, 0)


def test_a_tile_waits_only_for_its_own_rows(tw):
    net = Net()
    x = net.x(128, 256)
    for _ in range(4):
        x = net.Relu(net.linear(x, 256, 256))
    tw.call("run", *tw.save(net.model(x)), *CPU, "--threads", 2, "--trace", "trace.json")
    events = json.loads((tw.folder / "trace.json").read_text())["traceEvents"]
    producers = {
        e["args"]["task"]: e["args"]["producers"] for e in events if e.get("cat") == "task"
    }
    ancestors = {}
    for task in sorted(producers):
        ancestors[task] = {task}.union(*(ancestors[p] for p in producers[task]))
    assert 4 <= len(ancestors[max(ancestors)]) <= len(ancestors) / 2


def test_the_summary_names_the_files_that_it_wrote(tw):
    files = ["--report", "page.html", "--trace", "lanes.json"]
    summary = tw.call("run", *tw.save(encoder(), tokens(1, 4)), *CPU, *files).stdout
    assert "report    page.html\ntrace     lanes.json\n" in summary


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_failed_check_names_the_first_node_to_diverge(tw, in_pieces):
    for name, bias in [("other.onnx", 0.0), ("model.onnx", 3.0)]:
        net = Net()
        x = net.Tanh(net.linear(net.x(8, 32), 32, 32))
        if in_pieces:
            x = net.Gather(x, net.Squeeze(net.NonZero(net.Gather(x, 0, axis=1)), [0]))
        model = net.model(net.Tanh(net.linear(net.Sub(x, bias + 1, name="shift"), 32, 32)))
        (tw.folder / name).write_bytes(model.SerializeToString())
    message = tw.refuses("run", "model.onnx", *CPU, "--check", "--reference", "other.onnx")
    assert "check failed" in message
    assert "node 'shift' (Sub)" in message


def test_an_index_out_of_range_names_its_input(tw):
    inputs = tokens(2, 5)
    inputs["input_ids"][1, 3] = 11
    arguments = tw.save(encoder(), inputs)
    message = tw.refuses("run", *arguments, *CPU)
    assert "input 'input_ids'" in message
    assert message == tw.refuses("run", *arguments, "--target", "reference")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--precision f16", "computes in float32"),
        ("--tiles 64", "ipu21 only"),
        ("--effort 2", "ipu21 only"),
        ("--trace missing/trace.json", "missing"),
        ("--trace /dev/full", "No space left"),
    ],
)
def test_refusals(tw, flags, cause):
    assert cause in tw.refuses("run", *tw.save(encoder(), tokens(1, 4)), *CPU, *flags.split())


def test_dumps_show_the_graph_and_the_tile_program(tw):
    arguments = ["run", *tw.save(encoder(), tokens(2, 4)), *CPU]
    assert "= matmul(" in tw.call(*arguments, "--dump", "graph").stdout
    tiles = tw.call(*arguments, "--dump", "tiles").stdout
    assert tiles.count(" then tanh(_) then add(") == 3
    assert "output 'pooled_out0'" in tiles and "  step 1: [" in tiles
    assert "it has graph and tiles" in tw.refuses(*arguments, "--dump", "mid")
    assert "no stage 'tiles'" in tw.refuses(*arguments[:4], "--dump", "tiles")
