"""Many kinds of model beside the faster of ONNX Runtime and OpenVINO, on two threads.

Export them with zoo_export.py, install openvino, nncf, rapidocr and silero-vad, and then:

PYTHONPATH=build/release/python build/venv/bin/python bench/zoo.py build/zoo

Each cell is a speed-up: the faster peer's time over ours. The engines take turns, as in cpu.py.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import no_telemetry  # noqa: F401

# isort: split
import numpy as np

from common import THREADS, Tensors, tilewright, verdict
from cpu import PAUSE_SECONDS, load_in_new_process, ratio, take_turns
from cpu_load import Run, in_openvino, open_session
from zoo_models import MODELS, Model

Row = dict[str, float]

NEW_SHAPES = (3, 1, 5, 2, 4)  # In steps above the small size.
MOST_ERROR = 1e-3
LEAST_MEAN = {"small": 1.3, "large": 1.3, "bf16": 2, "int8": 2}
LEAST_MEAN |= {"bf16 / OpenVINO's": 1.25, "int8 / OpenVINO's": 1.25}
CALIBRATION_SAMPLES = 32


def error_of(run: Run, peer: Run, inputs: Tensors) -> float:
    wanted = peer(inputs)[0].copy()
    return float(np.linalg.norm(run(inputs)[0] - wanted) / np.linalg.norm(wanted))


def shapes_of(inputs: Tensors) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in inputs.items()}


def peers(path: Path, inputs: Tensors, is_fixed: bool) -> list[Run]:
    """ONNX Runtime, and OpenVINO if it can run the model."""
    runs = [open_session("onnxruntime", path, THREADS)]
    try:
        run = in_openvino(path, THREADS, "f32", shapes_of(inputs) if is_fixed else None)
        run(inputs)
    except RuntimeError:
        print(f"(OpenVINO cannot run {path.name})")
        return runs
    return [*runs, run]


def speed_up(ours: list[float], theirs: list[list[float]]) -> float:
    return min(ratio(each, ours) for each in theirs)


def in_command(path: Path, inputs: Tensors, seconds: float) -> float:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, allow_pickle=False, **inputs)
        runs = 3 + int(0.3 / seconds)
        report = tilewright("run", path, "--target", "cpu", "--inputs", file.name, "--runs", runs)
    return float(report["run_seconds"])


def warm(model: Model, path: Path, rounds: int) -> Row:
    row = {}
    ours = [open_session(engine, path, THREADS) for engine in ("tilewright", "drop-in")]
    for title, size in (("small", model.feed.small), ("large", model.feed.large)):
        inputs = model.feed.at(size)
        others = peers(path, inputs, is_fixed=True)
        if error_of(ours[0], others[0], inputs) > MOST_ERROR:
            raise SystemExit(f"{model.name} differs from ONNX Runtime's result")
        python, drop_in, *theirs = take_turns(ours + others, inputs, rounds)
        fastest = min(map(statistics.median, theirs))
        row[title] = speed_up(python, theirs)
        row[f"{title}, tilewright.ort"] = speed_up(drop_in, theirs)
        row[f"{title}, command"] = fastest / in_command(path, inputs, fastest)
    return row


def cold(model: Model, path: Path, _rounds: int) -> Row:
    """Each shape comes once. The first result includes loading, in a new process."""
    feed = model.feed
    first = feed.at(feed.small + 7 * feed.step)
    runs = [open_session("tilewright", path, THREADS), *peers(path, first, is_fixed=False)]
    seconds: list[list[float]] = [[] for _ in runs]
    for steps in NEW_SHAPES:
        inputs = feed.at(feed.small + steps * feed.step)
        for run, times in zip(runs, seconds, strict=True):
            time.sleep(PAUSE_SECONDS)
            run(first)  # To wake its threads.
            start = time.perf_counter()
            run(inputs)
            times.append(time.perf_counter() - start)
    engines = ("tilewright", "onnxruntime", "openvino")[: len(runs)]
    ours, *theirs = (load_in_new_process(each, path, feed.at(feed.small))[0] for each in engines)
    return {"new shape": speed_up(seconds[0], seconds[1:]), "first result": min(theirs) / ours}


def calibrated_in_openvino(path: Path, inputs: Tensors) -> Run:
    """Quantised to int8 by NNCF at its defaults, on other draws of the same normal inputs."""
    openvino, nncf = import_module("openvino"), import_module("nncf")
    network = openvino.Core().read_model(path)
    network.reshape(shapes_of(inputs))
    rng = np.random.default_rng(0)
    samples = [
        {name: rng.standard_normal(tensor.shape, np.float32) for name, tensor in inputs.items()}
        for _ in range(CALIBRATION_SAMPLES)
    ]
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.redirect_stdout(io.StringIO()):  # Its progress bars.
            quantised = nncf.quantize(network, nncf.Dataset(samples), subset_size=len(samples))
        openvino.save_model(quantised, Path(folder, "int8.xml"), compress_to_fp16=False)
        return in_openvino(Path(folder, "int8.xml"), THREADS, "bf16")


def precisions(model: Model, path: Path, rounds: int) -> Row:
    """Beside the float32 peers, and OpenVINO in the same precision. Errors are from ONNX Runtime's
    float32."""
    if not model.convolutional:
        return {}
    inputs = model.feed.at(model.feed.small)
    runs = [open_session("tilewright", path, THREADS, precision=each) for each in ("bf16", "int8")]
    runs += [in_openvino(path, THREADS, "bf16", shapes_of(inputs))]
    runs += [calibrated_in_openvino(path, inputs)]
    exact = peers(path, inputs, is_fixed=True)
    errors = [error_of(run, exact[0], inputs) for run in runs]
    bf16, int8, their_bf16, their_int8, *theirs = take_turns(runs + exact, inputs, rounds)
    return {
        "bf16": speed_up(bf16, theirs),
        "int8": speed_up(int8, theirs),
        "bf16 / OpenVINO's": ratio(their_bf16, bf16),
        "int8 / OpenVINO's": ratio(their_int8, int8),
        "bf16 error, %": 100 * errors[0],
        "int8 error, %": 100 * errors[1],
        "OpenVINO's bf16 error, %": 100 * errors[2],
        "OpenVINO's int8 error, %": 100 * errors[3],
    }


TABLES: dict[str, Callable[[Model, Path, int], Row]] = {
    "warm": warm,
    "cold": cold,
    "precisions": precisions,
}


def print_table(table: str, models: list[Model], exports: Path, rounds: int) -> None:
    rows: list[Row] = []
    for model in models:
        if row := TABLES[table](model, model.path(exports), rounds):
            if not rows:
                print(f"\n| Model | {' | '.join(row)} |")
            rows.append(row)
            print(f"| {model.name} | {' | '.join(f'{x:.2f}' for x in row.values())} |", flush=True)
    if rows:
        columns = {title: [row[title] for row in rows] for title in rows[0]}
        means = (
            verdict(statistics.geometric_mean(column), LEAST_MEAN.get(title))
            for title, column in columns.items()
        )
        print(f"| Geometric mean | {' | '.join(means)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--models", nargs="+", choices=[model.name for model in MODELS])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    models = [model for model in MODELS if model.name in (arguments.models or [model.name])]
    for table in arguments.tables:
        print_table(table, models, arguments.exports, arguments.rounds)


if __name__ == "__main__":
    main()
