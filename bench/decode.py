"""SmolLM2-135M beside llama.cpp, built for this processor, on two threads.

PYTHONPATH=build/release/python build/venv/bin/python bench/decode.py --llama build/llama/bin

llama_programs.py and llama_library.py say what to install.
The contenders take turns, and a ratio is the median of the rounds' ratios. llama.cpp runs with and
without flash attention, and its better time in each round counts.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Literal

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import common
import tilewright
from common import THREADS, verdict
from llama_library import (
    STEPS,
    Peer,
    Reference,
    race_prompts,
    race_steps,
    show_race,
    take_turns,
    timings,
)
from llama_programs import FILE_TYPES, gguf_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Precision = Literal["bf16", "int8", "int4"]
PRECISIONS: list[Precision] = ["bf16", "int8", "int4"]


def compare_speed(
    name: str, ours: tilewright.Generator, peers: list[Peer], text: list[int], rounds: int
) -> None:
    def step(prompts: list[list[int]]) -> Callable[[], float]:
        return lambda: timings(ours, prompts, STEPS + 1).seconds_per_step

    for context, least in ((256, 1.5), (2048, None)):
        table = race_steps(ours, peers, text[:context], rounds)
        show_race(f"{name}, a step at {context}", table, least)
    show_race(f"{name}, prefill of 512", race_prompts(ours, peers, text[:512], rounds), 1)
    eight = [text[256 * i : 256 * (i + 1)] for i in range(8)]
    table = take_turns([step(eight), step(eight[:1])], 3)
    gain = verdict(np.median(8 * table[:, 1] / table[:, 0]), 3)
    print(f"| {name}, eight at 256 | {np.median(table[:, 0]) * 1e3:.2f} | | {gain} of one's |")


def compare_accuracy(folder: Path, files: dict[str, Path], text: list[int]) -> None:
    pieces = [text[512 * i : 512 * (i + 1)] for i in range(8)]
    divergence = Reference(tilewright.Generator(folder, threads=THREADS).logits, pieces).divergence
    print("\n| Mean KL from float32 | Ours | llama.cpp | Ours, MB | llama.cpp |")
    for precision in PRECISIONS:
        ours = divergence(tilewright.Generator(folder, threads=THREADS, precision=precision).logits)
        peers = [Peer(files[precision], flash) for flash in (False, True)]
        peer = min(divergence(each.logits) for each in peers)
        size = run_command(folder, text[:2], "--precision", precision)["weight_bytes"]
        peer_size = peers[0].weight_bytes()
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
    parser.add_argument("--llama", type=Path, required=True, help="the folder of its programs")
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
    files = {
        ours: gguf_of(folder, kind, arguments.llama, MODEL) for ours, kind in FILE_TYPES.items()
    }
    if arguments.only in (None, "accuracy"):
        compare_accuracy(folder, files, text)
    if arguments.only in (None, "speed"):
        print(f"\n| Beside {', '.join(FILE_TYPES.values())} | Ours, ms | llama.cpp | Speed-up |")
        for precision in [None, *PRECISIONS]:
            ours = tilewright.Generator(
                folder, threads=THREADS, precision=precision, speculation=False
            )
            peers = [Peer(files[precision or "bf16"], flash) for flash in (False, True)]
            compare_speed(precision or "default", ours, peers, text, arguments.rounds)


if __name__ == "__main__":
    main()
