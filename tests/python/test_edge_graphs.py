"""The graphs of edge_graphs.py on both targets, with ONNX Runtime as the outside judge."""

import os
import re

import numpy as np
import onnx
import pytest

import tilewright
from edge_graphs import EdgeGraph
from edge_steps import largest
from models import OPERATORS, onnx_runtime

SEEDS = int(os.environ.get("TILEWRIGHT_SEEDS", "1500"))
BATCH = 100


def assert_same(found, wanted, tolerance, scale):
    """NaN and infinities must be in the same places, and integers equal."""
    for array, (name, value) in zip(found, wanted.items(), strict=True):
        assert (array.dtype, array.shape) == (value.dtype, value.shape), name
        if value.dtype.kind != "f":
            np.testing.assert_array_equal(array, value, err_msg=name)
            continue
        wide = [each.astype(np.float64) for each in (array, value)]
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance * scale, err_msg=name)


def check(seed, path):
    graph = EdgeGraph(seed)
    path.write_bytes(graph.model.SerializeToString())
    inputs = graph.net.inputs
    wanted = onnx_runtime(graph.model, inputs)
    # A sum may cancel, and then its error is that of its terms.
    scale = max(1, min(30, graph.largest), *[largest(value) / 100 for value in wanted.values()])
    tolerance = 4e-3 if graph.has_halves else 2e-5

    def run(**options):
        return tilewright.InferenceSession(path, threads=1, **options).run(inputs)

    assert_same(run(target="cpu"), wanted, tolerance, scale)
    for precision in [None, "f16"]:
        in_halves = precision or graph.has_halves
        try:
            found = run(tiles=16 + seed % 7, effort=0, precision=precision)
        except tilewright.Error as error:
            clipped = in_halves and re.match(r"(node|input) '.*past float16's largest", str(error))
            overflows = graph.largest > 60_000 or any(np.isinf(v).any() for v in wanted.values())
            assert "from activations" in str(error) or (clipped and overflows), error
            continue
        # Float16 rounds a large input, after which a remainder or a difference may be anything.
        if not precision or graph.largest < 2048:
            assert_same(found, wanted, 4e-3 if in_halves else tolerance, scale)


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_edge_graphs(tmp_path, first):
    failures = []
    for seed in range(first, min(SEEDS, first + BATCH)):
        try:
            check(seed, tmp_path / "model.onnx")
        except (AssertionError, tilewright.Error) as error:
            failures.append(f"seed {seed}: {error}")
    assert not failures, "\n".join(failures)


def test_the_graphs_have_every_operator_and_attribute():
    seen = set()
    for seed in range(1500):
        for node in EdgeGraph(seed).model.graph.node:
            seen |= {node.op_type, *[f"{node.op_type}.{each.name}" for each in node.attribute]}
    wanted = set(OPERATORS)
    for op in OPERATORS:
        for opset in (11, 24):
            if onnx.defs.has(op, opset):
                wanted |= {f"{op}.{name}" for name in onnx.defs.get_schema(op, opset).attributes}
    refused = {"Constant.sparse_value", "Constant.value_string", "Constant.value_strings"}
    assert wanted - seen == refused
