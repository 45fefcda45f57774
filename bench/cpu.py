"""The cpu target beside ONNX Runtime at its default optimisations, on two threads.

Export the models as pretrained.py says, then:

PYTHONPATH=build/release/python build/venv/bin/python bench/cpu.py build/models

The two take turns in short rounds. A ratio is the median of the rounds' ratios, so that a machine
whose speed drifts treats both alike.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common import THREADS, Tensors, chain_of_products, minilm
from cpu_load import ENGINES, Run, open_session

MINILM_LENGTHS = [1, 2, 4, 8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 112, 128]
ROUND_SECONDS = 0.12
# ONNX Runtime's threads spin for a while after a run, and would slow whoever came next.
PAUSE_SECONDS = 0.06
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Case:
    title: str
    model: Path
    inputs: Tensors
    target: float | None
    tokens: int
    layers: int
    width: int
    other_weights: int = 0  # In products outside the layers.
    other_rows: int = 0

    @property
    def weights(self) -> int:
        return 12 * self.layers * self.width**2 + self.other_weights

    @property
    def flops(self) -> int:
        per_token = 12 * self.width**2 + 2 * self.tokens * self.width
        return 2 * (self.layers * self.tokens * per_token + self.other_rows * self.other_weights)


def minilm_case(tokens: int) -> Case:
    ids = np.random.default_rng(tokens).integers(1000, 30000, (1, tokens))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return Case(f"MiniLM, {tokens}", minilm(), inputs, 1.4 if tokens <= 16 else 1.2, tokens, 6, 384)


def exported_cases(models: Path) -> Iterator[Case]:
    sizes = {
        "vit-base": (1.05, 197, 12, 768, 768 * 768, 196),
        "bert-base": (None, 128, 12, 768, 0, 0),
        "gpt2": (None, 128, 12, 768, 768 * 50257, 128),
    }
    for name, size in sizes.items():
        inputs = {path.stem: np.load(path) for path in (models / name / "inputs").glob("*.npy")}
        yield Case(name, models / name / "model.onnx", inputs, *size)


def one_round(run: Run, inputs: Tensors) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    seconds: list[float] = []
    while sum(seconds) < ROUND_SECONDS or len(seconds) < 2:
        start = time.perf_counter()
        run(inputs)
        seconds.append(time.perf_counter() - start)
    return seconds


def take_turns(
    runs: Sequence[Run],
    inputs: Tensors,
    rounds: int,
    summary: Callable[[list[float]], float] = statistics.median,
) -> list[list[float]]:
    """For each contender, its time in each round."""
    for run in runs:
        run(inputs)
    table = [[summary(one_round(run, inputs)) for run in runs] for _ in range(rounds)]
    return [list(column) for column in zip(*table, strict=True)]


def ratio(numerators: list[float], denominators: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def best_time_of_products(rows: int, weights: int, precision: str = "f32") -> float:
    """The shortest time for plain products over this many weights: in float32, either engine's."""
    width = 768
    count = round(weights / width**2)
    rng = np.random.default_rng(0)
    matrices = [rng.standard_normal((width, width), np.float32) / 28 for _ in range(count)]
    model = chain_of_products(matrices, rows)
    runs = [open_session("tilewright", model, THREADS, precision=precision)]
    if precision == "f32":
        runs.append(open_session("onnxruntime", model, THREADS))
    times = take_turns(runs, {"x0": np.ones((rows, width), np.float32)}, 6, min)
    return min(map(min, times)) * weights / (count * width**2)


def best_rate(precision: str = "f32") -> float:
    rows, weights = 256, 8 * 768**2
    return 2 * rows * weights / best_time_of_products(rows, weights, precision)


