"""Experts, recurrent layers and stretched RoPE, in batches, from the cache and with drafts."""

import json
import os
import struct

import gguf
import numpy as np
import pytest

import tilewright
from checkpoints import (
    CONFIGS,
    NEWER_CONFIGS,
    ONLY_ON_CPU,
    PROMPT_TO_GROW,
    STRETCHED_CONFIGS,
    TEXT,
    recorded,
    seeded,
    weights_of,
    write_folder,
)
from test_generate import assert_recorded

RNG = np.random.default_rng(2)
OTHERS = [RNG.integers(0, 41, length).tolist() for length in (150, 1, 9)]
RECURRENT = [case for case, operator in ONLY_ON_CPU.items() if operator == "causal_conv"]


def first_logprobs(generator, prompts):
    """Of every token, after the first prompt."""
    generator.generate(prompts, 1, logprobs=41)
    return [logprob for _, logprob in sorted(generator.last.logprobs[0][0].top)]


def replies(generator, prompts, count=20, **options):
    tokens = generator.generate(prompts, count, ignore_eos=True, logprobs=0, **options)
    return tokens, [[each.logprob for each in own] for own in generator.last.logprobs]


def log_softmax(logits):
    return np.array(logits) - np.log(np.exp(logits).sum())


@pytest.mark.parametrize("case", ["gemma3", *NEWER_CONFIGS, *STRETCHED_CONFIGS])
def test_a_batch_and_a_reused_prefix_give_the_logits_of_transformers(tmp_path, case):
    generator = tilewright.Generator(write_folder(tmp_path, case), threads=3)
    wanted = log_softmax(recorded(case)["logits"][-1])
    generator.generate([[*TEXT[:70], *OTHERS[2], 1]], 1)
    for least in (64, 64, 79):
        np.testing.assert_allclose(first_logprobs(generator, [TEXT, *OTHERS]), wanted, atol=1e-4)
        assert generator.last.usage[0].reused_tokens >= least


@pytest.mark.parametrize("case", ["gemma3", *NEWER_CONFIGS])
@pytest.mark.parametrize("precision", [None, "int4"])
def test_threads_batches_and_drafts_change_no_bit(tmp_path, case, precision):
    folder = write_folder(tmp_path, case)
    plain = tilewright.Generator(folder, precision=precision, threads=1, speculation=False)
    prompts = [TEXT, *OTHERS]
    alone = [replies(plain, [prompt]) for prompt in prompts]
    wanted = ([own[0][0] for own in alone], [own[1][0] for own in alone])
    # One pass over a whole text is what the test above holds to transformers.
    assert plain.logits(TEXT + wanted[0][0])[79:-1].argmax(1).tolist() == wanted[0][0]
    drafted = accepted = 0
    for draft in (None, folder):
        quick = tilewright.Generator(folder, precision=precision, threads=3, draft=draft)
        assert replies(quick, prompts) == wanted
        # An earlier reply is a draft, which the bias then spoils.
        for options in ({}, {"logit_bias": {wanted[0][0][9]: -100}}):
            assert replies(quick, [TEXT], **options) == replies(plain, [TEXT], **options)
            drafted += quick.last.usage[0].drafted_tokens
            accepted += quick.last.usage[0].accepted_tokens
    assert 0 < accepted < drafted


@pytest.mark.parametrize("case", RECURRENT)
def test_a_recurrent_model_goes_on_from_where_texts_part(tmp_path, case):
    folder = write_folder(tmp_path, case)
    generator = tilewright.Generator(folder)

    def reused(*prompts):
        found = replies(generator, prompts, 5)
        assert found == replies(tilewright.Generator(folder), prompts, 5)
        return [usage.reused_tokens for usage in generator.last.usage], found[0][0]

    prompt = OTHERS[0]
    _, reply = reused(prompt)
    assert reused([*prompt, *reply, 3, 4])[0] == [154]  # A next turn.
    assert reused([*prompt[:-4], 40, 40, 40])[0] == [134]  # One that leaves out the prompt's end.
    assert reused(prompt)[0] == [146]  # Where that one parted from it.
    assert reused(prompt)[0] == [149]
    # A second text shows where texts part, and a third finds a snapshot there.
    reused([*prompt[:100], *TEXT])
    assert reused([*prompt[:100], *TEXT[1:]])[0] == [100]
    assert reused([*TEXT[:30], *prompt], [*TEXT[:30], *prompt[1:]])[0] == [0, 30]


