"""Loops, sequences, random values and shapes that depend on data."""

import json
import signal
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

import tilewright
from models import Net, assert_close, matches, onnx_runtime

ON_HOST = ("reference", "cpu")


def session(net, *outputs, **options):
    return tilewright.InferenceSession(
        net.model(*outputs).SerializeToString(), target="cpu", **options
    )


def body(net, types, build):
    """`build` takes inputs of these types, with None for a sequence, and gives the outputs."""
    first = len(net.nodes)
    names = [f"in{first + net.hidden}_{i}" for i in range(len(types))]
    net.hidden += 1
    inputs = [
        helper.make_tensor_sequence_value_info(name, 1, None)
        if code is None
        else helper.make_tensor_value_info(name, code, [] if code != 1 else None)
        for name, code in zip(names, types, strict=True)
    ]
    outputs = [helper.make_empty_tensor_value_info(each) for each in build(*names)]
    graph = helper.make_graph(net.nodes[first:], "body", inputs, outputs)
    net.hidden += len(net.nodes) - first
    del net.nodes[first:]
    return graph


def loop(net, count, condition, carried, build, types=None):
    graph = body(net, [TensorProto.INT64, TensorProto.BOOL, *(types or [1] * len(carried))], build)
    return net.Loop(count, condition, *carried, body=graph, outputs=len(graph.output) - 1)


def test_a_loop_ends_on_data_grows_its_state_and_reads_what_is_outside(tw):
    net = Net()
    x, weights = net.x(1, 24), net.operand(net.random(24, 24, scale=0.3))
    outside, width = net.Tanh(x), net.Shape(x, start=1)

    def step(i, _, rows):
        last = net.Reshape(net.Gather(rows, [-1]), net.Concat([1], width, axis=0))
        fresh = net.Add(net.Abs(net.MatMul(last, weights)), net.Abs(outside))
        going = net.Less(net.ReduceSum(fresh, keepdims=0), 400.0)
        return [going, net.Concat(rows, fresh, axis=0), net.Mul(fresh, net.Cast(i, to=1))]

    rows, scanned = loop(net, 50, np.array(True), [x], step)
    matches(tw, net, [net.MatMul(rows, weights), scanned], 1e-4, ON_HOST)
    assert 2 < len(np.load(tw.folder / f"out/{scanned}.npy")) < 50
    assert "Loop: 'Loop_" in tw.refuses("run", "model.onnx", "--inputs", "in")


def test_loops_and_branches_nest(tw):
    net = Net()

    def outer(i, going, x):
        def inner():
            return [
                loop(net, i, "", [x], lambda _, on, y: [net.Identity(on), net.Sin(net.Add(y, x))])
            ]

        is_odd = net.Equal(net.Mod(i, 2), 1)
        return [net.Identity(going), net.branch(is_odd, inner, lambda: [net.Neg(x)])]

    matches(
        tw, net, [loop(net, net.input("count", np.array(6)), "", [net.x(3)], outer)], 1e-5, ON_HOST
    )


def test_a_long_loop_fills_a_sequence():
    net = Net()
    x = net.x(2)

    def step(i, going, listed):
        return [net.Identity(going), net.SequenceInsert(listed, net.Mul(x, net.Cast(i, to=1)))]

    listed = loop(net, 30_000, "", [net.SequenceEmpty()], step, [None])
    stacked, last = net.ConcatFromSequence(listed, axis=0, new_axis=1), net.SequenceAt(listed, -1)
    found = session(net, stacked, last).run(net.inputs)
    wanted = np.arange(30_000, dtype="f")[:, None] * net.inputs[x]
    np.testing.assert_equal(found, [wanted, wanted[-1]])


def test_sequences(tw):
    net = Net()
    parts = net.SplitToSequence(net.Tanh(net.x(3, 7)), 2, axis=1)
    fewer = net.SequenceErase(net.Identity(parts), 1)
    more = net.SequenceInsert(fewer, net.Neg(net.SequenceAt(parts, 1)), 0)
    matches(
        tw, net, [net.ConcatFromSequence(more, axis=-1), net.SequenceLength(fewer)], 1e-6, ON_HOST
    )


