"""Hugging Face folders, from prompts to tokens."""

import json
import math
import os
import signal
import threading

import ml_dtypes
import numpy as np
import pytest

import tilewright
from checkpoints import CONFIGS, NO_CHANGE, RECORDED_ROWS, TEXT, recorded, weights_of, write_folder

RNG = np.random.default_rng(1)
PROMPTS = [RNG.integers(0, 41, length).tolist() for length in (300, 1, 63, 7, 130)]


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model")


def assert_recorded(folder, case):
    logits = tilewright.Generator(folder, threads=2).logits(TEXT)
    np.testing.assert_allclose(logits[RECORDED_ROWS], recorded(case)["logits"], atol=1e-4)


@pytest.mark.parametrize("case", CONFIGS)
def test_logits_equal_those_of_transformers(tmp_path, case):
    assert_recorded(write_folder(tmp_path, case), case)


@pytest.mark.parametrize(("case", "keys"), NO_CHANGE)
def test_aliases_count_and_the_keys_of_other_families_do_not(tmp_path, case, keys):
    assert_recorded(write_folder(tmp_path, case, **keys), case)


def test_a_key_that_is_left_out_has_its_familys_default(tmp_path):
    write_folder(tmp_path, "qwen2")
    for key, message in (("num_key_value_heads", "share 32"), ("vocab_size", r"\[151936,48\]")):
        rest = {name: value for name, value in CONFIGS["qwen2"].items() if name != key}
        (tmp_path / "config.json").write_text(json.dumps(rest))
        with pytest.raises(tilewright.Error, match=message):
            tilewright.Generator(tmp_path)


def test_the_configuration_may_name_the_file_of_weights(tmp_path):
    write_folder(tmp_path, transformers_weights="right.safetensors")
    (tmp_path / "model.safetensors").rename(tmp_path / "right.safetensors")
    (tmp_path / "model.safetensors").write_bytes(b"")
    assert_recorded(tmp_path, "llama")


@pytest.mark.parametrize(("dtype", "shards"), [(np.float32, 3), (np.float16, 1)])
def test_other_types_and_shards(tmp_path, dtype, shards):
    assert_recorded(write_folder(tmp_path, "qwen3", dtype, shards), "qwen3")


def test_files_as_people_have_them(tmp_path):
    """GPT-2's own file has no prefix, and masks that nothing reads."""
    weights = {name.removeprefix("transformer."): x for name, x in weights_of("gpt2").items()}
    write_folder(tmp_path, "gpt2", weights=weights | {"h.0.attn.bias": np.ones(4, np.int8)})
    text = json.dumps(CONFIGS["gpt2"] | {"n_embd": 48.0, "n_inner": None}, indent=2)
    (tmp_path / "config.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert_recorded(tmp_path, "gpt2")


@pytest.mark.parametrize("case", ["llama", "gemma2", "phi"])
@pytest.mark.parametrize("precision", [None, "bf16", "int8", "int4"])
def test_a_sequence_depends_on_neither_its_batch_nor_the_threads(tmp_path, case, precision):
    write_folder(tmp_path, case)
    alone, together = (
        tilewright.Generator(tmp_path, threads=n, precision=precision) for n in (1, 3)
    )
    batch = together.generate(PROMPTS, 8, ignore_eos=True)
    for prompt, tokens in zip(PROMPTS, batch, strict=True):
        assert alone.generate([prompt], 8, ignore_eos=True) == [tokens]
        logits = alone.logits(prompt + tokens)
        assert logits[len(prompt) - 1 : -1].argmax(1).tolist() == tokens
        np.testing.assert_array_equal(together.logits(prompt)[-1], logits[len(prompt) - 1])


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("f32", 0, 0), ("bf16", 1e-6, 0.02), ("int8", 1e-3, 0.04), ("int4", 0.04, 0.4)],
)
def test_each_precision_is_as_near_as_it_should_be(folder, precision, least, most):
    exact, near = (
        tilewright.Generator(folder, precision=p).logits(TEXT) for p in (None, precision)
    )
    assert least <= np.linalg.norm(near - exact) / np.linalg.norm(exact) <= most


def test_stop_tokens(folder):
    free = tilewright.Generator(folder).generate(PROMPTS, 12, ignore_eos=True)
    stops = [free[0][3], free[2][7]]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    generator = tilewright.Generator(folder)
    ends = [next((i + 1 for i, token in enumerate(row) if token in stops), 12) for row in free]
    assert generator.generate(PROMPTS, 12) == [row[:n] for row, n in zip(free, ends, strict=True)]
    assert list(generator.stream(PROMPTS[0], 12)) == free[0][: ends[0]]
    assert generator.generate(PROMPTS, 12, ignore_eos=True) == free


def test_a_next_turn_reuses_the_cache(folder):
    generator = tilewright.Generator(folder)
    (reply,) = generator.generate([PROMPTS[4]], 5, ignore_eos=True)
    for turn, shared in ((PROMPTS[4] + reply + [3, 4], 134), ([*PROMPTS[4][:70], 40, 40], 70)):
        assert generator.generate([turn], 5) == tilewright.Generator(folder).generate([turn], 5)
        assert generator.last.reused_tokens == shared


