"""SmolLM2-135M beside llama.cpp, built for this processor, on two threads.

CMAKE_ARGS=-DGGML_NATIVE=ON build/venv/bin/pip install --no-binary llama-cpp-python \
    llama-cpp-python gguf
PYTHONPATH=build/release/python build/venv/bin/python bench/decode.py

The contenders take turns, and a ratio is the median of the rounds' ratios. llama.cpp runs with and
without flash attention, and its better time in each round counts.
"""

import argparse
import ctypes
import itertools
import json
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Literal

import no_telemetry  # noqa: F401

# isort: split
import llama_cpp
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import common
import tilewright
from common import THREADS, verdict
from gguf_files import FORMATS, write_bfloat16

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 24
PAUSE_SECONDS = 0.1
Precision = Literal["bf16", "int8", "int4"]
PRECISIONS: list[Precision] = ["bf16", "int8", "int4"]


class Peer:
    """llama.cpp, through its C interface, so that no Python is in its time."""

    def __init__(self, path: Path, flash: bool) -> None:
        self.model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 2304, THREADS, THREADS
        settings.flash_attn_type = int(flash)
        self.context = llama_cpp.llama_init_from_model(self.model, settings)
        self.memory = llama_cpp.llama_get_memory(self.context)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(
            llama_cpp.llama_model_get_vocab(self.model)
        )
        self.batch = llama_cpp.llama_batch_init(2048, 0, 1)
        self.length = 0

    def feed(self, tokens: list[int], first: int, all_logits: bool = False) -> float:
        llama_cpp.llama_memory_seq_rm(self.memory, 0, first, -1)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, first + i, 1
            batch.seq_id[i][0], batch.logits[i] = 0, all_logits or i == len(tokens) - 1
        start = time.perf_counter()
        if llama_cpp.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama.cpp could not decode")
        self.length = first + len(tokens)
        return time.perf_counter() - start

    def step_seconds(self, text: list[int]) -> float:
        if self.length != len(text) + STEPS:
            self.feed(text, 0)
        return statistics.median(self.feed([text[i]], len(text) + i) for i in range(STEPS))

    def logits(self, text: list[int]) -> NDArray[Any]:
        self.feed(text, 0, all_logits=True)
        found = llama_cpp.llama_get_logits(self.context)
        return np.ctypeslib.as_array(found, (len(text), self.vocabulary)).copy()


def write_all(folder: Path, to: Path) -> dict[str, Path]:
    """By our precision. llama.cpp quantises them itself, at its defaults."""
    paths = {ours: to / f"{theirs}.gguf" for ours, theirs in FORMATS.items()}
    write_bfloat16(folder, paths["bf16"])
    for precision in ("int8", "int4"):
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[precision]}")
        source, target = bytes(paths["bf16"]), bytes(paths[precision])
        if llama_cpp.llama_model_quantize(source, target, ctypes.byref(settings)) != 0:
            raise RuntimeError(f"llama.cpp could not write {paths[precision]}")
    return paths


def timings(generator: tilewright.Generator, prompts: list[list[int]], count: int) -> Any:
    generator.generate(prompts, count, ignore_eos=True)
    return generator.last


def take_turns(runs: list[Callable[[], float]], rounds: int) -> NDArray[Any]:
    def rested(run: Callable[[], float]) -> float:
        time.sleep(PAUSE_SECONDS)  # Until the others' threads have stopped spinning.
        return run()

    return np.array([[rested(run) for run in runs] for _ in range(rounds + 1)][1:])


def show_race(title: str, table: NDArray[Any], least: float | None) -> None:
    ours, peer = table[:, 0], table[:, 1:].min(axis=1)
    speed_up = verdict(np.median(peer / ours), least)
    print(f"| {title} | {np.median(ours) * 1e3:.2f} | {np.median(peer) * 1e3:.2f} | {speed_up} |")


def compare_speed(
    name: str, ours: tilewright.Generator, peers: list[Peer], text: list[int], rounds: int
) -> None:
    def step(prompts: list[list[int]]) -> Callable[[], float]:
        return lambda: timings(ours, prompts, STEPS + 1).seconds_per_step

    def peer_steps(context: list[int]) -> list[Callable[[], float]]:
        return [lambda peer=peer: peer.step_seconds(context) for peer in peers]  # type: ignore[misc]

    unseen = itertools.count(text[0] + 1)

    def prefill() -> float:
        """With a new first token, none of the text is in the cache."""
        return float(timings(ours, [[next(unseen), *text[1:512]]], 1).prefill_seconds)

    for context, least in ((256, 1.5), (2048, None)):
        table = take_turns([step([text[:context]]), *peer_steps(text[:context])], rounds)
        show_race(f"{name}, a step at {context}", table, least)
    peer_prefills = [lambda peer=peer: peer.feed(text[:512], 0) for peer in peers]
    show_race(f"{name}, prefill of 512", take_turns([prefill, *peer_prefills], rounds), 1)
    eight = [text[256 * i : 256 * (i + 1)] for i in range(8)]
    table = take_turns([step(eight), step(eight[:1])], 3)
    gain = verdict(np.median(8 * table[:, 1] / table[:, 0]), 3)
    print(f"| {name}, eight at 256 | {np.median(table[:, 0]) * 1e3:.2f} | | {gain} of one's |")


