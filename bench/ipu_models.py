"""Whole models on the simulated IPU21, beside the results that were published for hardware.

optimum-cli export onnx -m microsoft/resnet-50 build/models/resnet-50
optimum-cli export onnx -m google/vit-base-patch16-224 build/models/vit-base-batches
build/venv/bin/python bench/ipu_models.py build/models [published] [decoders] [chips]

The published figures are from Graphcore's PopRT documentation, and from ByteMLPerf's reports.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import no_telemetry  # noqa: F401

# isort: split
import onnx
from huggingface_hub import snapshot_download

from common import Refused, Report, tilewright

CLOCK_HZ = 1.5e9
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_GUESSED = 0.1
MOST_STEP_CYCLES = 700_000
MOST_STEP_HOST_BYTES = 4096
MOST_GIGABYTES = 16
SEVERAL_CHIPS = [
    ("builtin:siglip-so400m", 2),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", 2),
    ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 8),
]


class Published(NamedTuple):
    model: str
    precision: str
    batch: int
    seconds: float
    with_host: bool = False
    is_target: bool = False


RESNET, VIT, BERT = "resnet-50", "vit-base-batches", "builtin:bert-base"
PUBLISHED = [
    Published(RESNET, "f16", 1, 1 / 3_653, is_target=True),
    Published(RESNET, "f16", 2, 2 / 5_466, is_target=True),
    Published(RESNET, "f16", 16, 16 / 11_825, is_target=True),
    Published(RESNET, "f16", 90, 90 / 17_105),
    Published(RESNET, "fp8", 1, 1 / 4_126, is_target=True),
    Published(RESNET, "fp8", 32, 32 / 19_667, is_target=True),
    Published(RESNET, "fp8", 90, 90 / 24_962),
    Published(RESNET, "f16", 1, 1 / 3_119, with_host=True),
    Published(RESNET, "f16", 80, 80 / 15_541, with_host=True),
    Published(RESNET, "fp8", 32, 32 / 18_851, with_host=True),
    Published(BERT, "f16", 16, 3.32e-3, with_host=True),
    Published(VIT, "f16", 8, 3.077e-3, with_host=True),
    Published(VIT, "f16", 32, 10.293e-3, with_host=True),
]


def download(name: str) -> str:
    return str(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))


def compiled(*flags: object) -> Report:
    with tempfile.TemporaryDirectory() as scratch:
        return tilewright("compile", *flags, "-o", Path(scratch) / "model.twp")


def at_batch(models: Path, name: str, batch: int) -> list[object]:
    """The model with its dimensions. Exports may leave those of an image open too."""
    if name.startswith("builtin:"):
        return [name, f"--dim=batch={batch}"]
    path = models / name / "model.onnx"
    dims = onnx.load(path, load_external_data=False).graph.input[0].type.tensor_type.shape.dim
    sizes = zip(dims, (batch, 3, 224, 224), strict=True)
    return [path, *(f"--dim={dim.dim_param}={size}" for dim, size in sizes if dim.dim_param)]


def shares(report: Report, is_target: bool = True) -> str:
    missed = " MISSED" if is_target and report["guessed_cycle_share"] >= MOST_GUESSED else ""
    return f"{report['vendor_cycle_share']:.0%} | {report['guessed_cycle_share']:.0%}{missed}"


def compare_published(models: Path) -> None:
    print(
        "| Model | Precision | Batch | Published | Modelled | Ratio | Host's | Of peak | Vendor's "
        "| Guessed | Compile time |\n|---|---|---:|---:|---:|---:|---:|---:|---:|---:|---:|"
    )
    for case in PUBLISHED:
        theirs = round(case.seconds * CLOCK_HZ)
        start = f"| {case.model} | {case.precision} | {case.batch} | {theirs:,} |"
        try:
            ours = compiled(
                *at_batch(models, case.model, case.batch), "--precision", case.precision
            )
        except Refused as error:
            print(start, str(error).split("error: ")[-1].splitlines()[0], flush=True)
            continue
        missed = " MISSED" if case.is_target and ours["cycles"] > theirs else ""
        host = f"{round(ours['host_seconds'] * CLOCK_HZ):,}" if case.with_host else ""
        print(
            f"{start} {ours['cycles']:,} | {ours['cycles'] / theirs:.3f}{missed} | {host} "
            f"| {ours['peak_share']:.0%} | {shares(ours, case.is_target)} "
            f"| {ours['compile_seconds']:.0f} s |",
            flush=True,
        )


def show_decoders() -> None:
    smol = download(SMOLLM2)
    print(
        "| Model | Precision | Cache | Batch | Step | Tokens a second | Host bytes "
        "| Chunk of a prompt | Vendor's | Guessed | Compile time |\n"
        "|---|---|---:|---:|---:|---:|---:|---:|---:|---:|---:|"
    )
    cases = [
        (smol, "f16", 256, 1),
        (smol, "f16", 2048, 1),
        (smol, "f16", 256, 16),
        (smol, "fp8", 256, 1),
        ("builtin:qwen3-0.6b", "fp8", 256, 1),
    ]
    for case in cases:
        model, precision, tokens, batch = case
        ours = compiled(
            model, "--precision", precision, "--cache-tokens", tokens, f"--dim=batch={batch}"
        )
        met = ours["cycles"] <= MOST_STEP_CYCLES and ours["host_bytes"] < MOST_STEP_HOST_BYTES
        missed = " MISSED" if case == cases[0] and not met else ""
        print(
            f"| {SMOLLM2 if model == smol else model} | {precision} | {tokens:,} | {batch} "
            f"| {ours['cycles']:,}{missed} | {ours['items_per_second']:,.0f} "
            f"| {ours['host_bytes']:,} | {ours['chunk_cycles']:,} for {ours['chunk_tokens']} "
            f"| {shares(ours)} | {ours['compile_seconds']:.0f} s |",
            flush=True,
        )


def show_chips() -> None:
    """Each model also runs, and is checked against the reference."""
    print(
        "| Model | Chips | Latency | Its range | Interval | Bounded by | A second | Cosine "
        "| Peak memory |\n|---|---:|---:|---:|---:|---|---:|---:|---:|"
    )
    prompt = ["--tokens", "504,3575,282,4649,314", "--max-new-tokens", 6]
    for name, chips in SEVERAL_CHIPS:
        command: list[object] = ["run", name]
        if not name.startswith("builtin:"):
            command = ["generate", download(name), *prompt]
        ours = tilewright(
            *command, "--target", "ipu21", "--precision", "f16", "--chips", chips, "--check"
        )
        least, most = ours["latency_range"]["cycles"]
        missed = " MISSED" if ours["peak_gigabytes"] > MOST_GIGABYTES else ""
        print(
            f"| {name} | {chips} | {ours['cycles']:,} | {least:,} to {most:,} "
            f"| {ours['interval_cycles']:,} | {ours['bounding_stage']} "
            f"| {ours['items_per_second']:,.0f} | {ours['min_cosine']:.6f} "
            f"| {ours['peak_gigabytes']:.1f} GB{missed} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Modelled cycles of whole models on ipu21.")
    parser.add_argument("models", type=Path, help=f"holds the exports {RESNET} and {VIT}")
    parser.add_argument("parts", nargs="*", default=["published", "decoders", "chips"])
    arguments = parser.parse_args()
    if "published" in arguments.parts:
        compare_published(arguments.models)
    if "decoders" in arguments.parts:
        show_decoders()
    if "chips" in arguments.parts:
        show_chips()


if __name__ == "__main__":
    main()