def test_prompts_wait_for_room_in_a_small_cache(folder):
    wanted = tilewright.Generator(folder).generate(PROMPTS, 9, ignore_eos=True)
    generator = tilewright.Generator(folder, cache_tokens=320)
    assert generator.generate(PROMPTS, 9, ignore_eos=True) == wanted
    for prompt, count in ((PROMPTS[0], 30), (PROMPTS[0] + PROMPTS[2], 1)):
        with pytest.raises(tilewright.Error, match="cache is full: it holds 320 tokens"):
            generator.generate([prompt], count, ignore_eos=True)
    assert generator.generate(PROMPTS, 9, ignore_eos=True) == wanted


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7},
        {"top_k": 3},
        {"top_p": 0.6},
        {"temperature": 2, "top_k": 9, "top_p": 0.5},
    ],
)
def test_draws_follow_the_distribution(folder, options):
    generator, draws = tilewright.Generator(folder, threads=1), 3000
    wanted = np.exp(generator.logits([5])[0].astype(float) / options.get("temperature", 1))
    order = np.argsort(-wanted)
    wanted[order[options.get("top_k", 41) :]] = 0
    before = np.cumsum(wanted[order]) - wanted[order]
    wanted[order[before >= options.get("top_p", 2) * wanted.sum()]] = 0
    wanted /= wanted.sum()
    counts = np.bincount(np.ravel(generator.generate([[5]] * draws, 1, **options)), minlength=41)
    assert (abs(counts - draws * wanted) <= 5 * np.sqrt(draws * wanted)).all()


def test_a_seed_decides_the_draws(folder):
    generator = tilewright.Generator(folder)
    options = {"max_new_tokens": 20, "temperature": 1.5, "ignore_eos": True}
    (drawn,) = generator.generate([[5]], seed=7, **options)
    assert list(generator.stream([5], seed=7, **options)) == drawn
    assert generator.generate([[5]], seed=8, **options) != [drawn]
    assert generator.generate([[5]], 9, temperature=0, top_k=5) == generator.generate([[5]], 9)


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[1], [2, 41]], {}, "prompt 1 has the token 41 at position 1, .* vocabulary of 41"),
        ([[-1]], {}, "outside the vocabulary"),
        ([[2**70]], {}, "outside the vocabulary"),
        ([[1], []], {}, "prompt 1 is empty"),
        ([[1] * 395], {"max_new_tokens": 6}, "past the model's context of 400"),
        ([[1]], {"max_new_tokens": -1}, "cannot be negative"),
        ([[1]], {"temperature": math.nan}, "temperature is nan"),
        ([[1]], {"top_k": -1}, "top_k is -1"),
        ([[1]], {"top_p": 1.5}, "top_p is 1.5"),
    ],
)
def test_a_refused_request_leaves_it_usable(folder, prompts, options, message):
    generator = tilewright.Generator(folder)
    before = generator.generate([[1, 2]], 4)
    with pytest.raises(tilewright.Error, match=message):
        generator.generate(prompts, **options)
    assert generator.generate([[1, 2]], 4) == before


def test_odd_requests(folder):
    generator = tilewright.Generator(folder)
    assert generator.generate([], 3) == []
    assert generator.generate([[1], [2]], 0) == [[], []]
    assert generator.generate(np.array([[1, 2]]), 3) == generator.generate([(1, 2)], 3)
    assert len(generator.generate([[1] * 395], 5, ignore_eos=True)[0]) == 5
    for wrong in ([1, 2], ["text"], [[1.5]]):
        with pytest.raises(TypeError, match="prompt 0 must be a sequence of token numbers"):
            generator.generate(wrong)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "mamba"}, "model_type 'mamba' is not one of llama"),
        ({"rope_scaling": {"rope_type": "novel"}}, "rope_type 'novel'"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "'low_freq_factor' is missing"),
        ({"sliding_window": 8}, "'sliding_window' is set"),
        ({"attention_chunk_size": 8}, "'attention_chunk_size' is set"),
        ({"is_causal": False}, "'is_causal' is set to false"),
        ({"is_causal": None}, "'is_causal' is set to null"),
        ({"per_layer_config": {"0": {"hidden_act": "relu"}}}, "'per_layer_config' is set"),
        ({"model_type": "gemma", "use_bidirectional_attention": True}, "'use_bidirectional"),
        ({"transformers_weights": "../model.safetensors"}, "not the name of a file in"),
        ({"rope_scaling": {"type": "linear"}}, "'factor' is missing"),
        (
            {"partial_rotary_factor": 0.5, "rope_scaling": {"type": "linear", "factor": 2}},
            "'partial_rotary_factor' is not supported",
        ),
        ({"quantization_config": {"bits": 4}}, "'quantization_config' is set"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        ({"layer_types": ["linear_attention"] * 2}, "'layer_types' has .linear_attention"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "does not predict tokens"),
        ({"num_key_value_heads": 3}, "cannot share 3"),
        ({"hidden_size": "48"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "past the limit"),
        ({"num_hidden_layers": 3}, "has the weight 'model.layers.2.input_layernorm.weight'"),
        ({"intermediate_size": 70}, r"is \[72,48\], but the configuration needs \[70,48\]"),
        ({"attention_bias": True}, "has the weight 'model.layers.0.self_attn.q_proj.bias'"),
    ],
)
def test_a_configuration_is_honoured_or_refused(tmp_path, keys, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.Generator(write_folder(tmp_path, **keys))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: None, "No such file"),
        (lambda data: b"", "has only 0 bytes"),
        (lambda data: data[:-1], "cut short within"),
        (lambda data: data[:30], "header is cut short"),
        (lambda data: data.replace(b'"shape"', b'"shap_"'), "'shape' is missing"),
        (lambda data: data.replace(b'"BF16"', b' "F32"'), "but has .* bytes"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    ],
)
def test_a_damaged_shard_is_named(tmp_path, damage, message):
    shard = write_folder(tmp_path, shards=2) / "model-1.safetensors"
    data = damage(shard.read_bytes())
    shard.unlink() if data is None else shard.write_bytes(data)
    with pytest.raises(tilewright.Error, match=message) as raised:
        tilewright.Generator(tmp_path)
    assert shard.name in str(raised.value)


