"""Pretrained vision, speech and text models beside ONNX Runtime, on two threads.

Export them with optimum-onnx, each into a folder that is named as in MODELS:

optimum-cli export onnx -m microsoft/resnet-50 build/models/resnet-50
PYTHONPATH=build/release/python build/venv/bin/python bench/cpu_models.py build/models
"""

import argparse
import statistics
from pathlib import Path

import no_telemetry  # noqa: F401

# isort: split
import numpy as np

from common import THREADS, Tensors
from cpu import load_in_new_process, ratio, take_turns
from cpu_load import ENGINES, open_session
from zoo_models import ids, normal


def image(side: int) -> Tensors:
    return {"pixel_values": normal(1, 3, side, side)}


MODELS: dict[str, Tensors] = {
    "resnet-50/model": image(224),
    "detr-resnet-50/model": image(512),
    "dinov2-small/model": image(224),
    "wav2vec2-base-960h/model": {"input_values": normal(1, 48000)},
    "whisper-tiny/encoder_model": {"input_features": normal(1, 80, 3000)},
    "flan-t5-small/encoder_model": {
        "input_ids": ids(1, 30, below=100),
        "attention_mask": ids(1, 30, below=100) * 0 + 1,
    },
}


def compare(title: str, model: Path, inputs: Tensors, rounds: int) -> None:
    runs = [open_session(engine, model, THREADS) for engine in ENGINES]
    found, wanted = (run(inputs)[0] for run in runs)
    ours, peer = take_turns(runs, inputs, rounds)
    loads = [[load_in_new_process(engine, model, inputs) for engine in ENGINES] for _ in range(3)]
    (first, peak), (peer_first, peer_peak) = np.median(loads, axis=0)
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    print(
        f"| {title} | {statistics.median(ours) * 1e3:.1f} | {statistics.median(peer) * 1e3:.1f} "
        f"| {ratio(peer, ours):.2f} | {first:.2f} / {peer_first:.2f} "
        f"| {peak / 1e6:.0f} / {peer_peak / 1e6:.0f} "
        f"| {error:.0e} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print("| Model | Ours, ms | ONNX Runtime | Speed-up | First result, s | Peak, MB | Error |")
    for name, inputs in MODELS.items():
        compare(name, arguments.models / f"{name}.onnx", inputs, arguments.rounds)


if __name__ == "__main__":
    main()
