"""Decoders on ipu21, against transformers, ONNX Runtime and the cpu target."""

import numpy as np
import onnx
import pytest

import tilewright
from checkpoints import ON_EVERY_TARGET, ONLY_ON_CPU, RECORDED_ROWS, TEXT, recorded, write_folder
from exports import VOCABULARY, Built, Plain, greedy
from models import cosine
from plans import random_plan

RNG = np.random.default_rng(2)
PROMPTS = [RNG.integers(0, 41, length).tolist() for length in (150, 1, 65, 7)]
ON_CHIP = ["--target", "ipu21", "--tiles", 32]


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model")


def on_chip(path, precision="f32", tiles=32):
    return tilewright.Generator(path, target="ipu21", precision=precision, tiles=tiles, threads=1)


def on_cpu(folder, prompts, count, **sampling):
    generator = tilewright.Generator(folder, precision="f32", threads=1)
    return generator.generate(prompts, count, ignore_eos=True, **sampling)


def tokens_flags(prompts):
    return [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]


@pytest.mark.parametrize(("case", "operator"), ONLY_ON_CPU.items())
def test_recurrent_layers_and_sinks_are_refused_by_name(tmp_path, case, operator):
    with pytest.raises(tilewright.Error, match=f"this target cannot run {operator}"):
        on_chip(write_folder(tmp_path, case)).logits(TEXT)


@pytest.mark.parametrize("case", ON_EVERY_TARGET)
def test_logits_equal_those_of_transformers(tmp_path, case):
    logits = on_chip(write_folder(tmp_path, case)).logits(TEXT)
    np.testing.assert_allclose(logits[RECORDED_ROWS], recorded(case)["logits"], atol=2e-4)


@pytest.mark.parametrize("case", ["llama", "gemma2", "gpt2", "qwen3"])
@pytest.mark.parametrize(("precision", "least"), [("f16", 0.9999), ("fp8", 0.99)])
def test_narrower_precisions(tmp_path, case, precision, least):
    logits = on_chip(write_folder(tmp_path, case), precision).logits(TEXT)
    assert cosine(logits[RECORDED_ROWS], np.array(recorded(case)["logits"])) > least


@pytest.mark.parametrize("case", ["llama", "mistral", "gemma3"])
def test_a_ragged_batch_past_the_first_chunk(tmp_path, case):
    write_folder(tmp_path, case)
    assert on_chip(tmp_path).generate(PROMPTS, 9, ignore_eos=True) == on_cpu(tmp_path, PROMPTS, 9)


def test_more_prompts_than_places(folder):
    prompts = [RNG.integers(0, 41, 1 + n % 5).tolist() for n in range(21)]
    assert on_chip(folder).generate(prompts, 3, ignore_eos=True) == on_cpu(folder, prompts, 3)


def test_later_turns_reuse_the_cache_and_may_outgrow_it(folder):
    generator = on_chip(folder)
    text = PROMPTS[2]
    for more in ([], [3, 4], PROMPTS[0] * 2):
        text = text + more
        (reply,) = generator.generate([text], 5, ignore_eos=True)
        assert [reply] == on_cpu(folder, [text], 5)
        text += reply
    other = [*text[:30], 40, 40]
    assert generator.generate([other], 5, ignore_eos=True) == on_cpu(folder, [other], 5)


def test_sampling_draws_what_the_cpu_draws(folder):
    sampling = {"temperature": 1.5, "top_k": 9, "seed": 5}
    found = on_chip(folder).generate(PROMPTS[1:], 8, ignore_eos=True, **sampling)
    assert found == on_cpu(folder, PROMPTS[1:], 8, **sampling)


@pytest.mark.parametrize(
    "form",
    [Plain, Built, lambda: Plain(window=7), lambda: Plain(merged=True), lambda: Plain(bits=8)],
)
def test_exports_give_onnx_runtimes_tokens(tmp_path, form):
    model, prompt = form().build(), RNG.integers(0, VOCABULARY, 70).tolist()
    onnx.save(model, tmp_path / "model.onnx")
    assert on_chip(tmp_path / "model.onnx").generate([prompt], 6) == [greedy(model, prompt, 6)[0]]


def test_an_export_that_copies_its_cache_is_sent_to_the_cpu(tw):
    tw.save(Plain(alibi=True).build())
    assert "the cpu target" in tw.refuses("generate", "model.onnx", *ON_CHIP, "--tokens", 1)


def test_a_greedy_step_sends_the_host_only_its_token(tw, folder):
    arguments = ["generate", folder, *ON_CHIP, *tokens_flags(PROMPTS[:1]), "--precision", "f16"]
    found = tw.json(*arguments, "--max-new-tokens", 4, "--check")
    assert found["cache"] == "sram"
    assert found["prefill_cycles"] >= 149 // found["chunk_tokens"] * found["chunk_cycles"]
    drawn = tw.json(*arguments, "--max-new-tokens", 4, "--temperature", 1)
    assert drawn["host_bytes_per_step"] - found["host_bytes_per_step"] >= 41 * 2
    assert found["host_bytes_per_step"] < 400


@pytest.mark.parametrize("seed", range(6))
def test_any_plan_is_right(tw, tmp_path, seed):
    folder = write_folder(tmp_path / "model", ["llama", "gemma3", "gpt2"][seed % 3])
    prompts = PROMPTS[2 : 3 + seed % 2]
    common = [folder, "--tiles", 20 + 9 * seed, "--precision", "f32", "--cache-tokens", 96]
    plan = random_plan(tw, [*common, "--dim", f"batch={len(prompts)}"], np.random.default_rng(seed))
    asked = [*tokens_flags(prompts), "--max-new-tokens", 6, "--ignore-eos"]
    found = tw.json("generate", *common, "--target", "ipu21", *plan, *asked)
    assert found["tokens"] == on_cpu(folder, prompts, 6)


def test_a_step_can_be_explained_audited_and_checked(tw, folder, oracle):
    step = [folder, "--tiles", 32, "--precision", "f16", "--cache-tokens", 64]
    compiled = tw.json("compile", *step, "-o", "step.twp")
    assert compiled["items_are"] == "tokens"
    few = ["--tokens", "1,2,3", "--max-new-tokens", 2]
    generated = tw.json("generate", *step, "--target", "ipu21", *few)
    explained = tw.json("explain", *step, "--runners-up", 0)
    assert compiled["cycles"] == explained["cycles"] == generated["cycles_per_step"]
    assert tw.json("audit", "step.twp")["cycles"] == compiled["cycles"]
    slower = tw.json("compile", *step, "-o", "slow.twp", "--set", "barrier_cycles=1000")
    assert slower["cycles"] > compiled["cycles"]
    assert "generate" in tw.refuses("run", "step.twp")
    tw.call("exchange", "export", "step.twp", "--problem", "p.json", "--rows", "r.json")
    verdict = oracle("p.json", "r.json")
    assert verdict.returncode == 0, verdict.stderr


def test_the_report_of_a_step(report, folder):
    page, found = report(folder, *ON_CHIP, "--tokens", "1,2,3", command="generate")
    assert f"{found['cycles_per_step']:,}" in page.text("body")
    assert "tokens a second" in page.text("body")


def test_a_cache_that_does_not_fit_is_refused(tw, tmp_path):
    folder = write_folder(tmp_path / "model", max_position_embeddings=9000)
    huge = ["--tiles", 16, "--cache-tokens", 9000, "--dim", "batch=16", "-o", "step.twp"]
    assert "--cache-tokens" in tw.refuses("compile", folder, *huge)
