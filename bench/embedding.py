r"""Embedding 1,000 passages of mixed length on two threads, beside sentence-transformers.

PYTHONPATH=build/release/python build/venv/bin/python bench/embedding.py \
    --torch PYTHON --onnx PYTHON --openvino PYTHON

Each PYTHON has sentence-transformers, the last two with their extras `onnx` and `openvino`, which
cannot share one environment. Contenders take turns, and each time includes tokenising.
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np

from common import THREADS, verdict
from tilewright import Embedder

PASSAGES = 1000
PAUSE_SECONDS = 0.3  # Until the last contender's threads have stopped spinning.

Contender = Callable[[], tuple[float, Any]]


def passages(seed: int) -> list[str]:
    """From Python's manual. Half have under 45 words, and a few have 300."""
    rng, words = random.Random(seed), " ".join(topics.values()).split()
    lengths = [min(max(round(rng.lognormvariate(3.8, 0.9)), 2), 300) for _ in range(PASSAGES)]
    starts = [rng.randrange(len(words) - length) for length in lengths]
    return [" ".join(words[at : at + n]) for at, n in zip(starts, lengths, strict=True)]


def ours(model: str, precision: Any, texts: list[str]) -> Contender:
    embedder = Embedder(model, threads=THREADS, precision=precision)

    def run() -> tuple[float, Any]:
        start = time.perf_counter()
        vectors = embedder.embed(texts, progress=False)
        return time.perf_counter() - start, vectors

    return run


def peer(
    stack: contextlib.ExitStack, python: str, backend: str, model: str, texts: list[str]
) -> Contender:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    np.savez(folder / "texts.npz", timed=texts, others=passages(seed=0)[:200])
    script = Path(__file__).with_name("embedding_peer.py")
    command = [python, str(script), backend, model, str(folder), str(THREADS)]
    pipe = subprocess.PIPE
    process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
    assert process.stdin and process.stdout
    orders, answers = process.stdin, (line[2:] for line in process.stdout if line.startswith("> "))
    print(f"{backend} is fastest in batches of {next(answers).strip()}", flush=True)

    def run() -> tuple[float, Any]:
        print(file=orders, flush=True)
        return float(next(answers)), np.load(folder / "vectors.npy")

    return run


def compare(model: str, arguments: argparse.Namespace) -> None:
    texts = passages(seed=1)
    print(f"\n{model}")
    with contextlib.ExitStack() as stack:
        contenders = {each: ours(model, each, texts) for each in ("f32", "bf16", "int8")}
        for backend in ("torch", "onnx", "openvino"):
            if python := getattr(arguments, backend):
                contenders[backend] = peer(stack, python, backend, model, texts)
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        vectors = {}
        for _ in range(arguments.rounds):
            for name, run in contenders.items():
                time.sleep(PAUSE_SECONDS)
                took, found = run()
                seconds[name].append(took)
                vectors[name] = found / np.linalg.norm(found, axis=1, keepdims=True)
    median = {name: statistics.median(each) for name, each in seconds.items()}
    wanted = vectors.get("torch", vectors["f32"]).astype(np.float64)
    print("| | Passages a second | First round | Mean cosine | Least cosine |")
    for name in contenders:
        cosines = (vectors[name] * wanted).sum(axis=1)
        print(
            f"| {name} | {PASSAGES / median[name]:.0f} | {PASSAGES / seconds[name][0]:.0f} "
            f"| {cosines.mean():.6f} | {cosines.min():.6f} |"
        )
    if "torch" in median:
        print(f"f32, over PyTorch: {verdict(median['torch'] / median['f32'], 2)}")
    if rivals := [median[name] for name in ("onnx", "openvino") if name in median]:
        print(f"int8, over the faster int8 backend: {verdict(min(rivals) / median['int8'], 1.5)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=["sentence-transformers/all-MiniLM-L6-v2"])
    parser.add_argument("--rounds", type=int, default=5)
    for backend in ("torch", "onnx", "openvino"):
        parser.add_argument(f"--{backend}", metavar="PYTHON")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "texts were cut")  # As the peers cut them.
    for model in arguments.models:
        compare(model, arguments)


if __name__ == "__main__":
    main()
