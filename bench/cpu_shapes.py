"""MiniLM on shapes that each come once, and peak memory on many shapes and on mostly dead data.

Install rapidocr, and then:

PYTHONPATH=build/release/python build/venv/bin/python bench/cpu_shapes.py

The two engines take turns with blocks of the same shapes, each on two threads.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from common import THREADS, Tensors, minilm
from cpu import PAUSE_SECONDS, TOLERANCE, load_in_new_process
from cpu_load import ENGINES, open_session
from zoo_models import MODELS, normal

SHAPES = 150
BLOCK = 10
LEAST_SPEED_UP = 1.3
MOST_MEGABYTES = 200
MOST_MEMORY_OVER_PEER = 1.5


def sentences(rng: np.random.Generator, batch: int, tokens: int) -> Tensors:
    ids = rng.integers(1000, 30000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def compare_new_shapes(seed: int) -> bool:
    rng = np.random.default_rng(seed)
    shapes = rng.permutation([(batch, tokens) for batch in (1, 2, 3) for tokens in range(4, 91)])
    feeds = [sentences(rng, batch, tokens) for batch, tokens in shapes[:SHAPES]]
    runs = [open_session(engine, minilm(), THREADS) for engine in ENGINES]
    seconds: list[list[float]] = [[], []]
    error = 0.0
    for first in range(0, SHAPES, BLOCK):
        results = []
        for run, times in zip(runs, seconds, strict=True):
            time.sleep(PAUSE_SECONDS)
            for feed in feeds[first : first + BLOCK]:
                start = time.perf_counter()
                result = run(feed)[0]
                times.append(time.perf_counter() - start)
            results.append(result)
        error = max(error, float(np.abs(results[0] - results[1]).max()))
    speed_up = statistics.median(peer / ours for ours, peer in zip(*seconds, strict=True))
    ours, peer = (statistics.median(times) * 1e3 for times in seconds)
    met = speed_up >= LEAST_SPEED_UP and error <= TOLERANCE
    print(
        f"{SHAPES} new shapes: {ours:.2f} ms beside {peer:.2f} in the median, error {error:.1e}; "
        f"speed-up {speed_up:.2f}, target {LEAST_SPEED_UP}{'' if met else ' MISSED'}"
    )
    return met


def model_of(nodes: list[NodeProto], inputs: Tensors, weights: Tensors) -> onnx.ModelProto:
    declared = [helper.make_tensor_value_info(name, 1, x.shape) for name, x in inputs.items()]
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "live", declared, [result], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)


def hungry_graphs() -> Iterator[tuple[str, list[NodeProto], Tensors, Tensors]]:
    def random(*shape: int) -> np.ndarray:
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    for tokens in (16_000, 60_000):
        node = helper.make_node("Attention", ["x"] * 3, ["y"], is_causal=1)
        yield f"Causal attention, {tokens:,} tokens", [node], {"x": random(1, 1, tokens, 16)}, {}
    nodes = [
        helper.make_node("Concat", [f"x{i}", "x0"], [f"x{i + 1}"], axis=0) for i in range(2000)
    ]
    yield "2,000 Concats of a row of 64", nodes, {"x0": random(1, 64)}, {}
    for kind, shape in (("vector", [2**20]), ("matrix", [2**10, 2**10])):
        nodes = [helper.make_node("Add", [f"c{i}", "step"], [f"c{i + 1}"]) for i in range(200)]
        nodes.append(helper.make_node("Mul", ["c200", "x"], ["y"]))
        weights = {"c0": random(*shape), "step": random(1)}
        yield f"200 folded Adds on a 4 MB {kind}", nodes, {"x": random(1)}, weights
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="linear")
    scales = {"scales": np.array([1, 1, 2], np.float32)}
    yield "A linear Resize of 10,000 values", [node], {"x": random(1, 1, 10_000)}, scales


def measure_peaks() -> bool:
    print("\n| To the first result, in Python | Seconds | Peak, MB |")
    passed = True
    for title, nodes, inputs, weights in hungry_graphs():
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model.onnx"
            onnx.save(model_of(nodes, inputs, weights), model)
            seconds, peak = load_in_new_process(ENGINES[0], model, inputs)
        met = peak <= MOST_MEGABYTES * 1e6
        passed &= met
        print(
            f"| {title} | {seconds:.2f} | {peak / 1e6:.0f}{'' if met else ' MISSED'} |", flush=True
        )
    return passed


def compare_memory_on_pages() -> bool:
    """RapidOCR's detector on 30 page sizes, in a new process for each engine."""
    (detector,) = (model.path(Path()) for model in MODELS if model.name == "ocr_detector")
    sides = np.random.default_rng(0).permutation(np.mgrid[20:40, 15:30].reshape(2, -1).T) * 32
    pages = [{"x": normal(1, 3, *size)} for size in sides[:30]]
    ours, peer = (load_in_new_process(engine, detector, *pages)[1] / 1e6 for engine in ENGINES)
    met = ours <= MOST_MEMORY_OVER_PEER * peer
    print(f"30 page sizes: peak {ours:.0f} MB beside {peer:.0f}{'' if met else ' MISSED'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    results = [
        compare_new_shapes(parser.parse_args().seed),
        compare_memory_on_pages(),
        measure_peaks(),
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