def test_a_scan_along_other_axes(tw):
    net = Net()
    graph = body(net, [1, 1, 1], lambda state, a, b: [net.Add(state, a), net.Mul(state, b)])
    attributes = {
        "scan_input_axes": [1, 0],
        "scan_input_directions": [1, 0],
        "scan_output_axes": [1],
        "scan_output_directions": [1],
    }
    outputs = net.Scan(
        net.x(3), net.x(3, 5), net.x(5, 3), body=graph, num_scan_inputs=2, outputs=2, **attributes
    )
    matches(tw, net, outputs, 1e-6, ON_HOST)


def endless():
    net = Net()
    return net, loop(
        net, "", np.array(True), [net.x(2)], lambda _, on, x: [net.Identity(on), net.Sin(x)]
    )


def test_an_endless_loop_can_be_interrupted():
    net, y = endless()
    running = session(net, y)
    for _ in range(2):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            running.run(net.inputs)


def test_data_decides_shapes_anew_in_each_run():
    net = Net()
    x = net.input("x", net.random(40, 16), ["rows", 16])
    hidden = net.linear(x, 16, 16)
    kept = net.Squeeze(net.NonZero(net.Greater(net.Gather(hidden, 0, axis=1), 0.3)), [0])
    y = net.linear(net.Gather(hidden, kept), 16, 8)
    labels = net.Unique(net.ArgMax(hidden, axis=1, keepdims=0), outputs=4)
    outputs = [net.Reshape(y, net.Concat(net.Shape(kept), [2, 4], axis=0), allowzero=1), *labels]
    running = session(net, *outputs)
    for rows in (40, 40, 7, 1, 1, 1, 90):
        feed = {"x": net.random(rows, 16)}
        wanted = onnx_runtime(net.model(*outputs), feed)
        assert_close(dict(zip(wanted, running.run(feed), strict=True)), wanted, 1e-5)


def test_a_shape_from_constants_needs_no_outer_executor(tw):
    net = Net()
    x = net.x(2, 5)
    ones = net.ConstantOfShape(net.Shape(x, start=1), value=helper.make_tensor("v", 7, [1], [1]))
    matches(tw, net, [net.Add(x, net.Cast(net.NonZero(ones), to=1))])


def test_random_values_have_their_distributions():
    net = Net()
    x = net.input("x", np.full(40_000, 0.2, "f"))
    outputs = [
        net.RandomNormalLike(x, mean=3.0, scale=2.0),
        net.RandomUniform(shape=[40_000], low=-1.0, high=5.0),
        net.Bernoulli(x),
        net.Multinomial(np.log(np.float32([[1, 3]])), sample_size=40_000),
    ]
    found = [(each.mean(), each.std()) for each in session(net, *outputs).run(net.inputs)]
    np.testing.assert_allclose(found, [(3, 2), (2, 3**0.5), (0.2, 0.4), (0.75, 0.433)], rtol=0.08)


def test_a_seed_repeats_a_sessions_draws_and_each_run_has_its_own(tw):
    net = Net()
    noise = [net.RandomUniform(shape=[8], seed=5.0), net.RandomUniform(shape=[8])]
    first, second = session(net, *noise), session(net, *noise)
    a, b, later = first.run({}), second.run({}), first.run({})
    assert (a[0] == b[0]).all() and (a[1] != b[1]).any() and (a[0] != later[0]).any()
    y = net.Tanh(net.Add(net.x(8), noise[1]))
    assert tw.json("run", *tw.save(net.model(y)), "--target", "cpu", "--runs", 3, "--check")[
        "check_passed"
    ]


def test_a_trace_has_every_piece(tmp_path):
    net = Net()
    y = loop(net, 3, "", [net.Tanh(net.x(4))], lambda _, on, x: [net.Identity(on), net.Sin(x)])
    running = session(net, net.Exp(y), profile=True)
    running.run(net.inputs)
    running.trace(tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    kernels = [event["name"].split()[0] for event in events if event["ph"] == "X"]
    assert [kernels.count(name) for name in ("tanh", "sin", "exp")] == [1, 3, 1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n: n.SequenceConstruct(n.x(2)), "is a sequence, but must be a tensor"),
        (lambda n: n.Neg(n.SequenceConstruct(n.x(2))), "a sequence in place of a tensor"),
        (lambda n: n.SequenceAt(n.SequenceConstruct(n.x(2)), 1), "out of range"),
        (lambda n: n.SequenceLength(n.x(2)), "not a sequence"),
        (lambda n: loop(n, 1.0, "", [n.x(2)], lambda _, on, x: [on, x]), "trip count"),
        (lambda n: loop(n, 2, "", [n.x(2)], lambda _, on, x: [x, x]), "condition"),
        (lambda n: loop(n, 2, "", [n.x(2)], lambda _, on, x: [on, "absent"]), "'absent'"),
        (lambda n: loop(n, 2, "", [], lambda _, on, x: [on, x], [1]), "its graph has 3 inputs"),
        (lambda n: n.RandomNormal(shape=[2**20, 2**20]), "limit"),
    ],
)
def test_refusals(tw, build, message):
    net = Net()
    assert message in tw.refuses("run", *tw.save(net.model(build(net))), "--target", "cpu")


