"""The cuda target on seeded models, and where PyTorch and transformers are present, beside them.

scripts/gpu-check runs this. Every run of ours has --check. It downloads nothing, and without
PyTorch needs only Python.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CONTEXT = 256
STEPS = 70  # The context is CONTEXT in the median step.
RUNS = 1000
# Microseconds. The best published hand-written kernel takes 973 and 760.
LLAMA_TARGETS = {"H100": 920, "H200": 700}


@dataclass(frozen=True)
class Command:
    binary: Path

    def __call__(self, *arguments: object) -> dict[str, Any]:
        words = [str(self.binary), *map(str, arguments), "--target", "cuda", "--check", "--json"]
        done = subprocess.run(words, stdout=subprocess.PIPE, text=True)
        if done.returncode != 0:
            sys.exit(f"failed: tilewright {' '.join(map(str, arguments))[:200]}")
        report: dict[str, Any] = json.loads(done.stdout)
        return report

    def step(self, model: str, context: int, batch: int, precision: str) -> dict[str, Any]:
        prompts = [
            ",".join(str((7919 * i + first) % 40_000) for i in range(context - STEPS // 2))
            for first in range(batch)
        ]
        flags = [word for prompt in prompts for word in ("--tokens", prompt)]
        flags += ["--max-new-tokens", str(STEPS), "--ignore-eos", "--precision", precision]
        return self("generate", f"builtin:{model}", *flags)


def show(name: str, seconds: float, peer: float | None, target: float | None) -> None:
    line = f"  {name:44} {seconds * 1e6:8.0f} us"
    if peer is not None:
        line += f"; PyTorch {peer * 1e6:6.0f} us, {peer / seconds:.2f} times ours"
        if target is not None:
            line += f"; target {target:g}: {'met' if peer / seconds >= target else 'missed'}"
    print(line, flush=True)


def time_encoders(ours: Command, peers: Any, folder: Path) -> None:
    print("Encoders at batch 1, from inputs on the host to outputs on the host")
    for model, tokens, target in (
        ("minilm-l6", 16, 2.5),
        ("minilm-l6", 128, 2),
        ("bert-base", 128, 1.5),
    ):
        report = ours("run", f"builtin:{model}", "--dim", f"sequence={tokens}", "--runs", RUNS)
        peer = peers.text_encoder_seconds(model, tokens) if peers else None
        show(f"{model}, {tokens} tokens", report["run_seconds"], peer, target)
    if peers:
        report = ours("run", *peers.export_vit(folder / "vit"), "--runs", RUNS)
        show("ViT-base", report["run_seconds"], peers.vit_seconds(), 1)
    else:
        show(
            "vit-small", ours("run", "builtin:vit-small", "--runs", RUNS)["run_seconds"], None, None
        )


def time_decoders(ours: Command, peers: Any) -> None:
    print("A decoding step")
    for model, target in (("smollm2-135m", 2), ("qwen3-0.6b", None), ("llama-3.2-1b", None)):
        report = ours.step(model, CONTEXT, 1, "f16")
        peer = peers.step_seconds(model, CONTEXT) if peers else None
        show(f"{model}, {CONTEXT} tokens", report["seconds_per_step"], peer, target)
    for card, most in LLAMA_TARGETS.items():
        if card in report["device"]:
            verdict = "met" if report["seconds_per_step"] * 1e6 <= most else "missed"
            print(f"    target on an {card}: {most} us: {verdict}")
    print(f"    {report['bandwidth_share']:.0%} of copy bandwidth on {report['device']}")
    for model, context, batch, precision in (
        ("llama-3.2-1b", CONTEXT, 8, "f16"),
        ("llama-3.2-1b", CONTEXT, 1, "int4"),
        ("qwen3-0.6b", 8192, 1, "f16"),
    ):
        report = ours.step(model, context, batch, precision)
        name = f"{model}, {context} tokens, batch {batch}, {precision}"
        show(name, report["seconds_per_step"], None, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tilewright command")
    parser.add_argument("--only", choices=["transformers", "encoders", "decoders"])
    arguments = parser.parse_args()
    ours = Command(arguments.binary)
    peers = None
    if all(importlib.util.find_spec(name) for name in ("torch", "transformers", "onnx")):
        peers = importlib.import_module("gpu_peers")
    else:
        print("skipped: the comparisons, which need torch, transformers and onnx")
    with tempfile.TemporaryDirectory() as name:
        if peers and arguments.only in (None, "transformers"):
            peers.compare_with_transformers(ours, Path(name))
        if arguments.only in (None, "encoders"):
            time_encoders(ours, peers, Path(name))
        if arguments.only in (None, "decoders"):
            time_decoders(ours, peers)


if __name__ == "__main__":
    main()
