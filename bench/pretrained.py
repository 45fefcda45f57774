"""Pretrained models in float16 on the simulated IPU21, beside ONNX Runtime in the same run.

python examples/export_vit.py build/vit-base
build/venv/bin/python bench/pretrained.py build/vit-base
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

Tensors = dict[str, NDArray[Any]]

TILEWRIGHT = Path(__file__).resolve().parents[1] / "build/release/tilewright"
MINILM = "Xenova/all-MiniLM-L6-v2"
THREADS = 2
MIN_COSINE = 0.999
VIT_LIMITS = {"compile_seconds": 60.0, "time_ratio": 20.0, "peak_gigabytes": 4.0}


def minilm_inputs() -> Tensors:
    """A batch of two, 128 tokens long: one text is cut to that length and one is padded to it."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding(length=128)
    long = "Each tile computes, waits at a barrier, and then trades data with the others. " * 12
    encoded = tokenizer.encode_batch([long, "Where did the time go?"])
    return {
        "input_ids": np.array([text.ids for text in encoded]),
        "attention_mask": np.array([text.attention_mask for text in encoded]),
        "token_type_ids": np.array([text.type_ids for text in encoded]),
    }


def run_onnx_runtime(model: Path, inputs: Tensors) -> tuple[Tensors, float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options)
    results = session.run(None, inputs)
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, results, strict=True)), statistics.median(seconds)


def run_tilewright(model: Path, inputs: Tensors) -> tuple[Tensors, dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, value in inputs.items():
            np.save(folder / f"{name}.npy", value)
        command = [
            str(TILEWRIGHT),
            "run",
            str(model),
            "--precision",
            "f16",
            "--runs",
            "5",
            "--json",
        ]
        command += ["--threads", str(THREADS), "--inputs", scratch, "--outputs", f"{scratch}/out"]
        with (folder / "report.json").open("w") as file:
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=file).pid, 0)
        if status != 0:
            raise SystemExit(f"tilewright failed on {model}")
        report = json.loads((folder / "report.json").read_text())
        report["peak_gigabytes"] = usage.ru_maxrss * 1024 / 1e9
        return {path.stem: np.load(path) for path in (folder / "out").iterdir()}, report


def cosine(found: NDArray[Any], wanted: NDArray[Any]) -> float:
    a, b = found.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def measure(title: str, model: Path, inputs: Tensors, limits: dict[str, float]) -> bool:
    """Prints one model's figures, and returns whether they meet the targets."""
    found, report = run_tilewright(model, inputs)
    wanted, peer_seconds = run_onnx_runtime(model, inputs)
    worst = float(np.min([cosine(found[name], value) for name, value in wanted.items()]))
    report["time_ratio"] = report["run_seconds"] / peer_seconds
    missed = [key for key, limit in limits.items() if report[key] > limit]
    missed += [] if worst >= MIN_COSINE else ["cosine"]
    print(
        f"{title}\n"
        f"  cosine against ONNX Runtime  {worst:.6f}\n"
        f"  modelled cycles              {report['cycles']:,}"
        f" (estimated {report['estimated_cycles']:,};"
        f" {report['assumed_cycle_share']:.0%} assumed)\n"
        f"  fullest tile                 {report['max_tile_bytes']:,} bytes\n"
        f"  compile                      {report['compile_seconds']:.1f} s\n"
        f"  one simulated inference      {report['run_seconds']:.2f} s,"
        f" {report['time_ratio']:.1f} times ONNX Runtime's {peer_seconds:.3f} s\n"
        f"  peak memory                  {report['peak_gigabytes']:.2f} GB\n"
        f"  targets missed               {', '.join(missed) or 'none'}"
    )
    return not missed


def main() -> None:
    parser = argparse.ArgumentParser(description="Pretrained models beside ONNX Runtime.")
    parser.add_argument("vit", type=Path, help="the folder that examples/export_vit.py wrote")
    folder = parser.parse_args().vit
    pixels = {"pixel_values": np.load(folder / "inputs/pixel_values.npy")}
    minilm = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    met = [
        measure("MiniLM-L6, 2 x 128 tokens", minilm, minilm_inputs(), {}),
        measure("ViT-base, one image", folder / "model.onnx", pixels, VIT_LIMITS),
    ]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