def test_recurrent_requests_take_turns_in_a_small_cache(tmp_path):
    folder = write_folder(tmp_path, "qwen3_5")
    prompts = [TEXT, TEXT[::-1], OTHERS[0][:100]]
    small = tilewright.Generator(folder, cache_tokens=256)
    assert replies(small, prompts, 100) == replies(tilewright.Generator(folder), prompts, 100)


@pytest.mark.parametrize("case", STRETCHED_CONFIGS)
@pytest.mark.parametrize("has_draft", [False, True])
def test_a_reply_grows_past_the_original_context_as_in_transformers(tmp_path, case, has_draft):
    folder = write_folder(tmp_path, case)
    generator = tilewright.Generator(folder, draft=folder if has_draft else None)
    for _ in range(2):  # The second finds the first in the cache, and takes it as a draft.
        (tokens,), (logprobs,) = replies(generator, [TEXT[:PROMPT_TO_GROW]], 30)
        assert tokens == recorded(case)["reply"]
        np.testing.assert_allclose(logprobs, recorded(case)["logprobs"], atol=1e-4)
        # A longer prompt has other angles, and so nothing in common with those.
        longer = [TEXT[:PROMPT_TO_GROW] + tokens]
        assert replies(generator, longer, 2) == replies(tilewright.Generator(folder), longer, 2)


@pytest.mark.parametrize(
    ("case", "context"),
    [("llama_linear", 1200), ("llama_dynamic", 1200), ("phi3_long", 400), ("gemma3", 400)],
)
def test_scaled_rope_has_its_whole_context(tmp_path, case, context):
    assert tilewright.Generator(write_folder(tmp_path, case)).context == context


@pytest.mark.parametrize(
    ("case", "outer", "root", "head"),
    [
        ("gemma3", "gemma3", "language_model.model.", "language_model.lm_head."),
        ("gemma4", "gemma4", "model.language_model.", "lm_head."),
        ("qwen3_5", "qwen3_5", "model.language_model.", "lm_head."),
    ],
)
def test_the_decoder_of_a_model_that_also_takes_images(tmp_path, case, outer, root, head):
    weights = {
        name.replace("model.", root, 1) if name.startswith("model.") else f"{head}weight": weight
        for name, weight in weights_of(case).items()
    }
    write_folder(tmp_path, case, weights=weights | {"visual.proj": np.ones(3, np.float32)})
    config = {"model_type": outer, "architectures": ["SomeForConditionalGeneration"]}
    config["text_config"] = CONFIGS[case] | {"eos_token_id": list(range(41)), "limit": np.inf}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_recorded(tmp_path, case)
    assert len(tilewright.Generator(tmp_path).generate([[5]], 9)[0]) == 1


