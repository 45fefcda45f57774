"""bf16, int8, quantised files and ragged batches, each beside its best peer, on two threads.

Export the models as docs/figures.md says, install openvino, and then:

PYTHONPATH=build/release/python build/venv/bin/python bench/cpu_precisions.py build/models

An error is relative, over the real tokens, against ONNX Runtime in float32.
"""

import argparse
import functools
import logging
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

from common import MINILM, THREADS, Tensors, minilm
from cpu import best_rate, exported_cases, minilm_case, ratio, take_turns
from cpu_load import Run, in_openvino, open_session

PROSE = " ".join(" ".join(topics[name] for name in ("objects", "naming", "types")).split())


peak_of = functools.cache(best_rate)


@dataclass(frozen=True)
class Race:
    title: str
    ours: Run
    peer: Run
    least: float | None = None

    @property
    def peak(self) -> float:
        return peak_of("bf16" if self.title == "bf16" else "int8")


def ours(model: Path, **options: Any) -> Run:
    return open_session("tilewright", model, THREADS, **options)


def encoded(texts: list[str], most: int) -> Tensors:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(most)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(texts)
    ids, mask = np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def run_races(
    title: str, races: list[Race], exact: Run, inputs: Tensors, flops: float, rounds: int
) -> None:
    wanted = exact(inputs)[0]
    mask = inputs.get("attention_mask", np.ones(0))
    real = mask == 1 if mask.shape == wanted.shape[:2] else ...

    def error(run: Run) -> float:
        return float(np.linalg.norm((run(inputs)[0] - wanted)[real]) / np.linalg.norm(wanted[real]))

    for race in races:
        our_times, peer_times = take_turns([race.ours, race.peer], inputs, rounds)
        speed_up, seconds = ratio(peer_times, our_times), statistics.median(our_times)
        missed = f" MISSED {race.least}" if speed_up < (race.least or 0) else ""
        print(
            f"| {title} | {race.title} | {seconds * 1e3:.2f} "
            f"| {statistics.median(peer_times) * 1e3:.2f} | {speed_up:.2f}{missed} "
            f"| {error(race.ours):.4f} | {error(race.peer):.4f} "
            f"| {flops / seconds / race.peak:.0%} |",
            flush=True,
        )


def races_for(model: Path, quantised: Path, has_targets: bool) -> Iterator[Race]:
    peer = open_session("onnxruntime", quantised, THREADS)
    least = 1.25 if has_targets else None
    yield Race("int8", ours(model, precision="int8"), peer, least)
    yield Race("bf16", ours(model, precision="bf16"), in_openvino(model, THREADS, "bf16"), least)
    yield Race("the int8 file", ours(quantised), peer, least and 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="?", help="without it, only MiniLM is run")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print({name: f"{peak_of(name) / 1e9:.0f} GFLOP/s at best" for name in ("bf16", "int8")})
    print("| Model, tokens | Ours | ms | Peer | Speed-up | Error | Peer's | Share of peak |")
    quantised = Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    exact = open_session("onnxruntime", minilm(), THREADS)
    races = list(races_for(minilm(), quantised, True))
    for tokens in (13, 100, 400):
        flops = minilm_case(tokens).flops
        run_races(
            f"MiniLM, {tokens}", races, exact, encoded([PROSE], tokens), flops, arguments.rounds
        )
    batch = encoded([text for text in PROSE.split(". ") if len(text) > 20][:32], 128)
    lengths = batch["attention_mask"].sum(axis=1)
    ragged = Race(
        "int8, no padding", ours(minilm(), precision="int8", skip_padding=True), races[0].peer, 2
    )
    title = f"MiniLM, 32 of {lengths.min()} to {lengths.max()}, {lengths.sum()} in all"
    flops = sum(minilm_case(length).flops for length in lengths)
    run_races(title, [ragged], exact, batch, flops, arguments.rounds)
    if not arguments.models:
        return

    logging.disable(logging.WARNING)
    cases = [
        (c.title, c.model, c.inputs, c.flops) for c in list(exported_cases(arguments.models))[:2]
    ]
    reranker = arguments.models / "reranker"
    inputs = {path.stem: np.load(path) for path in (reranker / "inputs").glob("*.npy")}
    cases.append(("ms-marco reranker", reranker / "model.onnx", inputs, minilm_case(128).flops))
    for title, model, inputs, flops in cases:
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            loaded = onnx.load(model)
            loaded.graph.ClearField("value_info")  # The quantiser trips over the exporter's.
            quantize_dynamic(loaded, file.name, ["MatMul"], per_channel=True, reduce_range=True)
            races = list(races_for(model, Path(file.name), False))
        run_races(
            title,
            races,
            open_session("onnxruntime", model, THREADS),
            inputs,
            flops,
            arguments.rounds,
        )


if __name__ == "__main__":
    main()
