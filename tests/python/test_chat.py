"""Pretrained SmolLM2, against what transformers 5.27 gives in float32, and tilewright-chat."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tilewright
from checkpoints import write_folder
from texts import write_chat_model
from tilewright._commands import harmless

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# fmt: off
GREEDY = [
    ([504, 3575, 282, 4649, 314],
     [7042, 30, 7042, 314, 260, 3995, 2240, 281, 4649, 284, 260, 3575, 282, 260, 3432, 6151]),
    ([1604, 3987, 46477, 24, 94, 727, 472, 1620, 14362, 260, 304, 373, 24681, 46477, 1230, 7996,
      198],
     [3725, 198, 198, 1348, 1517, 2925, 24149, 285, 288, 7529, 260, 304, 373, 24681, 46477, 1230]),
    ([6403], [260, 2914, 553, 5371, 260, 3856, 28, 260, 1578, 523, 3833, 253, 1624, 3714, 30, 2]),
]
# fmt: on


def chat(*arguments, text="", status=0, terminal=None):
    environment = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
    command = [sys.executable, "-m", "tilewright.chat", *map(str, arguments)]
    source = {"input": text} if terminal is None else {"stdin": terminal}
    done = subprocess.run(
        command, **source, capture_output=True, text=True, env=environment, timeout=300
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


@pytest.fixture(scope="module")
def pretrained():
    try:
        return tilewright.Generator(MODEL, threads=2)
    except tilewright.Error as error:
        if "could not be downloaded" in str(error):
            pytest.skip(str(error))
        raise


def test_greedy_tokens_alone_and_in_a_ragged_batch(pretrained):
    prompts, wanted = map(list, zip(*GREEDY, strict=True))
    assert pretrained.generate(prompts, 16) == wanted
    assert [pretrained.generate([prompt], 16)[0] for prompt in prompts] == wanted
    assert pretrained.generate(prompts[2:], 30) == wanted[2:]


def test_a_chat_of_two_turns(pretrained):
    questions = "My name is Ada. Say hello.\n\nWhat is my name?\n"
    assert chat(MODEL, "--max-new-tokens", 20, text=questions).stdout.splitlines() == [
        "Hello, Ada. How can I assist you today?",
        "My name is Ada. I am a helpful AI assistant, designed to provide assistance with various "
        "aspects of",
    ]


@pytest.fixture
def folder(tmp_path):
    """Token i is the word wi, after an escape for the terminal."""
    words = {f"\x1bw{i}": i for i in range(41)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="\x1bw0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return write_folder(tmp_path, eos_token_id=None)


def test_a_template_and_none(folder):
    def reply(prompt):
        (tokens,) = tilewright.Generator(folder).generate([prompt], 5)
        return " ".join(f"w{token}" for token in tokens) + "\n"

    assert chat(folder, "\x1bw7", "--max-new-tokens", 5).stdout == " " + reply([7])
    template = "{{ bos_token }}{% for each in messages %} {{ each.content }}{% endfor %}"
    settings = {"chat_template": template, "bos_token": {"content": "\x1bw1"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    found = chat(folder, "--system", "\x1bw9", "\x1bw7", "--max-new-tokens", 5)
    assert found.stdout == reply([1, 9, 7])


def test_piped_text_goes_before_the_prompt_and_a_cut_is_marked(tmp_path):
    generator = tilewright.Generator(write_chat_model(tmp_path))
    found = chat(tmp_path, "Why?", "--max-new-tokens", 9, text="\ufeffone\r\ntwo\r\n")
    assert found.stdout == harmless(generator.chat("one\ntwo\n\nWhy?", 9).text) + "\n"
    assert found.stderr == "(the reply was cut at 9 tokens; raise --max-new-tokens for more)\n"


def test_a_paste_is_one_turn(tmp_path):
    typing, terminal = pty.openpty()
    os.write(typing, b"one\n\ntwo\nthree\n\x04\x04")
    found = chat(write_chat_model(tmp_path, ["Yes."]), terminal=terminal)
    os.close(typing)
    os.close(terminal)
    assert found.stdout.count("Yes.") == 1


def test_a_full_context_drops_old_turns(tmp_path):
    write_chat_model(tmp_path, ["Yes."], context=200)
    found = chat(tmp_path, text=("a" * 40 + "\n") * 4 + "b" * 300 + "\n", status=1)
    assert found.stdout == "Yes.\n" * 4
    *notes, error = found.stderr.splitlines()
    assert notes == ["(the context is full, so the oldest turn was dropped)"] * 2
    assert "context of 200" in error


def test_errors(folder):
    assert "past the model's context of 400" in chat(folder, "a " * 400, status=1).stderr
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    assert "the chat template failed" in chat(folder, "hello", status=1).stderr
    (folder / "tokenizer.json").unlink()
    assert "has no tokenizer.json" in chat(folder, "hello", status=1).stderr
