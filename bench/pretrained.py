"""Pretrained models on the simulated IPU21, beside ONNX Runtime in the same run.

python examples/export_vit.py build/models/vit-base
python examples/export_text.py build/models/bert-base --model google-bert/bert-base-uncased
python examples/export_text.py build/models/gpt2 --model openai-community/gpt2 --logits
build/venv/bin/python bench/pretrained.py build/models

FP8 is calibrated on other inputs than it is judged on.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from common import MINILM, Tensors, minilm, run_onnx_runtime, tilewright

MIN_COSINE = {"f16": 0.999, "fp8": 0.99}
VIT_LIMITS = {"compile_seconds": 60.0, "time_ratio": 20.0, "peak_gigabytes": 4.0}
JUDGED_TEXTS = [
    "Each tile computes, waits at a barrier, and then trades data with the others. " * 12,
    "Where did the time go?",
]
CALIBRATION_TEXTS = [
    [
        "The ferry leaves at six, unless the wind turns; bring a coat and something to read. " * 9,
        "No.",
    ],
    [
        "In 1987, 14 of the 52 samples (27%) held more iron than expected. " * 5,
        "Is it raining in Oslo?",
    ],
]


def minilm_inputs(texts: list[str]) -> Tensors:
    """Texts are cut or padded to 128 tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding(length=128)
    encoded = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([text.ids for text in encoded]),
        "attention_mask": np.array([text.attention_mask for text in encoded]),
        "token_type_ids": np.array([text.type_ids for text in encoded]),
    }


def cloudy_image(seed: int) -> Tensors:
    """Noise in [-1, 1] whose spectrum falls off as a photograph's does."""
    noise = np.random.default_rng(seed).standard_normal((1, 3, 224, 224))
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(224), np.fft.fftfreq(224))) + 1 / 224
    image = np.fft.ifft2(np.fft.fft2(noise) / frequency).real
    return {"pixel_values": np.clip(image / image.std() / 2, -1, 1).astype(np.float32)}


def save(folder: Path, tensors: Tensors) -> Path:
    folder.mkdir(parents=True)
    for name, value in tensors.items():
        np.save(folder / f"{name}.npy", value)
    return folder


def load(folder: Path) -> Tensors:
    return {path.stem: np.load(path) for path in folder.iterdir()}


def cosine(found: NDArray[Any], wanted: NDArray[Any]) -> float:
    a, b = found.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def measure(
    title: str,
    model: Path,
    inputs: Tensors,
    samples: Sequence[Tensors] = (),
    limits: dict[str, float] | None = None,
) -> bool:
    """Prints one model's figures, in FP8 if it has samples, and returns whether they pass."""
    precision = "fp8" if samples else "f16"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags: list[object] = ["--inputs", save(folder / "in", inputs), "--outputs", folder / "out"]
        for i, sample in enumerate(samples):
            save(folder / "samples" / str(i), sample)
        flags += ["--calibrate", folder / "samples"] if samples else []
        report = tilewright("run", model, "--precision", precision, "--runs", 3, *flags)
        found = load(folder / "out")
    wanted, peer_seconds = run_onnx_runtime(model, inputs)
    worst = float(np.min([cosine(found[name], value) for name, value in wanted.items()]))
    report["time_ratio"] = report["run_seconds"] / peer_seconds
    missed = [key for key, limit in (limits or {}).items() if report[key] > limit]
    missed += [] if worst >= MIN_COSINE[precision] else ["cosine"]
    in_f16 = ", ".join(report.get("f16_operators", ["all"])) or "none"
    print(
        f"{title}, {precision}\n"
        f"  cosine against ONNX Runtime  {worst:.6f}\n"
        f"  kept in f16                  {in_f16}\n"
        f"  modelled cycles              {report['cycles']:,}"
        f" (estimated {report['estimated_cycles']:,};"
        f" {report['assumed_cycle_share']:.0%} assumed)\n"
        f"  fullest tile                 {report['max_tile_bytes']:,} bytes\n"
        f"  compile                      {report['compile_seconds']:.1f} s\n"
        f"  one simulated inference      {report['run_seconds']:.2f} s,"
        f" {report['time_ratio']:.1f} times ONNX Runtime's {peer_seconds:.3f} s\n"
        f"  peak memory                  {report['peak_gigabytes']:.2f} GB\n"
        f"  targets missed               {', '.join(missed) or 'none'}",
        flush=True,
    )
    return not missed


def main() -> None:
    parser = argparse.ArgumentParser(description="Pretrained models beside ONNX Runtime.")
    parser.add_argument("models", type=Path, help="holds the exports vit-base, bert-base and gpt2")
    models = parser.parse_args().models

    def exported(name: str) -> tuple[str, Path, Tensors]:
        return name, models / name / "model.onnx", load(models / name / "inputs")

    texts = "MiniLM-L6, 2 x 128 tokens", minilm(), minilm_inputs(JUDGED_TEXTS)
    met = [
        measure(*texts, [minilm_inputs(sample) for sample in CALIBRATION_TEXTS]),
        measure(*exported("vit-base"), [cloudy_image(seed) for seed in range(3)]),
        measure(*exported("gpt2")),
        measure(*exported("bert-base")),
        measure(*texts),
        measure(*exported("vit-base"), limits=VIT_LIMITS),
    ]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
