"""llama.cpp as a peer in this process, and how it is raced.

CMAKE_ARGS=-DGGML_NATIVE=ON build/venv/bin/pip install --no-binary llama-cpp-python llama-cpp-python
"""

import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

import tilewright
from common import THREADS, verdict

STEPS = 24
PAUSE_SECONDS = 0.1

Logits = Callable[[list[int]], NDArray[Any]]


class Peer:
    """llama.cpp, through its C interface, so that no Python is in its time."""

    def __init__(self, path: Path, flash: bool, rounds_cache: bool = False) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        self.model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 2304, THREADS, THREADS
        settings.flash_attn_type = int(flash)
        if rounds_cache:
            settings.type_k = settings.type_v = llama_cpp.GGML_TYPE_Q8_0
        self.context = llama_cpp.llama_init_from_model(self.model, settings)
        self.memory = llama_cpp.llama_get_memory(self.context)
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.model)
        self.batch = llama_cpp.llama_batch_init(2048, 0, 1)
        self.length = 0

    def __del__(self) -> None:
        llama_cpp.llama_batch_free(self.batch)
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)

    def weight_bytes(self) -> int:
        return int(llama_cpp.llama_model_size(self.model))

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        room = len(data) + 2
        tokens = (llama_cpp.llama_token * room)()
        count = llama_cpp.llama_tokenize(self.vocabulary, data, len(data), tokens, room, True, True)
        return list(tokens[:count])

    def feed(self, tokens: list[int], first: int, all_logits: bool = False) -> float:
        llama_cpp.llama_memory_seq_rm(self.memory, 0, first, -1)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, first + i, 1
            batch.seq_id[i][0], batch.logits[i] = 0, all_logits or i == len(tokens) - 1
        start = time.perf_counter()
        if llama_cpp.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama.cpp could not decode")
        self.length = first + len(tokens)
        return time.perf_counter() - start

    def step_seconds(self, text: list[int]) -> float:
        # A recurrent model cannot go back to the end of the text.
        if self.length != len(text) + STEPS or llama_cpp.llama_model_is_hybrid(self.model):
            self.feed(text, 0)
        return statistics.median(self.feed([text[i]], len(text) + i) for i in range(STEPS))

    def logits(self, text: list[int]) -> NDArray[Any]:
        self.feed(text, 0, all_logits=True)
        shape = len(text), llama_cpp.llama_vocab_n_tokens(self.vocabulary)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), shape).copy()


def timings(generator: tilewright.Generator, prompts: list[list[int]], count: int) -> Any:
    generator.generate(prompts, count, ignore_eos=True)
    return generator.last


def take_turns(runs: list[Callable[[], float]], rounds: int) -> NDArray[Any]:
    def rested(run: Callable[[], float]) -> float:
        time.sleep(PAUSE_SECONDS)  # Until the others' threads have stopped spinning.
        return run()

    return np.array([[rested(run) for run in runs] for _ in range(rounds + 1)][1:])


def show_race(title: str, table: NDArray[Any], least: float | None) -> None:
    """The first column is ours, and the best of the others counts in each round."""
    ours, peer = table[:, 0], table[:, 1:].min(axis=1)
    speed_up = verdict(np.median(peer / ours), least)
    print(f"| {title} | {np.median(ours) * 1e3:.2f} | {np.median(peer) * 1e3:.2f} | {speed_up} |")


def race_steps(
    ours: tilewright.Generator, peers: list[Peer], context: list[int], rounds: int
) -> NDArray[Any]:
    runs = [lambda peer=peer: peer.step_seconds(context) for peer in peers]
    return take_turns([lambda: timings(ours, [context], STEPS + 1).seconds_per_step, *runs], rounds)


def race_prompts(
    ours: tilewright.Generator, peers: list[Peer], prompt: list[int], rounds: int
) -> NDArray[Any]:
    unseen = iter(range(prompt[0] + 1, ours.vocabulary))

    def prefill() -> float:
        """With a new first token, none of the text is in the cache."""
        return float(timings(ours, [[next(unseen), *prompt[1:]]], 1).prefill_seconds)

    return take_turns(
        [prefill, *(lambda peer=peer: peer.feed(prompt, 0) for peer in peers)], rounds
    )


class Reference:
    """The next-token distributions of some texts."""

    def __init__(self, logits: Logits, texts: list[list[int]]) -> None:
        self._texts = texts
        self._wanted = [self._logarithms(logits(text)) for text in texts]

    @staticmethod
    def _logarithms(logits: NDArray[Any]) -> NDArray[Any]:
        shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
        result: NDArray[Any] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return result

    def divergences(self, logits: Logits) -> NDArray[Any]:
        """The mean KL of each text."""
        pairs = zip(self._wanted, map(self._logarithms, map(logits, self._texts)), strict=True)
        return np.array([(np.exp(p) * (p - q)).sum(axis=1).mean() for p, q in pairs])

    def divergence(self, logits: Logits) -> float:
        return float(self.divergences(logits).mean())
