"""Speculation and many requests at once, with SmolLM2-1.7B on two threads.

PYTHONPATH=build/release/python build/venv/bin/python bench/serving.py [--llama build/llama/bin]

llama_programs.py says how to build llama.cpp.

Each generator sees each prompt once, since it would draft from its own earlier reply. Speeds are
tokens a second after the first token, and include the draft model's pass over the prompt.
"""

import argparse
import contextlib
import itertools
import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
from chat_prompts import EDITS, VARIED
from common import THREADS, verdict
from llama_programs import FILE_TYPES, gguf_of, llama_command
from servers import Server, serve
from tilewright import Generator, Usage
from tilewright._generator import fetch_decoder
from tilewright.text import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURN_SECONDS = 0.15
PAUSE_SECONDS = 0.005  # Until the last contender's threads have stopped spinning.
# llama.cpp's draft model and flags: the best two of ten settings, on other prompts.
PEER_SPECULATION = [
    ("Q4_0", "--spec-type draft-simple --spec-draft-n-max 7 --spec-draft-p-min 0.5"),
    ("Q8_0", "--spec-type draft-simple --spec-draft-n-max 15 --spec-draft-p-min 0.7"),
]


def encode(texts: Iterable[str]) -> list[list[int]]:
    tokenizer = Tokenizer(fetch_decoder(MODEL).folder)
    return [tokenizer.encode_chat([{"role": "user", "content": text}]) for text in texts]


def load(precision: Any, **options: Any) -> Generator:
    return Generator(MODEL, threads=THREADS, precision=precision, cache_tokens=2048, **options)


@dataclass
class Reply:
    tokens: list[int] = field(default_factory=list)
    usage: Usage | None = None

    def speed(self) -> float:
        assert self.usage
        return (len(self.tokens) - 1) / self.usage.decoding_seconds


def side_by_side(
    generators: list[Generator], prompt: list[int], count: int, **options: Any
) -> list[Reply]:
    """The one that is behind takes a short turn, so that all meet the same noise."""
    replies = {generator: Reply() for generator in generators}
    for generator in generators:
        generator.add(prompt, count, **options)
    while busy := [each for each in generators if each.unfinished]:
        generator = min(busy, key=lambda each: len(replies[each].tokens))
        time.sleep(PAUSE_SECONDS)
        end = time.perf_counter() + TURN_SECONDS
        while generator.unfinished and time.perf_counter() < end:
            for update in generator.step():
                replies[generator].tokens += update.tokens
                replies[generator].usage = update.usage
    if any(reply.tokens != replies[generators[0]].tokens for reply in replies.values()):
        raise RuntimeError("speculation changed the tokens")
    return list(replies.values())


def start_peers(stack: contextlib.ExitStack, precision: str, programs: Path) -> list[Server]:
    """At its defaults, and then with each way to speculate."""

    def file_of(model: str, kind: str) -> Path:
        return gguf_of(fetch_decoder(model).folder, kind, programs, model)

    settings = [
        ["--spec-draft-model", str(file_of(DRAFT, draft)), *flags.split()]
        for draft, flags in PEER_SPECULATION
    ]
    model = file_of(MODEL, FILE_TYPES[precision])
    alone = ["--ctx-size", "1024", "--parallel", "1", "--cache-ram", "0"]
    commands = [llama_command(programs, model, alone + flags) for flags in [[], *settings]]
    return [stack.enter_context(serve(command)) for command in commands]


def speed_of_peer(server: Server, prompt: list[int], count: int) -> float:
    """Of a greedy reply, by the server's own clock, without the prompt's time."""
    body = {"prompt": prompt, "n_predict": count, "temperature": 0, "top_k": 1}
    return float(server.call("/completion", body)["timings"]["predicted_per_second"])