def test_experts_may_come_stacked(tmp_path):
    weights = weights_of("mixtral")
    for layer in ("model.layers.0", "model.layers.1"):
        old = f"{layer}.block_sparse_moe"
        gate, down, up = (
            np.stack([weights.pop(f"{old}.experts.{i}.w{matrix}.weight") for i in range(5)])
            for matrix in (1, 2, 3)
        )
        weights[f"{layer}.mlp.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        weights[f"{layer}.mlp.experts.down_proj"] = down
        weights[f"{layer}.mlp.gate.weight"] = weights.pop(f"{old}.gate.weight")
    assert_recorded(write_folder(tmp_path, "mixtral", weights=weights), "mixtral")


def test_gpt_oss_keeps_its_experts_in_mxfp4(tmp_path):
    floats, packed = weights_of("gpt_oss"), weights_of("gpt_oss")
    for name in [name for name in floats if name.endswith("_proj")]:
        kind = gguf.GGMLQuantizationType.MXFP4
        blocks = gguf.quantize(np.ascontiguousarray(packed.pop(name).swapaxes(1, 2)), kind)
        floats[name] = gguf.dequantize(blocks, kind).swapaxes(1, 2)
        blocks = blocks.reshape(*blocks.shape[:2], -1, 17)
        codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=-1)
        packed[f"{name}_scales"] = blocks[..., 0]
        packed[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
    write_folder(tmp_path / "floats", "gpt_oss", weights=floats)
    method = {"quant_method": "mxfp4"}
    write_folder(tmp_path / "packed", "gpt_oss", weights=packed, quantization_config=method)
    wanted, found = (
        tilewright.Generator(tmp_path / name, precision="f32").logits(TEXT)
        for name in ("floats", "packed")
    )
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_table_may_have_more_values_than_a_tensor(tmp_path):
    """As Gemma 4's embeddings for each layer have. Its rows that no token reads are a hole."""
    rows, width = 2**18, 2100
    wider = {20: width, 80: 4 * width}
    weights = {
        name: seeded(name, [wider.get(n, n) for n in weight.shape]).astype(np.float16)
        for name, weight in weights_of("gemma4").items()
    }
    keys = {"hidden_size_per_layer_input": width}
    small = write_folder(tmp_path / "small", "gemma4", weights=weights, **keys)

    # The same model, whose tokens from 20 on are the last of a larger vocabulary.
    places = np.r_[:20, rows - 21 : rows]
    embedding = np.zeros((rows, 48), np.float16)
    embedding[places] = weights["model.embed_tokens.weight"]
    name = "model.embed_tokens_per_layer.weight"
    table = weights.pop(name)
    weights["model.embed_tokens.weight"] = embedding
    keys |= {"vocab_size": rows, "vocab_size_per_layer_input": rows}
    large = write_folder(tmp_path / "large", "gemma4", shards=2, weights=weights, **keys)
    entry = {
        "dtype": "F16",
        "shape": [rows, 4 * width],
        "data_offsets": [0, rows * table[0].nbytes],
    }
    header = json.dumps({name: entry}).encode()
    with (large / "table.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header + table[:20].tobytes())
        file.seek((rows - len(table)) * table[0].nbytes, os.SEEK_CUR)
        file.write(table[20:].tobytes())
    index = json.loads((large / "model.safetensors.index.json").read_text())
    index["weight_map"][name] = "table.safetensors"
    (large / "model.safetensors.index.json").write_text(json.dumps(index))

    found = tilewright.Generator(large).logits(places[TEXT[:12]])[:, places]
    np.testing.assert_allclose(found, tilewright.Generator(small).logits(TEXT[:12]), atol=1e-5)


@pytest.mark.parametrize(
    ("case", "keys", "message"),
    [
        ("mixtral", {"num_experts_per_tok": 6}, "a token cannot use 6 of 5 experts"),
        ("mixtral", {"num_local_experts": 4}, r"gate.weight' is \[5,48\], but"),
        ("qwen3_5", {"linear_num_key_heads": 3}, "4 recurrent heads cannot share 3"),
        ("lfm2", {"layer_types": ["conv", "other"]}, "'layer_types' has \"other\""),
        ("gemma4", {"num_kv_shared_layers": 3}, "leaves a kind of layer with no cache"),
        ("gemma4", {"per_layer_config": {"1": {"hidden_size": 8}}}, "sets 'hidden_size'"),
        ("gpt_oss", {"quantization_config": {"quant_method": "awq"}}, 'the method "awq"'),
    ],
)
def test_a_configuration_that_cannot_run_says_why(tmp_path, case, keys, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.Generator(write_folder(tmp_path, case, **keys))
