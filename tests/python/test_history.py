"""Whatever a session has run, it gives what a fresh one gives: the same bits, or the same error."""

import os

import numpy as np
import onnx
import pytest

import tilewright
from edge_graphs import EdgeGraph
from models import Net, encoder, tokens

SEEDS = int(os.environ.get("TILEWRIGHT_SEEDS", "600"))
BATCH = 100


def outcome(session, feed):
    try:
        return [(array.dtype, array.shape, array.tobytes()) for array in session.run(feed)]
    except tilewright.Error as error:
        return str(error)


def assert_no_memory(model, feeds, **options):
    """Returns the outcomes."""
    options = {"target": "cpu", "threads": 1} | options
    used = tilewright.InferenceSession(model, **options)
    outcomes = [outcome(used, feed) for feed in feeds]
    for i, feed in enumerate(feeds):
        assert outcomes[i] == outcome(tilewright.InferenceSession(model, **options), feed), i
    return outcomes


def resized(inputs, rng):
    """Mostly, axes of one size change alike, so that they still suit each other."""
    sizes = sorted({n for array in inputs.values() for n in array.shape})
    changes = {n: rng.choice([0, 1, 2, 3, 6]) if rng.random() < 0.4 else n for n in sizes}

    def extent(n):
        return rng.integers(0, 5) if rng.random() < 0.1 else changes[n]

    return {name: np.resize(x, [extent(n) for n in x.shape]) for name, x in inputs.items()}


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_random_graphs_at_random_shapes(first):
    results = 0
    for seed in range(first, first + BATCH):
        graph, rng = EdgeGraph(seed), np.random.default_rng(seed)
        if not graph.symbolic:
            continue
        feeds = [graph.net.inputs, *(resized(graph.net.inputs, rng) for _ in range(5))]
        feeds = [feeds[i] for i in rng.permutation(len(feeds))]
        try:
            outcomes = assert_no_memory(graph.model.SerializeToString(), feeds)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
        results += sum(isinstance(each, list) for each in outcomes)
    assert results > BATCH


# Each of these leaves no node for a step whose operands may not suit each other.
VANISHING = {
    "expand": lambda n, x, y: n.Expand(x, n.Shape(y)),
    "empty part": lambda n, x, y: n.ReduceSum(n.Concat(n.Slice(x, [1], [99]), y, axis=0), [1]),
    "two reshapes": lambda n, x, y: n.Reshape(n.Reshape(x, n.Shape(y)), [-1]),
    "only its shape": lambda n, x, y: n.Shape(n.Add(x, y)),
    "unused": lambda n, x, y: [n.MatMul(x, y), n.Neg(x)][1],
    "unused lookup": lambda n, x, y: [n.Gather(x, [0]), n.Neg(y)][1],
    "empty result": lambda n, x, y: n.Mul(n.Slice(x, [1], [99]), y),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("step", VANISHING)
def test_steps_that_leave_no_node(step, seed):
    net, rng = Net(), np.random.default_rng(seed)
    x, y = (net.input(name, net.random(1, 1), [f"{name}0", f"{name}1"]) for name in "xy")
    model = net.model(VANISHING[step](net, x, y)).SerializeToString()
    first = [(1, 2), (3, 3), (1, 1), (2, 2)][seed]
    shapes = [(first, first), *rng.integers(0, 4, (40, 2, 2))]
    outcomes = assert_no_memory(
        model, [{"x": net.random(*a), "y": net.random(*b)} for a, b in shapes]
    )
    assert {type(each) for each in outcomes} == {list, str}


def two_uses_of_a_weight(other, dtype):
    """A product packs it in one branch. The other branch needs it as it was."""
    net = Net(dtype=dtype)
    table, x = net.operand(net.random(100, 64)), net.input("x", net.random(2, 64), ["rows", 64])
    uses = {
        "lookup": lambda: net.Gather(table, [7, 99]),
        "sum": lambda: net.Add(net.ReduceSum(table, [0]), x),
        "turned": lambda: net.MatMul(net.Concat(x, net.Slice(x, [0], [36], [1]), axis=1), table),
        "part": lambda: net.MatMul(x, net.Slice(table, [3], [67])),
    }
    packs = net.input("packs", np.array(True))
    y = net.branch(packs, lambda: [net.MatMul(x, net.Transpose(table))], lambda: [uses[other]()])
    return net, net.model(y)


def stored(model, folder, how):
    if how == "bytes":
        return model.SerializeToString()
    onnx.save(model, folder / "model.onnx", save_as_external_data=how == "external")
    return folder / "model.onnx"


@pytest.mark.parametrize("how", ["bytes", "file", "external"])
@pytest.mark.parametrize("precision", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("other", ["lookup", "sum", "turned", "part"])
def test_a_weight_that_was_rounded_for_a_product(tmp_path, other, dtype, precision, how):
    net, model = two_uses_of_a_weight(other, dtype)
    feeds = [net.inputs | {"packs": packs} for packs in (True, False, True)]
    outcomes = assert_no_memory(stored(model, tmp_path, how), feeds, precision=precision)
    assert all(isinstance(each, list) for each in outcomes)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "int8", "cached_shapes": 2},
        {"precision": "bf16", "threads": 2},
        {"target": "ipu21", "tiles": 16, "effort": 0, "precision": "f16", "cached_shapes": 2},
    ],
)
def test_an_encoder_at_random_shapes(options):
    rng = np.random.default_rng(0)
    feeds = [tokens(*rng.integers(0, 4, 2), seed) for seed in range(12)]
    feeds[5] = tokens(2, 3) | {"input_ids": np.full((2, 3), 99)}
    outcomes = assert_no_memory(encoder().SerializeToString(), feeds, **options)
    assert [isinstance(each, str) for each in outcomes] == [i == 5 for i in range(12)]


@pytest.mark.parametrize("how", ["file", "external"])
def test_a_rounded_weight_is_read_from_its_file_again(tmp_path, how):
    net, model = two_uses_of_a_weight("lookup", np.float32)
    path = stored(model, tmp_path, how)
    sessions = [tilewright.InferenceSession(path, target="cpu", precision="int8") for _ in range(2)]
    lookup = net.inputs | {"packs": False}
    wanted = outcome(tilewright.InferenceSession(path, target="cpu"), lookup)
    for session in sessions:
        session.run(net.inputs)
    files = [file.rename(file.with_suffix(".moved")) for file in list(tmp_path.iterdir())]
    assert outcome(sessions[0], lookup) == wanted
    for file in files:
        file.write_bytes(bytes(file.stat().st_size))
    assert "has changed since the model was loaded" in outcome(sessions[1], lookup)
