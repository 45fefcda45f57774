"""Our int4 and GGUF files beside llama.cpp, on SmolLM2-1.7B and 360M, on two threads.

PYTHONPATH=build/release/python python bench/weight_formats.py --llama build/llama/bin

llama_programs.py and llama_library.py say what to install. The contenders take turns, and a ratio
is the median of the rounds' ratios. llama.cpp runs with and without flash attention, and its better
figure counts. Neither side speculates. The quantiser was tuned on none of these texts.
"""

import argparse
import inspect
import json
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import common
import tilewright
from chat_prompts import VARIED
from common import THREADS
from llama_library import Peer, Reference, race_prompts, race_steps, show_race, take_turns
from llama_programs import gguf_of
from tilewright._generator import fetch_decoder
from tilewright.text import Tokenizer

LARGE, SMALL = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
FILE_TYPES = ("Q4_K_M", "Q8_0", "IQ4_XS")
PROSE = " ".join(" ".join(topics[name] for name in ("objects", "naming", "types")).split())
CODE = inspect.getsource(textwrap)
PROMPTS = list(VARIED.values())


def load(model: Path, **options: Any) -> tilewright.Generator:
    return tilewright.Generator(model, threads=THREADS, speculation=False, **options)


def questions(tokenizer: Tokenizer) -> list[str]:
    """In the model's chat template, if it has one."""
    if tokenizer.template() is None:
        return PROMPTS
    return [
        tokenizer.render_chat([{"role": "user", "content": x}], None, None, {}) for x in PROMPTS
    ]


def at_most(found: float, most: float) -> str:
    return f"{found:.2f}" + ("" if found <= most else f" MISSED {most}")


@dataclass
class Model:
    name: str
    programs: Path

    def __post_init__(self) -> None:
        self.folder = fetch_decoder(self.name).folder
        self.title = Path(self.name).name.removesuffix("-Instruct")
        self.tokenizer = Tokenizer(self.folder)
        self.prose = self.tokenizer.encode(PROSE)

    def file(self, kind: str) -> Path:
        return gguf_of(self.folder, kind, self.programs, self.name)

    def peers(self, kind: str) -> list[Peer]:
        return [Peer(self.file(kind), flash) for flash in (False, True)]

    def command(self, model: Path, tokens: int, *flags: str, new_tokens: int = 8) -> common.Report:
        given = ["--tokens", json.dumps(self.prose[:tokens]), "--max-new-tokens", new_tokens]
        return common.tilewright(
            "generate", model, *given, "--ignore-eos", "--no-speculation", *flags
        )

    def texts(self) -> list[list[int]]:
        """Two pieces each of prose and code, and the model's own answers to questions."""
        code = self.tokenizer.encode(CODE)
        asked = list(map(self.tokenizer.encode, questions(self.tokenizer)[:4]))
        answers = load(self.folder).generate(asked, 128)
        chats = [a + b for a, b in zip(asked, answers, strict=True)]
        return [each[i : i + 512] for each in (self.prose, code) for i in (0, 1024)] + chats


def show_memory(model: Model) -> None:
    print("\n| Peak memory | Context | MB | Over weights and cache |")
    cases: dict[str, list[Any]] = {"int4": [model.folder, "--precision", "int4"]}
    for name, (path, *flags) in (cases | {k: [model.file(k)] for k in FILE_TYPES}).items():
        for tokens in (256, 2048):
            found = model.command(path, tokens, *flags)
            peak = found["peak_gigabytes"] * 1e9
            ratio = at_most(peak / (found["weight_bytes"] + found["cache_bytes"]), 1.15)
            print(f"| {model.title}, {name} | {tokens} | {peak / 1e6:.0f} | {ratio} |")


def show_int4_accuracy(model: Model) -> None:
    exact = Reference(load(model.folder).logits, model.texts())
    peers = model.peers("Q4_K_M")
    theirs = min((exact.divergences(peer.logits) for peer in peers), key=sum)
    ours = exact.divergences(load(model.folder, precision="int4").logits)
    size = model.command(model.folder, 2, "--precision", "int4")["weight_bytes"]
    their_size = peers[0].weight_bytes()
    print(f"\n| {model.title} | int4 | Q4_K_M | Ratio |")
    ratio = at_most(ours.mean() / theirs.mean(), 0.8)
    print(f"| KL from the original | {ours.mean():.4f} | {theirs.mean():.4f} | {ratio} |")
    print("| The same, for each text | | |", *(f"{x:.2f}" for x in ours / theirs), "|")
    print(f"| MB | {size / 1e6:.0f} | {their_size / 1e6:.0f} | {at_most(size / their_size, 1)} |")
    for bits in (16, 8):
        alone = exact.divergence(load(model.folder, cache_bits=bits).logits)
        print(f"| KL of a cache of {bits} bits alone | {alone:.2g} | | |")
    whole = exact.divergence(load(model.folder, precision="int8").logits)
    peer = exact.divergence(Peer(model.file("Q8_0"), False).logits)
    print(f"| KL of int8, and of Q8_0 | {whole:.2g} | {peer:.2g} | {whole / peer:.2f} |")


