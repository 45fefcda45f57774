"""Many requests at once: sharing steps, prefixes and memory."""

import collections
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright
from checkpoints import write_folder
from exports import Built, Plain, greedy

RNG = np.random.default_rng(3)
PROMPTS = [RNG.integers(0, 41, length).tolist() for length in (300, 1, 63, 7, 130, 64, 20, 99)]


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model", max_position_embeddings=4000)


def alone(path, prompt, count, **options):
    generator = tilewright.Generator(path, speculation=False)
    return generator.generate([prompt], count, ignore_eos=True, **options)[0]


def run_to_end(generator):
    tokens, last = collections.defaultdict(list), {}
    while generator.unfinished:
        for update in generator.step():
            tokens[update.request] += update.tokens
            last[update.request] = update
    return tokens, last


def test_requests_join_leave_and_fail_by_themselves(folder):
    generator = tilewright.Generator(folder)
    options = [{"temperature": 1, "seed": 4}, {"frequency_penalty": 1}]
    first, cancelled = (
        generator.add(PROMPTS[i], 50, ignore_eos=True, **options[0]) for i in (0, 1)
    )
    early = {update.request: update.tokens for update in generator.step()}
    generator.cancel(cancelled)
    later = generator.add(PROMPTS[2], 9, ignore_eos=True, **options[1])
    failing = generator.add(PROMPTS[3], 9, allowed_tokens=lambda reply: [1 // (2 - len(reply))])
    assert generator.generate([PROMPTS[4]], 5, ignore_eos=True) == [alone(folder, PROMPTS[4], 5)]
    tokens, last = run_to_end(generator)
    assert early.get(first, []) + tokens[first] == alone(folder, PROMPTS[0], 50, **options[0])
    assert tokens[later] == alone(folder, PROMPTS[2], 9, **options[1])
    assert (last[later].finish, last[later].error, cancelled in last) == ("length", None, False)
    assert (tokens[failing], last[failing].finish) == ([0, 1], "error")
    assert isinstance(last[failing].error, ZeroDivisionError)
    generator.cancel(later)
    assert generator.step() == []


def test_ctrl_c_in_a_mask_stops_the_step_and_not_the_request(folder):
    generator, calls = tilewright.Generator(folder), itertools.count()

    def mask(_):
        if next(calls) == 0:
            raise KeyboardInterrupt

    request = generator.add(PROMPTS[3], 9, ignore_eos=True, allowed_tokens=mask)
    with pytest.raises(KeyboardInterrupt):
        generator.step()
    assert run_to_end(generator)[0][request] == alone(folder, PROMPTS[3], 9)


def test_streams_that_are_read_in_turn_share_their_steps(folder):
    generator, rows = tilewright.Generator(folder, speculation=False), []
    streams = [
        generator.stream(prompt, 30, ignore_eos=True, allowed_tokens=lambda _, i=i: rows.append(i))
        for i, prompt in enumerate(PROMPTS)
    ]
    replies = np.transpose(list(zip(*streams, strict=True))).tolist()
    assert replies == [alone(folder, prompt, 30) for prompt in PROMPTS]
    assert rows[80:160] == (rows[80:88] * 10) and len(set(rows[80:88])) == 8
    assert generator.last.usage[0].recomputed_tokens == 0


def test_a_stream_that_nobody_reads_pauses_and_one_that_is_dropped_ends(folder):
    generator, made = tilewright.Generator(folder, speculation=False), []
    stream = generator.stream([1], 500, ignore_eos=True, allowed_tokens=made.append)
    reply = [next(stream)]
    generator.generate([[2]], 200, ignore_eos=True)
    assert len(made) == 1 + 64
    assert reply + list(itertools.islice(stream, 99)) == alone(folder, [1], 100)
    del stream
    generator.generate([[2]], 20, ignore_eos=True)
    assert len(made) == 100


def test_a_stream_fails_only_at_the_end_of_the_context(tmp_path):
    stream = tilewright.Generator(write_folder(tmp_path)).stream([1] * 395, 9, ignore_eos=True)
    assert len(list(itertools.islice(stream, 5))) == 5
    with pytest.raises(tilewright.Error, match="past the model's context of 400"):
        next(stream)


def test_threads_share_one_generator(folder):
    generator = tilewright.Generator(folder, cache_tokens=512)

    def call(i):
        if i % 2:
            return list(generator.stream(PROMPTS[i % 8], 40, ignore_eos=True))
        options = {"ignore_eos": True, "allowed_tokens": lambda _: None}
        return generator.generate([PROMPTS[i % 8]], 40, **options)[0]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(32))) == [alone(folder, each, 40) for each in PROMPTS] * 4


