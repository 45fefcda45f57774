"""Our products and convolutions beside oneDNN's, on two threads. Install torch, and then:

PYTHONPATH=build/release/python build/venv/bin/python bench/cpu_products.py

oneDNN is the one inside PyTorch, with its weights packed ahead. It uses AMX where there is any.
Each side takes float32 rows through the same chain of layers, so rounding them is timed too.
"""

import statistics
import warnings
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
import torch
from onnx import helper, numpy_helper

from common import THREADS, Tensors, chain_of_products
from cpu import ratio, take_turns
from cpu_load import Run, open_session

LAYERS = 6
ROUNDS = 7


def ours(matrices: list[Any], rows: int, precision: str) -> Run:
    return open_session(
        "tilewright", chain_of_products(matrices, rows), THREADS, precision=precision
    )


def in_onednn(matrices: list[Any], rows: int, precision: str) -> Run:
    weights = [torch.from_numpy(matrix.T.copy()) for matrix in matrices]
    if precision == "int8":
        torch.backends.quantized.engine = "onednn"
        codes = [torch.quantize_per_tensor(w, w.abs().max() / 127, 0, torch.qint8) for w in weights]
        packed = [torch.ops.quantized.linear_prepack(w) for w in codes]
    else:
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        packed = [torch.ops.mkldnn._reorder_linear_weight(w.to(dtype), rows) for w in weights]

    def run(inputs: Any) -> list[Any]:
        x = torch.from_numpy(inputs["x0"])
        for w in packed:
            if precision == "int8":
                x = torch.ops.quantized.linear_dynamic(x, w)
            else:
                x = torch.ops.mkldnn._linear_pointwise(x.to(dtype), w, None, "none", [], "")
        return [x.float().numpy()]

    return run


def compare_convolutions() -> None:
    """Both keep their channels last from layer to layer."""
    print("\n| Channels, pixels, kernel, groups | Ours, ms | oneDNN | Speed-up |")
    for form in ((64, 56, 3, 1), (256, 14, 3, 1), (512, 7, 3, 1), (256, 28, 1, 1), (96, 56, 7, 96)):
        ours, peer = take_turns(*convolutions(*form), ROUNDS)
        times = " | ".join(f"{statistics.median(each) * 1e3:.2f}" for each in (ours, peer))
        print(f"| {', '.join(map(str, form))} | {times} | {ratio(peer, ours):.2f} |", flush=True)


def convolutions(channels: int, side: int, kernel: int, groups: int) -> tuple[list[Run], Tensors]:
    rng, each, count = np.random.default_rng(0), channels // groups, 2 * LAYERS
    filters = (
        rng.standard_normal((count, channels, each, kernel, kernel), np.float32)
        / kernel
        / each**0.5
    )
    inputs = {"x0": rng.standard_normal((1, channels, side, side), np.float32)}
    nodes = [
        helper.make_node(
            "Conv", [f"x{i}", f"w{i}"], [f"x{i + 1}"], group=groups, pads=[kernel // 2] * 4
        )
        for i in range(count)
    ]
    x, y = (helper.make_tensor_value_info(f"x{i}", 1, inputs["x0"].shape) for i in (0, count))
    weights = [numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(filters)]
    graph = helper.make_graph(nodes, "convolutions", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    window = ([kernel // 2] * 2, [1, 1], [1, 1], groups)
    packed = [
        torch.ops.mkldnn._reorder_convolution_weight(
            torch.from_numpy(w), *window, inputs["x0"].shape
        )
        for w in filters
    ]

    def peer(given: Tensors) -> list[Any]:
        x = torch.from_numpy(given["x0"]).contiguous(memory_format=torch.channels_last)
        for w in packed:
            x = torch.ops.mkldnn._convolution_pointwise(x, w, None, *window, "none", [], "")
        return [x.contiguous().numpy()]

    runs = [open_session("tilewright", model.SerializeToString(), THREADS), peer]
    np.testing.assert_allclose(runs[0](inputs)[0], peer(inputs)[0], atol=1e-3)
    return runs, inputs


def main() -> None:
    warnings.simplefilter("ignore")  # That PyTorch will move its quantised operators.
    torch.set_num_threads(THREADS)
    rng = np.random.default_rng(0)
    print("| Rows, width | Precision | Ours, GFLOP/s | oneDNN | Speed-up |")
    for rows, width in ((13, 384), (128, 384), (400, 384), (128, 768)):
        shapes = [(width, 4 * width), (4 * width, width)] * LAYERS
        matrices = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
        inputs = {"x0": rng.standard_normal((rows, width), np.float32)}
        work = 2 * rows * sum(matrix.size for matrix in matrices) / 1e9
        for precision in ("f32", "bf16", "int8"):
            runs = [make(matrices, rows, precision) for make in (ours, in_onednn)]
            np.testing.assert_allclose(runs[0](inputs)[0], runs[1](inputs)[0], atol=0.5)
            times = take_turns(runs, inputs, ROUNDS)
            rates = " | ".join(f"{work / statistics.median(each):.0f}" for each in times)
            print(
                f"| {rows}, {width} | {precision} | {rates} | {ratio(times[1], times[0]):.2f} |",
                flush=True,
            )
    compare_convolutions()


if __name__ == "__main__":
    main()
