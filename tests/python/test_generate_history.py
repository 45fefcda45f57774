"""Whatever a generator has run, it gives what a fresh one gives."""

import itertools

import numpy as np
import onnx
import pytest

import tilewright
from checkpoints import write_folder
from exports import SWITCH, Built, Plain

VOCABULARY = 41  # The least of these models'.
CALLS = 14
# Around the exports' switch, a page's end, and the end of a chunk in integers and in floats.
LENGTHS = [1, 3, SWITCH - 4, SWITCH - 1, SWITCH, SWITCH + 1, 30, 63, 65, 97, 257]
FOLDERS = ["llama", "gemma2"]
EXPORTS = {
    "plain": lambda: Plain(),
    "copied": lambda: Plain(alibi=True),
    "if": lambda: Built(positions=False, switch="if"),
    "where": lambda: Plain(switch="where", merged=True),
}


class Caller:
    """Draws calls on prompts that mostly start alike, or go on from a reply."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.text = self.tokens(max(LENGTHS))

    def tokens(self, count):
        return self.rng.integers(0, VOCABULARY, count).tolist()

    def prompt(self):
        length = int(self.rng.choice(LENGTHS))
        shared = length if self.rng.random() < 0.7 else int(self.rng.integers(length))
        return self.text[:shared] + self.tokens(length - shared)

    def go_on_from(self, text):
        self.text[: len(text)] = text

    def batch(self, used, fresh):
        prompts = [self.prompt() for _ in range(self.rng.integers(1, 4))]
        replies = used.generate(prompts, 6, ignore_eos=True)
        assert replies == [fresh().generate([each], 6, ignore_eos=True)[0] for each in prompts]
        self.go_on_from(prompts[-1] + replies[-1])

    def abandoned_stream(self, used, fresh):
        prompt, count = self.prompt(), int(self.rng.integers(1, 7))
        options = {"ignore_eos": True, "temperature": 0.8, "seed": count}
        reply = list(itertools.islice(used.stream(prompt, 20, **options), count))
        assert [reply] == fresh().generate([prompt], count, **options)
        self.go_on_from(prompt + reply)

    def logits(self, used, fresh):
        text = self.prompt()
        np.testing.assert_array_equal(used.logits(text), fresh().logits(text))

    def refusal(self, used, fresh):
        """One is refused before anything runs, and the other once its reply fills the cache."""
        with pytest.raises(tilewright.Error, match="outside the vocabulary"):
            used.generate([self.prompt(), [-1]])
        with pytest.raises(tilewright.Error, match="cache is full"):
            used.generate([self.prompt(), (self.text * 2)[:298]], 6, ignore_eos=True)


@pytest.mark.parametrize("precision", [None, "f32", "bf16", "int8", "int4"])
@pytest.mark.parametrize("name", [*FOLDERS, *EXPORTS])
def test_a_used_generator_gives_what_a_fresh_one_gives(tmp_path, name, precision):
    if name in FOLDERS:
        path = write_folder(tmp_path, name)
    else:
        onnx.save(EXPORTS[name]().build(), path := tmp_path / "model.onnx")

    def fresh():
        return tilewright.Generator(path, threads=1, precision=precision, cache_tokens=300)

    used, caller = fresh(), Caller(list(f"{name} {precision}".encode()))
    calls = [caller.batch, caller.abandoned_stream, caller.logits, caller.refusal]
    for call in caller.rng.choice(calls, CALLS, p=[0.4, 0.3, 0.2, 0.1]):
        call(used, fresh)