@pytest.mark.parametrize("case", ["llama", "gemma2", "mistral"])
@pytest.mark.parametrize("length", [1, 70, 1000])
def test_a_common_prefix_is_computed_once_in_a_batch(tmp_path, case, length):
    folder = write_folder(tmp_path, case, max_position_embeddings=4000)
    prefix = np.random.default_rng(0).integers(0, 41, length).tolist()
    prompts = [[*prefix, i, *PROMPTS[3]] for i in range(8)]
    generator = tilewright.Generator(folder)
    assert generator.generate(prompts, 4, ignore_eos=True) == [alone(folder, p, 4) for p in prompts]
    assert [usage.reused_tokens for usage in generator.last.usage] == [0] + [length] * 7


def test_several_chats_each_find_their_last_turn(folder):
    generator, chats = tilewright.Generator(folder), [[i, *each] for i, each in enumerate(PROMPTS)]
    for turn in range(3):
        for chat in chats:
            (reply,) = generator.generate([chat], 5, ignore_eos=True)
            assert generator.last.reused_tokens == (len(chat) - 3 if turn else 0)
            chat += [*reply, 3, 4]


def test_requests_that_outgrow_the_cache_together_are_computed_again(folder):
    generator, prompts = tilewright.Generator(folder, cache_tokens=256), [[1], [2], [3]]
    assert generator.generate(prompts, 250, ignore_eos=True) == [
        alone(folder, p, 250) for p in prompts
    ]
    oldest, _, youngest = generator.last.usage
    assert oldest.recomputed_tokens == oldest.waiting_seconds == 0
    assert youngest.recomputed_tokens > 0 < youngest.waiting_seconds


def test_a_window_lets_a_text_be_longer_than_the_cache(tmp_path):
    folder = write_folder(tmp_path / "model", "mistral", max_position_embeddings=4000)
    found = tilewright.Generator(folder, cache_tokens=128).generate(
        [PROMPTS[0]], 500, ignore_eos=True
    )
    assert found == [alone(folder, PROMPTS[0], 500)]
    for form in (Built(positions=False, window=9), Plain(window=7)):
        onnx.save(model := form.build(), tmp_path / "model.onnx")
        generator = tilewright.Generator(tmp_path / "model.onnx", cache_tokens=128)
        assert generator.generate([PROMPTS[0]], 9) == [greedy(model, PROMPTS[0], 9)[0]]


def test_a_copied_cache_serves_the_next_turn_and_several_streams(tmp_path):
    onnx.save(model := Plain(alibi=True).build(), tmp_path / "model.onnx")
    generator, prompts = tilewright.Generator(tmp_path / "model.onnx"), [PROMPTS[3], PROMPTS[6]]
    replies = np.transpose(
        list(zip(*(generator.stream(p, 5) for p in prompts), strict=True))
    ).tolist()
    assert replies == [greedy(model, prompt, 5)[0] for prompt in prompts]
    turn = prompts[1] + replies[1] + [3]
    assert generator.generate([turn], 5) == [greedy(model, turn, 5)[0]]
    assert generator.last.reused_tokens == 24


def test_a_batch_keeps_to_the_memory_that_is_left():
    """At once, the batch's cache would take 100 MB, and the programs for its lengths 50 more."""
    script = """
import resource, sys, psutil, tilewright
generator = tilewright.Generator("builtin:smollm2-135m", threads=2, precision="int4")
limit = psutil.Process().memory_info().rss + (int(sys.argv[1]) << 20)
resource.setrlimit(resource.RLIMIT_RSS, (limit, -1))
assert len(generator.generate([[i] * (1 + i % 70) for i in range(70)], 2)) == 70
assert psutil.Process().memory_info().rss <= limit
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
    for megabytes in ("50", "150"):
        subprocess.run([sys.executable, "-c", script, megabytes], env=environment, check=True)