def log_probabilities(logits: NDArray[Any]) -> NDArray[Any]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    result: NDArray[Any] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def compare_accuracy(folder: Path, files: dict[str, Path], text: list[int]) -> None:
    pieces = [text[512 * i : 512 * (i + 1)] for i in range(8)]
    exact = tilewright.Generator(folder, threads=THREADS)
    wanted = [log_probabilities(exact.logits(piece)) for piece in pieces]

    def divergence(logits: Callable[[list[int]], NDArray[Any]]) -> float:
        pairs = zip(wanted, map(log_probabilities, map(logits, pieces)), strict=True)
        return float(np.mean([(np.exp(p) * (p - q)).sum(axis=1) for p, q in pairs]))

    print("\n| Mean KL from float32 | Ours | llama.cpp | Ours, MB | llama.cpp |")
    for precision in PRECISIONS:
        ours = divergence(tilewright.Generator(folder, threads=THREADS, precision=precision).logits)
        peers = [Peer(files[precision], flash) for flash in (False, True)]
        peer = min(divergence(each.logits) for each in peers)
        size = run_command(folder, text[:2], "--precision", precision)["weight_bytes"]
        peer_size = llama_cpp.llama_model_size(peers[0].model)
        met = (ours <= peer or precision == "bf16") and size <= 1.1 * peer_size
        print(
            f"| {precision} | {ours:.2g}{'' if met else ' MISSED'} | {peer:.2g} "
            f"| {size / 1e6:.1f} | {peer_size / 1e6:.1f} |"
        )


def run_command(folder: Path, text: list[int], *flags: str) -> common.Report:
    tokens = ["--tokens", json.dumps(text), "--max-new-tokens", 2 * STEPS, "--ignore-eos"]
    tokens.append("--no-speculation")
    return common.tilewright("generate", folder, *tokens, *flags)


def show_memory(folder: Path, text: list[int]) -> None:
    print("\n| The command | Share of bandwidth | GB/s | Peak, MB | Over weights and cache |")
    for precision in [None, *PRECISIONS]:
        for context in (256, 2048):
            flags = ["--precision", precision] if precision else []
            found = run_command(folder, text[:context], *flags)
            peak = found["peak_gigabytes"] * 1e9
            excess = peak / (found["weight_bytes"] + found["cache_bytes"])
            print(
                f"| {precision or 'default'}, {context} | {found['bandwidth_share']:.0%} "
                f"| {found['bytes_per_second'] / 1e9:.0f} | {peak / 1e6:.0f} "
                f"| {excess:.2f}{'' if excess <= 1.15 else ' MISSED 1.15'} |"
            )


def show_dispatch(folder: Path, text: list[int], rounds: int) -> None:
    """A dedicated dispatcher takes one of the two cores, so those runs have one worker."""
    settings = [[], ["--no-gating"]]
    settings += [
        ["--threads", "1", "--fill", policy, *gating]
        for policy in ("split", "dispatcher", "worker")
        for gating in ([], ["--no-gating"])
    ]
    print("\n| A step at 256, ms | " + " | ".join(PRECISIONS) + " |")
    table = [
        [
            [
                run_command(folder, text[:256], "--precision", p, *flags)["seconds_per_step"]
                for flags in settings
            ]
            for p in PRECISIONS
        ]
        for _ in range(rounds)
    ]
    for flags, row in zip(settings, np.median(table, axis=0).T, strict=True):
        print(
            f"| {' '.join(flags) or 'default'} | "
            + " | ".join(f"{x * 1e3:.2f}" for x in row)
            + " |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["speed", "accuracy", "memory", "dispatch"])
    arguments = parser.parse_args()
    folder = Path(snapshot_download(MODEL))
    prose = " ".join(" ".join(topics[name] for name in ("objects", "naming", "types")).split())
    text = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(prose).ids
    if arguments.only in (None, "memory"):  # First, since a child's peak starts from ours.
        show_memory(folder, text)
    if arguments.only in (None, "dispatch"):
        show_dispatch(folder, text, arguments.rounds)
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    llama_cpp.llama_backend_init()
    with tempfile.TemporaryDirectory() as scratch:
        files = write_all(folder, Path(scratch))
        if arguments.only in (None, "accuracy"):
            compare_accuracy(folder, files, text)
        if arguments.only in (None, "speed"):
            print(
                "\n| Beside " + ", ".join(FORMATS.values()) + " | Ours, ms | llama.cpp | Speed-up |"
            )
            for precision in [None, *PRECISIONS]:
                ours = tilewright.Generator(
                    folder, threads=THREADS, precision=precision, speculation=False
                )
                peers = [Peer(files[precision or "bf16"], flash) for flash in (False, True)]
                compare_speed(precision or "default", ours, peers, text, arguments.rounds)


if __name__ == "__main__":
    main()
