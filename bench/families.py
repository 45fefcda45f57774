"""A mixture of experts and a recurrent model beside llama.cpp, on two threads.

PYTHONPATH=build/release/python python bench/families.py --llama build/llama/bin

It races them as weight_formats.py does, and needs the same programs. Neither side speculates.
"""

import argparse
import shutil
import statistics
from pathlib import Path

import no_telemetry  # noqa: F401

# isort: split
from llama_library import Reference, race_prompts, race_steps, show_race
from llama_programs import gguf_of
from tilewright._generator import fetch_decoder
from weight_formats import SMALL, Model, load

MIXTURE = "ibm-granite/granite-3.1-1b-a400m-instruct"
FILE_TYPES = {"int8": "Q8_0", "int4": "Q4_K_M"}
QWEN3_5_SHAPE = {
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


def seeded_qwen(programs: Path) -> Path:
    """Qwen3.5-0.8B's shape, with SmolLM2's tokenizer. It is written beside the programs."""
    folder = programs / "seeded-Qwen3.5-0.8B"
    if folder.exists():
        return folder
    import torch
    import transformers

    torch.manual_seed(0)
    partial = folder.with_name("seeded.partial")
    config = transformers.Qwen3_5TextConfig(**QWEN3_5_SHAPE)
    transformers.Qwen3_5ForCausalLM(config).to(torch.bfloat16).save_pretrained(partial)
    for file in fetch_decoder(SMALL).folder.glob("tokenizer*.json"):
        shutil.copy(file, partial)
    return partial.rename(folder)


def show_speed(model: Model, rounds: int, has_targets: bool) -> None:
    print(f"\n| {model.title} | Ours, ms | llama.cpp | Speed-up |")
    step, prompt = (1.5, 2) if has_targets else (None, None)
    for precision, kind in FILE_TYPES.items():
        peers = model.peers(kind)
        contenders = {precision: {"model": model.folder, "precision": precision}}
        for name, options in (contenders | {kind: {"model": model.file(kind)}}).items():
            ours, text = load(**options), model.prose
            show_race(f"{name}, a step at 256", race_steps(ours, peers, text[:256], rounds), step)
            show_race(f"{name}, a prompt of 512", race_prompts(ours, peers, text[:512], 3), prompt)


def show_accuracy(model: Model) -> None:
    print(f"\n| {model.title}: KL from the original | Ours | llama.cpp |")
    exact = Reference(load(model.folder).logits, model.texts())
    for precision, kind in FILE_TYPES.items():
        ours = exact.divergence(load(model.folder, precision=precision).logits)
        theirs = min(exact.divergence(peer.logits) for peer in model.peers(kind))
        print(f"| {precision}, and {kind} | {ours:.2g} | {theirs:.2g} |")


def show_gating(model: Model, rounds: int) -> None:
    print(f"\n| {model.title}: a step at 256 | Gated, ms | With --no-gating | Speed-up |")
    for precision in FILE_TYPES:
        pairs = [
            [
                model.command(model.folder, 256, "--precision", precision, *flags, new_tokens=64)
                for flags in ([], ["--no-gating"])
            ]
            for _ in range(rounds)
        ]
        gated, plain = ([pair[i]["seconds_per_step"] * 1e3 for pair in pairs] for i in (0, 1))
        ratio = statistics.median(b / a for a, b in zip(gated, plain, strict=True))
        print(
            f"| {precision} | {statistics.median(gated):.2f} | {statistics.median(plain):.2f} "
            f"| {ratio:.3f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--rounds", type=int, default=7)
    parts = ["mixture", "accuracy", "gating", "recurrent"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    mixture = Model(MIXTURE, arguments.llama)
    if "mixture" in arguments.only:
        show_speed(mixture, arguments.rounds, has_targets=True)
    if "accuracy" in arguments.only:
        show_accuracy(mixture)
    if "gating" in arguments.only:
        show_gating(mixture, arguments.rounds)
    if "recurrent" in arguments.only:
        recurrent = Model(str(seeded_qwen(arguments.llama)), arguments.llama)
        gguf_of(recurrent.folder, "BF16", arguments.llama, recurrent.name, "--no-mtp")
        show_speed(recurrent, arguments.rounds, has_targets=False)


if __name__ == "__main__":
    main()