def compare_speculation(precision: str, arguments: argparse.Namespace, **sampling: Any) -> None:
    ours = [load(precision, speculation=False), load(precision), load(precision, draft=DRAFT)]
    prompts = VARIED | EDITS
    speeds: dict[str, list[float]] = {}
    has_targets = precision != "int4" and not sampling
    print(f"\n| {precision} {sampling or ''} | Plain | Text | Draft | Accepted | llama.cpp |")
    with contextlib.ExitStack() as stack:
        has_peers = arguments.llama and has_targets
        peers = start_peers(stack, precision, arguments.llama) if has_peers else []
        for name, prompt in zip(prompts, encode(prompts.values()), strict=True):
            replies = side_by_side(ours, prompt, arguments.tokens, **sampling)
            own = speeds[name] = [reply.speed() for reply in replies]
            if name in VARIED:
                own += [speed_of_peer(peer, prompt, arguments.tokens) for peer in peers]
            usage = replies[2].usage
            assert usage
            print(
                f"| {name} | {own[0]:.1f} | {own[1]:.1f} | {own[2]:.1f} "
                f"| {usage.accepted_tokens} of {usage.drafted_tokens} "
                f"| {' / '.join(f'{each:.1f}' for each in own[3:])} |",
                flush=True,
            )

    def gain(names: Iterable[str], column: int, over: int) -> float:
        return statistics.geometric_mean(
            speeds[each][column] / speeds[each][over] for each in names
        )

    def show(title: str, found: float, least: float | None) -> None:
        print(f"{title}: {verdict(found, least if has_targets else None)}")

    show("With the draft, over plain", gain(VARIED, 2, 0), 2)
    show("From the text, over plain", gain(VARIED, 1, 0), None)
    show("From the text, over plain, in edits", gain(EDITS, 1, 0), 2)
    show("From the text, over plain, at worst", min(gain([name], 1, 0) for name in speeds), 0.97)
    if peers:
        show("With the draft, over llama.cpp's defaults", gain(VARIED, 2, 3), 2.5)
        best = min(gain(VARIED, 2, 4 + i) for i in range(len(PEER_SPECULATION)))
        show("With the draft, over llama.cpp's best speculation", best, 1.3)


def compare_streams(count: int) -> None:
    """Without speculation, so that the gain is that of sharing steps."""
    generator = load("int8", speculation=False)
    prompts = encode(list(VARIED.values())[:8])
    unseen = itertools.count(1000)

    def seconds_of(call: Any, prompts: list[list[int]]) -> float:
        start, first = time.perf_counter(), next(unseen)  # A new first token empties the cache.
        call([[first, *prompt] for prompt in prompts])
        return time.perf_counter() - start

    def batch(prompts: list[list[int]]) -> None:
        generator.generate(prompts, count, ignore_eos=True)

    def streams(prompts: list[list[int]]) -> None:
        list(
            zip(*(generator.stream(each, count, ignore_eos=True) for each in prompts), strict=True)
        )

    rounds = [
        (seconds_of(batch, prompts), seconds_of(streams, prompts), seconds_of(streams, prompts[:1]))
        for _ in range(5)
    ]
    slowdown = statistics.median(eight / together for together, eight, _ in rounds)
    gain = statistics.median(8 * one / eight for _, eight, one in rounds)
    print(
        f"\nEight streams' time over one call's: {slowdown:.2f}{' MISSED 1.1' * (slowdown > 1.1)}"
    )
    print(f"Eight streams' tokens a second over one's, prompts included: {verdict(gain, 5)}")

    prefix = encode([topics["types"]])[0][:1000]
    generator.generate([prefix + prompt for prompt in prompts], 1)
    assert generator.last
    computed = 8 - sum(min(each.reused_tokens, 1000) for each in generator.last.usage) / 1000
    print(f"Times that eight requests computed their prefix of 1,000 tokens: {computed:.2f}")


def show_rows() -> None:
    """Each row is a sequence of its own, with a few tokens of context."""
    counts = [1, 2, 4, 8, 12, 16]
    print("\n| A pass, ms | " + " | ".join(map(str, counts)) + " |")
    for precision in ("bf16", "int8", "int4"):
        generator = load(precision, speculation=False)
        times: dict[int, list[float]] = {count: [] for count in counts}
        for count in counts * 7:
            generator.generate([[100 + i] for i in range(count)], 4, ignore_eos=True)
            assert generator.last and generator.last.seconds_per_pass
            times[count].append(1e3 * generator.last.seconds_per_pass)
        cells = [f"{statistics.median(each):.0f}" for each in times.values()]
        print(f"| {precision} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["bf16", "int8", "int4", "sampled", "streams", "rows"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tokens", type=int, default=96, help="the most in a reply")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs")
    arguments = parser.parse_args()
    for part in arguments.only:
        if part == "streams":
            compare_streams(arguments.tokens)
        elif part == "rows":
            show_rows()
        elif part == "sampled":
            compare_speculation("int8", arguments, temperature=0.7, seed=1)
        else:
            compare_speculation(part, arguments)


if __name__ == "__main__":
    main()