def compare_speed(cases: list[Case], rounds: int) -> bool:
    flops_per_second = best_rate()
    print(f"Best GEMM rate: {flops_per_second / 1e9:.0f} GFLOP/s\n")
    print("| Model, tokens | Ours, ms | ONNX Runtime | Speed-up | Target | Floor, ms | Error |")
    passed = True
    for model in dict.fromkeys(case.model for case in cases):
        own = [case for case in cases if case.model == model]
        streaming = best_time_of_products(1, own[0].weights)
        ours, peer = runs = [open_session(engine, model, THREADS) for engine in ENGINES]
        for case in own:
            pairs = zip(ours(case.inputs), peer(case.inputs), strict=True)
            error = max(float(np.abs(found - wanted).max()) for found, wanted in pairs)
            our_times, peer_times = take_turns(runs, case.inputs, rounds)
            speed_up = ratio(peer_times, our_times)
            met = speed_up >= (case.target or 0) and error <= TOLERANCE
            passed &= met
            print(
                f"| {case.title} | {statistics.median(our_times) * 1e3:.2f} "
                f"| {statistics.median(peer_times) * 1e3:.2f} | {speed_up:.2f} "
                f"| {case.target or ''}{'' if met else ' MISSED'} "
                f"| {max(streaming, case.flops / flops_per_second) * 1e3:.2f} | {error:.1e} |",
                flush=True,
            )
        print(f"(its weights stream at {4 * own[0].weights / streaming / 1e9:.0f} GB/s at best)")
    return passed


@contextlib.contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def compare_when_crowded(cases: list[Case], rounds: int) -> bool:
    """By means, since a median would hide the runs that stall."""
    print("\n| One core busy: two threads' time over one's | Ours | ONNX Runtime |")
    passed = True
    for case in cases:
        ratios = []
        for engine in ENGINES:
            runs = [open_session(engine, case.model, threads) for threads in (THREADS, 1)]
            with one_core_busy():
                ratios.append(ratio(*take_turns(runs, case.inputs, rounds, statistics.mean)))
        passed &= ratios[0] <= 1
        print(f"| {case.title} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)
    return passed


def load_in_new_process(engine: str, model: Path, *feeds: Tensors) -> tuple[float, float]:
    """The time to load the model and run each feed, and the peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{index}.npz" for index in range(len(feeds))]
        for file, tensors in zip(files, feeds, strict=True):
            np.savez(file, allow_pickle=False, **tensors)
        script = Path(__file__).with_name("cpu_load.py")
        command = [sys.executable, str(script), engine, str(model), str(THREADS), *files]
        seconds, peak = json.loads(subprocess.check_output(command))
    return seconds, peak


def compare_loading(cases: list[Case]) -> bool:
    print("\n| To the first result | Ours, s | ONNX Runtime | Ours, peak MB | ONNX Runtime |")
    passed = True
    for case in cases:
        table = [
            [load_in_new_process(engine, case.model, case.inputs) for engine in ENGINES]
            for _ in range(5)
        ]
        ours, peer = np.median(table, axis=0)
        passed &= bool((ours <= peer).all())
        print(
            f"| {case.title} | {ours[0]:.2f} | {peer[0]:.2f} "
            f"| {ours[1] / 1e6:.0f} | {peer[1] / 1e6:.0f} |",
            flush=True,
        )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="?", help="without it, only MiniLM is run")
    parser.add_argument("--lengths", type=int, nargs="*", default=MINILM_LENGTHS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", choices=["speed", "crowded", "loading"])
    arguments = parser.parse_args()
    exported = list(exported_cases(arguments.models)) if arguments.models else []
    parts: dict[str, Callable[[], bool]] = {
        "speed": lambda: compare_speed(
            [*map(minilm_case, arguments.lengths), *exported], arguments.rounds
        ),
        "crowded": lambda: compare_when_crowded(
            [minilm_case(16), minilm_case(128), *exported[:1]], arguments.rounds
        ),
        "loading": lambda: compare_loading([minilm_case(128), *exported]),
    }
    results = [part() for name, part in parts.items() if arguments.only in (None, name)]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
