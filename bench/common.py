"""What the benchmarks share: running the command, ONNX Runtime, and the models."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Tensors = dict[str, NDArray[Any]]
Report = dict[str, Any]

TILEWRIGHT = Path(__file__).resolve().parents[1] / "build/release/tilewright"
MINILM = "Xenova/all-MiniLM-L6-v2"
THREADS = 2


class Refused(Exception):
    """The command exited with an error."""


def tilewright(*arguments: object) -> Report:
    """The command's JSON report, with its peak memory added."""
    threads = [] if "--threads" in arguments else ["--threads", str(THREADS)]
    command = [str(TILEWRIGHT), *map(str, arguments), *threads, "--json"]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out, stderr=errors).pid, 0)
        out.seek(0)
        errors.seek(0)
        if status != 0:
            raise Refused(errors.read())
        report: Report = json.load(out)
    return report | {"peak_gigabytes": usage.ru_maxrss * 1024 / 1e9}


def verdict(found: float, least: float | None) -> str:
    return f"{found:.2f}" + ("" if least is None or found >= least else f" MISSED {least}")


def write_plan(path: Path, operators: dict[str, dict[str, str]], **keys: object) -> Path:
    plan = {"format": "tilewright-plan", "version": 1, "operators": operators, **keys}
    path.write_text(json.dumps(plan))
    return path


def run_onnx_runtime(model: Path, inputs: Tensors, runs: int = 9) -> tuple[Tensors, float]:
    """The outputs, and the median time after a first run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options)
    results = session.run(None, inputs)
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, results, strict=True)), statistics.median(seconds)


def minilm() -> Path:
    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def chain_of_products(matrices: list[NDArray[Any]], rows: int) -> bytes:
    """A model that multiplies its input `x0` by each in turn."""
    last, shape = len(matrices), [rows, len(matrices[0])]
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(last)]
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, shape) for i in (0, last))
    weights = [numpy_helper.from_array(matrix, f"w{i}") for i, matrix in enumerate(matrices)]
    graph = helper.make_graph(nodes, "products", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return bytes(model.SerializeToString())


def write_mlp(path: Path, rows: int = 729, width: int = 1152, hidden: int = 4304) -> Path:
    """Two products with a tanh GELU between and no biases; by default SigLIP's sizes."""
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(
            (rng.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32), name
        )
        for name, shape in (("w_up", (width, hidden)), ("w_down", (hidden, width)))
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "w_up"], ["h"], "up"),
        helper.make_node("Gelu", ["h"], ["g"], "gelu", approximate="tanh"),
        helper.make_node("MatMul", ["g", "w_down"], ["y"], "down"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width]) for name in "xy")
    graph = helper.make_graph(nodes, "mlp", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path
    )
    return path