def show_file_accuracy(model: Model) -> None:
    print(f"\n| {model.title}: KL from float32 arithmetic | Ours | llama.cpp | Ratio | Tokens |")
    texts = [model.prose[:512], model.tokenizer.encode(CODE)[:512]]
    for kind in FILE_TYPES:
        exact = Reference(load(model.file(kind), precision="f32").logits, texts)
        ours, peers = load(model.file(kind)), model.peers(kind)
        found = exact.divergence(ours.logits)
        theirs = min(exact.divergence(peer.logits) for peer in peers)
        prompts = [PROSE, CODE, *questions(ours.tokenizer)]
        is_same = all(ours.tokenizer.encode(each) == peers[0].encode(each) for each in prompts)
        print(
            f"| {kind} | {found:.2g} | {theirs:.2g} | {at_most(found / theirs, 1)} "
            f"| {'the same' if is_same else 'DIFFERENT'} |"
        )


def show_speed(model: Model, rounds: int) -> None:
    print(f"\n| {model.title} | Ours, ms | llama.cpp | Speed-up |")
    text = model.prose
    for kind in FILE_TYPES:
        ours, peers = load(model.file(kind)), model.peers(kind)
        show_race(f"{kind}, a step at 256", race_steps(ours, peers, text[:256], rounds), 1.25)
        show_race(f"{kind}, a prompt of 512", race_prompts(ours, peers, text[:512], 3), 2)
    ours, peers = load(model.folder, precision="int4"), model.peers("Q4_K_M")
    show_race("int4, a prompt of 512", race_prompts(ours, peers, text[:512], 3), 2.5)
    for tokens in (256, 2048):
        show_race(f"int4, a step at {tokens}", race_steps(ours, peers, text[:tokens], rounds), 1.5)
    ours = load(model.folder, precision="int4", cache_bits=8)
    peers.append(Peer(model.file("Q4_K_M"), True, rounds_cache=True))
    show_race("The same, with 8-bit caches", race_steps(ours, peers, text[:2048], rounds), None)


def show_loading(model: Model, rounds: int) -> None:
    def timed(work: Callable[[], object]) -> Callable[[], float]:
        def run() -> float:
            start = time.perf_counter()
            _ = work()  # Kept, since freeing it is no part of the time.
            return time.perf_counter() - start

        return run

    def ours(path: Path, **options: Any) -> object:
        generator = tilewright.Generator(path, threads=THREADS, **options)
        return generator, generator.generate([model.prose[:16]], 1)

    def theirs(kind: str) -> object:
        peer = Peer(model.file(kind), True)
        return peer, peer.feed(model.prose[:16], 0)

    print(f"\n| {model.title}: from a later load to a token | Ours, ms | llama.cpp | Speed-up |")
    runs = [lambda: ours(model.folder, precision="int4"), lambda: theirs("Q4_K_M")]
    show_race("int4", take_turns(list(map(timed, runs)), rounds), 1)
    for kind in FILE_TYPES:
        runs = [partial(ours, model.file(kind)), partial(theirs, kind)]
        show_race(kind, take_turns(list(map(timed, runs)), rounds), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--rounds", type=int, default=7)
    parts = ["memory", "int4", "files", "speed", "loading"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--models", nargs="+", default=[LARGE, SMALL], help="timed on the first")
    arguments = parser.parse_args()
    models = [Model(name, arguments.llama) for name in arguments.models]
    # Memory comes first, since a child's peak starts from ours.
    for part, show in {"memory": show_memory, "int4": show_int4_accuracy}.items():
        for model in models if part in arguments.only else []:
            show(model)
    if "files" in arguments.only:
        show_file_accuracy(models[0])
    if "speed" in arguments.only:
        show_speed(models[0], arguments.rounds)
    if "loading" in arguments.only:
        show_loading(models[0], arguments.rounds)


if __name__ == "__main__":
    main()