@pytest.mark.parametrize(("width", "size"), [(3, None), (3, 1), (3, [1, 1, 1]), (1, 2)])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_unbind_drops_its_axis(tw, width, size, keepdims):
    net = Net()
    sizes = [] if size is None else [np.array(size)]
    parts = net.SplitToSequence(net.x(2, width, 4), *sizes, axis=1, keepdims=keepdims)
    outputs = [net.SequenceAt(parts, -1), net.ConcatFromSequence(parts, axis=0, new_axis=1)]
    matches(tw, net, outputs, 0, ON_HOST)


def sliced_row(net, x, i):
    first = net.Reshape(i, [1])
    return net.Slice(x, first, net.Add(first, 1))


def through_a_sequence(net, x, i):
    return net.Neg(net.SequenceAt(net.SplitToSequence(x, keepdims=0), i))


def through_a_loop(net, x, i):
    return loop(net, 2, "", [net.Gather(x, i)], lambda _, on, y: [net.Identity(on), net.Sin(y)])


@pytest.mark.parametrize("rows", [4, 0])
@pytest.mark.parametrize(
    "step",
    [
        lambda net, x, i: net.MatMul(net.Gather(x, i), net.random(3, 5)),
        lambda net, x, i: net.ArgMax(net.Gather(x, i), keepdims=0),
        through_a_sequence,
        through_a_loop,
    ],
)
def test_a_loop_of_no_passes_has_the_types_of_its_body(step, rows):
    net = Net()
    x, count = net.input("x", net.random(1), ["rows", 2, 3]), net.input("count", np.array(1))
    y = loop(net, count, "", [], lambda i, on: [net.Identity(on), step(net, x, i)])
    (one_pass,) = onnx_runtime(net.model(y), {"x": net.random(4, 2, 3), "count": np.array(1)})[y]
    running = session(net, y, net.ReduceSum(y, [0], keepdims=0))
    found, total = running.run({"x": net.random(rows, 2, 3), "count": 0})
    assert (found.dtype, found.shape) == (one_pass.dtype, (0, *one_pass.shape))
    np.testing.assert_array_equal(total, np.zeros_like(one_pass), strict=True)


def test_a_loop_that_never_starts_may_slice_by_its_count():
    net = Net()
    x = net.x(4, 3)
    y = loop(net, "", np.array(False), [], lambda i, on: [net.Identity(on), sliced_row(net, x, i)])
    assert session(net, y).run(net.inputs)[0].shape == (0, 1, 3)


def test_a_scan_of_nothing_has_the_types_of_its_body():
    net = Net()
    graph = body(net, [1, 1], lambda state, a: [net.Add(state, a), net.Concat(state, a, axis=0)])
    form = {"num_scan_inputs": 1, "scan_output_axes": [1], "outputs": 2}
    outputs = net.Scan(net.x(3), net.x(0, 3), body=graph, **form)
    state, scanned = session(net, *outputs).run(net.inputs)
    np.testing.assert_array_equal(state, net.inputs["x0"])
    assert scanned.shape == (6, 0)


def test_a_body_may_take_its_count_as_a_list(tw):
    net = Net()
    x = net.x(4, 3)
    y = loop(net, 3, np.array(True), [], lambda i, on: [net.Identity(on), net.Gather(x, i)])
    net.nodes[-1].attribute[0].g.input[0].type.tensor_type.shape.dim.add().dim_value = 1
    matches(tw, net, [y], 0, ON_HOST)