def test_an_index_cannot_name_a_file_elsewhere(tmp_path):
    index = write_folder(tmp_path, shards=2) / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-1", "../model-1"))
    with pytest.raises(tilewright.Error, match="not the name of a file in the model's folder"):
        tilewright.Generator(tmp_path)


@pytest.mark.parametrize("precision", [None, "int8", "int4"])
@pytest.mark.parametrize("name", ["self_attn.k_proj", "self_attn.v_proj", "mlp.up_proj"])
def test_a_weight_that_is_not_finite_gives_no_tokens(tmp_path, precision, name):
    weights = weights_of("llama", ml_dtypes.bfloat16)
    weights[f"model.layers.0.{name}.weight"][3, 5] = np.nan
    with pytest.raises(tilewright.Error, match="not finite"):
        tilewright.Generator(write_folder(tmp_path, weights=weights), precision=precision).generate(
            [[1]]
        )


def test_ctrl_c_ends_a_call(tmp_path):
    generator = tilewright.Generator(write_folder(tmp_path, max_position_embeddings=10**6))
    before = generator.generate([[1, 2]], 4)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        generator.generate([[1], [2]], 10**5, ignore_eos=True)
    assert generator.generate([[1, 2]], 4) == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_it(folder):
    generator = tilewright.Generator(folder, threads=2)
    wanted = generator.generate(PROMPTS, 4)
    if (child := os.fork()) == 0:
        try:
            os._exit(generator.generate(PROMPTS, 4) != wanted)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_command(tw, folder, tmp_path):
    arguments = ["generate", folder, "--tokens", "1,2,3", "--tokens", "[4, 5]", "--ignore-eos"]
    arguments += ["--max-new-tokens", 6]
    wanted = tilewright.Generator(folder).generate([[1, 2, 3], [4, 5]], 6, ignore_eos=True)
    for more in ([], ["--no-gating"], ["--fill", "worker"], ["--dump", "tiles"]):
        found = tw.json(*arguments, *more)
        assert found["tokens"] == wanted
        assert found["prefill_seconds"] > 0 < found["seconds_per_step"]
    # Two bytes for each weight but those of the table, and a little padding.
    stored = sum(
        x.size for name, x in weights_of("llama").items() if "proj" in name or "head" in name
    )
    assert 2 * stored <= found["weight_bytes"] < 4 * stored
    tw.json(*arguments, "--trace", tmp_path / "step.json")
    assert "paged_attention model.layers.1.attention" in (tmp_path / "step.json").read_text()
    assert "not a token's number" in tw.refuses("generate", folder, "--tokens", "1,x")
    assert "prompt 0 is empty" in tw.refuses("generate", folder, "--tokens", "")
    assert "builtin:qwen3-0.6b" in tw.refuses("generate", "builtin:vit-small", "--tokens", 1)
    assert "Hub name" in tw.refuses("generate", "some/name", "--tokens", 1)
    assert "would replace" in tw.refuses(*arguments, "--report", folder / "config.json")


@pytest.mark.parametrize("case", ["llama", "gemma2"])
def test_splitting_the_keys_among_many_threads_changes_nothing(tmp_path, case):
    write_folder(tmp_path, case, max_position_embeddings=4096)
    prompt = np.random.default_rng(0).integers(0, 40, 2300).tolist()
    logprobs = []
    for threads in (1, 32):
        generator = tilewright.Generator(tmp_path, threads=threads)
        generator.generate([prompt], 4, ignore_eos=True, logprobs=0)
        logprobs.append([each.logprob for each in generator.last.logprobs[0]])
    assert logprobs[0] == logprobs[1]
