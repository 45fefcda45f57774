"""The cuda target on seeded models, and where PyTorch and transformers are present, beside them.

scripts/gpu-check runs this. A configuration is timed only with --check, unless it repeats one that
was. It downloads nothing, and without
PyTorch needs only Python.
"""

import argparse
import gzip
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

CONTEXT = 256
STEPS = 70  # The context is CONTEXT in the median step.
RUNS = 1000
SUITES = ("transformers", "encoders", "decoders", "variants")
# Speed-ups over PyTorch.
ENCODER_TARGETS = (("minilm-l6", 16, 2.5), ("minilm-l6", 128, 2), ("bert-base", 128, 1.5))
DECODER_TARGETS = {"smollm2-135m": 2, "qwen3-0.6b": None, "llama-3.2-1b": None}
# Microseconds. The best published hand-written kernel takes 973 and 760.
LLAMA_TARGETS = {"H100": 920, "H200": 700}

Trial = Callable[[], object]


@dataclass(frozen=True)
class Command:
    binary: Path
    checks: bool = True
    stages_ahead: bool = True

    def __call__(self, *arguments: object) -> dict[str, Any]:
        words = [str(self.binary), *map(str, arguments), "--target", "cuda", "--json"]
        done = subprocess.run(
            [*words, "--check"] if self.checks else words,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TILEWRIGHT_STAGES_AHEAD": str(int(self.stages_ahead))},
        )
        if done.returncode != 0:
            raise RuntimeError(
                f"exit status {done.returncode} of tilewright {' '.join(words[1:3])}"
            )
        report: dict[str, Any] = json.loads(done.stdout)
        return report

    def unchecked(self) -> "Command":
        return replace(self, checks=False)

    def encode(self, model: str, tokens: int, *flags: object, runs: int = RUNS) -> dict[str, Any]:
        return self(
            "run", f"builtin:{model}", "--dim", f"sequence={tokens}", "--runs", runs, *flags
        )

    def step(self, model: str, context: int, *flags: object, batch: int = 1) -> dict[str, Any]:
        prompts = [
            ",".join(str((7919 * i + first) % 40_000) for i in range(context - STEPS // 2))
            for first in range(batch)
        ]
        words = [word for prompt in prompts for word in ("--tokens", prompt)]
        words += ["--max-new-tokens", str(STEPS), "--ignore-eos"]
        return self("generate", f"builtin:{model}", *words, *flags)


def show(name: str, seconds: float, remark: str = "") -> None:
    print(f"  {name:48} {seconds * 1e6:8.0f} us{remark}", flush=True)


def beside(peer: float, seconds: float, target: float | None) -> str:
    text = f"PyTorch {peer * 1e6:.0f} us, {peer / seconds:.2f} times ours"
    if target is None:
        return text
    return f"{text}; target {target:g}: {'met' if peer / seconds >= target else 'missed'}"


def show_step(model: str, report: dict[str, Any]) -> None:
    seconds = report["seconds_per_step"]
    remark = f"; {report['bandwidth_share']:.0%} of copy bandwidth on {report['device']}"
    for card, most in LLAMA_TARGETS.items():
        if model == "llama-3.2-1b" and card in report["device"]:
            remark += f"; target {most} us: {'met' if seconds * 1e6 <= most else 'missed'}"
    show(f"{model}, {CONTEXT} tokens", seconds, remark)


def time_and_trace(ours: Command, model: str, folder: Path) -> None:
    """The trace has a run of its own, since its timers slow a task."""
    folder.mkdir(parents=True, exist_ok=True)
    trace = folder / f"{model}.trace.json"
    if model in DECODER_TARGETS:
        show_step(model, ours.step(model, CONTEXT))
        ours.unchecked().step(model, CONTEXT, "--trace", trace)
    else:
        for tokens in (16, 128):
            report = ours.encode(model, tokens)
            show(f"{model}, {tokens} tokens", report["run_seconds"], f" on {report['device']}")
        ours.unchecked().encode(model, 128, "--trace", trace, runs=3)
    # It is a tenth of the size, and both Perfetto and the command read it so.
    packed = trace.with_suffix(".json.gz")
    packed.write_bytes(gzip.compress(trace.read_bytes(), compresslevel=6))
    trace.unlink()
    subprocess.run([ours.binary, "swimlane", packed], check=True)


def encoder_trials(ours: Command, peers: Any, folder: Path) -> Iterator[Trial]:
    """At batch 1, from inputs on the host to outputs on the host."""

    def text(model: str, tokens: int, target: float) -> None:
        seconds = ours.encode(model, tokens)["run_seconds"]
        show(f"{model}, {tokens} tokens", seconds)
        if peers:
            print("   ", beside(peers.text_encoder_seconds(model, tokens), seconds, target))

    def image() -> None:
        model = peers.export_vit(folder / "vit") if peers else ["builtin:vit-small"]
        seconds = ours("run", *model, "--runs", RUNS)["run_seconds"]
        show("ViT-base" if peers else "vit-small", seconds)
        if peers:
            print("   ", beside(peers.vit_seconds(), seconds, 1))

    yield from (partial(text, *case) for case in ENCODER_TARGETS)
    yield image


def decoder_trials(ours: Command, peers: Any) -> Iterator[Trial]:
    def step(model: str, target: float | None) -> None:
        report = ours.step(model, CONTEXT)
        show_step(model, report)
        if peers:
            print(
                "   ",
                beside(peers.step_seconds(model, CONTEXT), report["seconds_per_step"], target),
            )

    yield from (partial(step, *case) for case in DECODER_TARGETS.items())


def variant_trials(ours: Command) -> Iterator[Trial]:
    def staging(model: str) -> None:
        staged, unstaged = (
            replace(ours, checks=False, stages_ahead=ahead).step(model, CONTEXT)["seconds_per_step"]
            for ahead in (True, False)
        )
        remark = f"; {unstaged / staged:.2f} times the {staged * 1e6:.0f} us with it"
        show(f"{model}, with no staging behind the gate", unstaged, remark)

    def step(model: str, context: int, batch: int, precision: str) -> None:
        report = ours.step(model, context, "--precision", precision, batch=batch)
        show(f"{model}, {context} tokens, batch {batch}, {precision}", report["seconds_per_step"])

    yield from (partial(staging, model) for model in ("smollm2-135m", "llama-3.2-1b"))
    yield partial(step, "llama-3.2-1b", CONTEXT, 8, "f16")
    yield partial(step, "llama-3.2-1b", CONTEXT, 1, "int4")
    yield partial(step, "qwen3-0.6b", 8192, 1, "f16")


def trials_of(suites: Sequence[str], ours: Command, folder: Path) -> Iterator[Trial]:
    peers = None
    if set(suites) != {"variants"}:
        if all(importlib.util.find_spec(name) for name in ("torch", "transformers", "onnx")):
            peers = importlib.import_module("gpu_peers")
        else:
            print("skipped: the comparisons, which need torch, transformers and onnx")
    if peers and "transformers" in suites:
        yield partial(peers.compare_with_transformers, ours, folder)
    if "encoders" in suites:
        yield from encoder_trials(ours, peers, folder)
    if "decoders" in suites:
        yield from decoder_trials(ours, peers)
    if "variants" in suites:
        yield from variant_trials(ours)


def count_failures(trials: Iterable[Trial]) -> int:
    """Time on a GPU is scarce, so whatever one trial does, the others still run."""
    failures = 0
    for trial in trials:
        try:
            trial()
        except Exception as error:
            print(f"failed: {type(error).__name__}: {error}", flush=True)
            failures += 1
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tilewright command")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", choices=SUITES)
    choice.add_argument(
        "--trace", metavar="MODEL", help="time and trace one built-in model, with no peer"
    )
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for that trace")
    arguments = parser.parse_args()
    ours = Command(arguments.binary.resolve())
    with tempfile.TemporaryDirectory() as name:
        failures = count_failures(
            [partial(time_and_trace, ours, arguments.trace, arguments.out)]
            if arguments.trace
            else trials_of([arguments.only] if arguments.only else SUITES, ours, Path(name))
        )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
