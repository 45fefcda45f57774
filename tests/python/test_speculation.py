"""Drafts change how many steps a reply takes, and never its tokens."""

import json
import os

import numpy as np
import onnx
import pytest

import tilewright
from checkpoints import CONFIGS, weights_of, write_folder
from exports import Plain

PROMPTS = [[5, 9, 5, 30, 2] * 4, [7], list(range(40))]
SAMPLERS = [{}, {"temperature": 0.3, "seed": 2}, {"top_k": 2, "repetition_penalty": 1.05}]


def with_tokenizer(folder, words, added=()):
    tokenizer = {"model": {"vocab": {word: i for i, word in enumerate(words)}}}
    tokenizer["added_tokens"] = [{"id": len(words) + i, "content": x} for i, x in enumerate(added)]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def with_vocabulary(folder, size):
    weights = {
        name: np.resize(x, (size, x.shape[1])) if len(x) == CONFIGS["llama"]["vocab_size"] else x
        for name, x in weights_of("llama").items()
    }
    return write_folder(folder, weights=weights, vocab_size=size)


@pytest.mark.parametrize("case", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize("precision", [None, "bf16", "int8", "int4"])
@pytest.mark.parametrize("has_draft", [False, True])
def test_tokens_and_logprobs_are_those_of_plain_decoding(tmp_path, case, precision, has_draft):
    folder = write_folder(tmp_path, case)
    plain = tilewright.Generator(folder, precision=precision, speculation=False)
    quick = tilewright.Generator(folder, precision=precision, draft=folder if has_draft else None)
    drafted = 0
    for options in SAMPLERS:
        for prompts in (PROMPTS[:1], PROMPTS):
            found = []
            for generator in (plain, quick):
                tokens = generator.generate(prompts, 60, ignore_eos=True, logprobs=0, **options)
                found.append((tokens, [x.logprob for own in generator.last.logprobs for x in own]))
            assert found[0] == found[1]
            assert all(usage.drafted_tokens == 0 for usage in plain.last.usage)
            drafted += sum(usage.accepted_tokens for usage in quick.last.usage)
    assert drafted > 0


def test_an_earlier_reply_is_a_draft_and_a_stop_token_ends_one(tmp_path):
    generator = tilewright.Generator(write_folder(tmp_path), threads=1)
    options = {"ignore_eos": True, "frequency_penalty": 100}  # So it never repeats itself.
    (reply,) = generator.generate([[7]], 40, **options)
    assert generator.last.usage[0].accepted_tokens == 0
    assert generator.generate([[7]], 40, stop_tokens=[reply[30]], **options) == [reply[:31]]
    assert generator.last.usage[0].accepted_tokens > 10


def test_a_draft_whose_tokens_mean_something_else_is_refused(tmp_path):
    words = [f"w{i}" for i in range(38)]
    model, draft = write_folder(tmp_path / "model"), write_folder(tmp_path / "draft")
    with pytest.raises(tilewright.Error, match="its vocabulary has 39 tokens and not 41"):
        tilewright.Generator(model, draft=with_vocabulary(tmp_path / "smaller", 39))
    with_tokenizer(model, words, ["<end>"])
    with pytest.raises(tilewright.Error, match='its token 0 is "w37" and not "w0"'):
        tilewright.Generator(model, draft=with_tokenizer(draft, words[::-1]))
    with pytest.raises(tilewright.Error, match='its token 38 is "<pad>" and not "<end>"'):
        tilewright.Generator(model, draft=with_tokenizer(draft, words, ["<pad>"]))
    with pytest.raises(tilewright.Error, match="no use without speculation"):
        tilewright.Generator(model, draft=model, speculation=False)


@pytest.mark.parametrize("kind", ["smaller", "larger", "short", "damaged", "export"])
def test_a_poor_draft_model_costs_only_time(tmp_path, kind):
    words = [f"w{i}" for i in range(38)]
    model, draft = with_tokenizer(write_folder(tmp_path / "model"), words), tmp_path / "draft"
    if kind == "damaged":
        weights = weights_of("llama")
        weights["model.norm.weight"][0] = np.nan
        write_folder(draft, weights=weights)
    elif kind == "short":
        write_folder(draft, max_position_embeddings=25)
    else:
        with_vocabulary(draft, 38 if kind == "smaller" else 64)
    with_tokenizer(draft, words)
    if kind == "export":
        onnx.save(Plain().build(), draft := draft / "model.onnx")
    wanted = tilewright.Generator(model, speculation=False).generate(
        PROMPTS, 60, logit_bias={40: 1}
    )
    assert (
        tilewright.Generator(model, draft=draft).generate(PROMPTS, 60, logit_bias={40: 1}) == wanted
    )


def test_a_copied_cache_takes_no_draft_and_makes_none(tmp_path):
    onnx.save(Plain(alibi=True).build(), copied := tmp_path / "copied.onnx")
    onnx.save(Plain().build(), paged := tmp_path / "paged.onnx")
    for model, draft in ((copied, paged), (paged, copied)):
        with pytest.raises(tilewright.Error, match="its cache is copied"):
            tilewright.Generator(model, draft=draft)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_draft_model_shares_the_threads_even_after_a_fork(tmp_path):
    folder = write_folder(tmp_path)
    before = set(os.listdir("/proc/self/task"))
    generator = tilewright.Generator(folder, threads=1, draft=folder)
    assert set(os.listdir("/proc/self/task")) <= before
    generator = tilewright.Generator(folder, threads=2, draft=folder)
    wanted = generator.generate(PROMPTS, 20)
    if (child := os.fork()) == 0:
        try:
            os._exit(generator.generate([[3], *PROMPTS], 20)[1:] != wanted)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_summary_and_the_report_say_where_the_time_went(report, tw, tmp_path):
    folder = write_folder(tmp_path / "model")
    flags = ["--tokens", "1,2,3,4", "--tokens", "1,2,3,5", "--max-new-tokens", 200, "--ignore-eos"]
    flags += ["--logit-bias", "6=100"]
    page, found = report(folder, *flags, "--draft", folder, command="generate")
    first, second = found["requests"]
    assert (first["reused_tokens"], second["reused_tokens"], found["reused_tokens"]) == (0, 3, 3)
    assert first["waiting_seconds"] == 0 < second["waiting_seconds"]
    assert 100 < first["accepted_tokens"] <= first["drafted_tokens"]
    rows = {row["Request"]: row for row in page.table("#requests")}
    assert (rows["1"]["Cached"], rows["0"]["Accepted"]) == ("3", str(first["accepted_tokens"]))
    assert "(3 tokens cached)" in tw.call("generate", folder, *flags).stdout

    plain = tw.json("generate", folder, *flags, "--no-speculation")
    assert plain["tokens"] == found["tokens"] and plain["requests"][0]["drafted_tokens"] == 0
    assert plain["seconds_per_step"] == plain["seconds_per_pass"]
    assert plain["weight_bytes"] == found["weight_bytes"]
