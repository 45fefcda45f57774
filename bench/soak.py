"""5,000 mixed requests to tilewright-serve on loopback, with disconnects and bad bodies among them.

PYTHONPATH=build/release/python build/venv/bin/python bench/soak.py

It fails on a fault of the server, on a request that hangs, or if memory goes on growing.
"""

import argparse
import collections
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import psutil

from servers import TILEWRIGHT_SERVE, Server, serve

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
WORDS = " ".join(topics.values()).split()
CLIENTS = 16
PARTS = 10
MOST_GROWTH = 1.05  # Over the second half.


def usual_request(rng: random.Random) -> tuple[str, dict[str, Any]]:
    def text(most: int) -> str:
        start = rng.randrange(len(WORDS) - most)
        return " ".join(WORDS[start : start + rng.randint(1, most)])

    name = text(1)
    schema = {"type": "object", "properties": {name: {"type": "integer"}}, "required": [name]}
    chat = {"model": CHAT, "messages": [{"role": "user", "content": text(20)}]}
    sampling = {
        "max_tokens": rng.randint(1, 12),
        "temperature": rng.random(),
        "stream": rng.random() < 0.5,
    }
    extras: list[dict[str, Any]] = [
        {},
        {"n": 2, "stop": " the", "logprobs": True, "top_logprobs": 3},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"},
    ]
    requests: list[tuple[str, dict[str, Any]]] = [
        *(("chat/completions", chat | sampling | extra) for extra in extras),
        (
            "completions",
            {"model": CHAT, "prompt": text(20), "echo": True, "logprobs": 1} | sampling,
        ),
        ("embeddings", {"model": EMBEDDER, "input": [text(150) for _ in range(rng.randint(1, 4))]}),
        ("rerank", {"model": RERANKER, "query": text(8), "documents": [text(40), text(40)]}),
    ]
    return rng.choice(requests)


def outcome(server: Server, seed: int) -> str:
    rng = random.Random(seed)
    path, body = usual_request(rng)
    trouble = rng.choices(["none", "odd value", "cut body", "disconnect"], [7, 1, 1, 1])[0]
    if trouble == "odd value":
        body[rng.choice(list(body))] = rng.choice([-1, 1e99, "", "a " * 50_000, [[]], {"a": {}}])
    if trouble == "disconnect":
        body["max_tokens"] = 4000
    data = json.dumps(body).encode()
    if trouble == "cut body":
        data = data[: rng.randrange(len(data))]
    with server.request(f"/v1/{path}", data) as connection:
        if trouble == "disconnect":
            time.sleep(rng.random() * 0.3)
            return trouble
        reply = connection.getresponse()  # It raises if the request hangs.
        return "500" if b'"server_error"' in reply.read() else str(reply.status)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--requests", type=int, default=5000)
    each = parser.parse_args().requests // PARTS
    outcomes: collections.Counter[str] = collections.Counter()
    sizes = []
    command = [*TILEWRIGHT_SERVE, CHAT, EMBEDDER, RERANKER, "--precision", "int8"]
    with serve(command) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(0, PARTS * each, each):
            outcomes.update(pool.map(outcome, [server] * each, range(first, first + each)))
            sizes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
            print(f"{first + each} requests, {sizes[-1]:.0f} MB, {dict(outcomes)}", flush=True)
    growth = sizes[-1] / sizes[PARTS // 2 - 1]
    print(f"Memory grew by {growth - 1:.1%} in the second half.")
    print(f"The server ended with status {server.process.returncode}.")
    return int("500" in outcomes or growth > MOST_GROWTH or server.process.returncode != 0)


if __name__ == "__main__":
    sys.exit(main())
