"""Eight users chat with SmolLM2-1.7B in 8 bits, on two threads, beside llama-server.

PYTHONPATH=build/release/python build/venv/bin/python bench/chat_users.py --llama build/llama/bin

llama_programs.py says how to build llama.cpp. The users share a system prompt, start together,
and ask again as soon as they have a reply. Each round starts new servers, with nothing cached.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import no_telemetry  # noqa: F401

# isort: split
from chat_prompts import VARIED
from common import verdict
from llama_programs import gguf_of, llama_command
from servers import TILEWRIGHT_SERVE, Server, serve
from tilewright._generator import fetch_decoder
from tilewright.text import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
USERS = 8
SYSTEM = (
    "You are a patient tutor. If you are asked about Python, go by these notes.\n\n"
    + " ".join(topics["naming"].split()[:200])
)
FOLLOW_UPS = [
    "Can you say more about that?",
    "Why?",
    "Give me another example.",
    "Now make it shorter.",
    "What else should I know?",
]
SLOTS = f"--parallel {USERS} --ctx-size {USERS * 1024}"
# The first two did best among the four mixes of those flags.
PEER_FLAGS = [
    f"{SLOTS} --kv-unified --flash-attn on",
    f"{SLOTS} --no-kv-unified --flash-attn off",
    f"{SLOTS} --kv-unified --flash-attn on --spec-type ngram-mod",
]


@dataclass
class Turn:
    text: str = ""
    first_token_seconds: float = 0
    tokens: int = 0


def ask(server: Server, messages: list[dict[str, str]], limit: int) -> Turn:
    body = {"model": MODEL, "messages": messages, "max_tokens": limit, "temperature": 0}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    turn, start = Turn(), time.perf_counter()
    with server.request("/v1/chat/completions", body) as connection:
        for line in connection.getresponse():
            chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            turn.text += "".join(
                each["delta"].get("content") or "" for each in chunk.get("choices", [])
            )
            if turn.text and not turn.first_token_seconds:
                turn.first_token_seconds = time.perf_counter() - start
            if usage := chunk.get("usage"):
                turn.tokens = usage["completion_tokens"]
    if not turn.tokens:
        raise RuntimeError("a request failed")
    return turn


def measure(command: list[str], arguments: argparse.Namespace) -> list[float]:
    """Tokens a second, and the mean seconds to a first token: in all, first and later turns."""

    def converse(user: int) -> list[Turn]:
        messages, turns = [{"role": "system", "content": SYSTEM}], []
        later = [FOLLOW_UPS[(user + i) % len(FOLLOW_UPS)] for i in range(arguments.turns - 1)]
        for question in [list(VARIED.values())[user], *later]:
            messages.append({"role": "user", "content": question})
            turns.append(ask(server, messages, arguments.tokens))
            messages.append({"role": "assistant", "content": turns[-1].text})
        return turns

    with serve(command) as server, ThreadPoolExecutor(USERS) as pool:
        ask(
            server, [{"role": "user", "content": "Hello."}], 4
        )  # So that the weights are in memory.
        start = time.perf_counter()
        chats = list(pool.map(converse, range(USERS)))
        seconds = time.perf_counter() - start
    waits = [
        statistics.mean(turn.first_token_seconds for chat in chats for turn in chat[part])
        for part in (slice(None), slice(1), slice(1, None))
    ]
    return [sum(turn.tokens for chat in chats for turn in chat) / seconds, *waits]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--peer-flags", nargs="+", default=PEER_FLAGS, help="each is one setting")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=64, help="the most in a reply")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    commands = {"tilewright-serve": [*TILEWRIGHT_SERVE, MODEL, "--precision", "int8"]}
    with tempfile.NamedTemporaryFile("w", suffix=".jinja") as file:
        folder = fetch_decoder(MODEL).folder
        template = Tokenizer(folder).template()
        assert template
        print(template.source, end="", file=file, flush=True)
        for flags in arguments.peer_flags if arguments.llama else []:
            model = gguf_of(folder, "Q8_0", arguments.llama, MODEL)
            commands[flags] = llama_command(
                arguments.llama, model, [*flags.split(), "--chat-template-file", file.name]
            )
        print("| | Tokens a second | First token, s | In first turns | In later turns |")
        rounds: dict[str, list[list[float]]] = {name: [] for name in commands}
        for name in [*commands] * arguments.rounds:
            rounds[name].append(measure(commands[name], arguments))
            print(
                f"| {name} | {' | '.join(f'{each:.2f}' for each in rounds[name][-1])} |", flush=True
            )
    ours, *peers = (
        [statistics.median(each) for each in zip(*found, strict=True)] for found in rounds.values()
    )
    if peers:
        speed, wait = max(each[0] for each in peers), min(each[1] for each in peers)
        print(f"Tokens a second, over the peer's best: {verdict(ours[0] / speed, 2)}")
        print(f"Its best time to a first token, over ours: {verdict(wait / ours[1], 2)}")


if __name__ == "__main__":
    main()
