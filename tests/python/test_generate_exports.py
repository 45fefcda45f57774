"""Decoders in ONNX files, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

import tilewright
from exports import VOCABULARY, Built, Plain, greedy
from models import Net, encoder, onnx_runtime

RNG = np.random.default_rng(0)
PROMPTS = [RNG.integers(0, VOCABULARY, length).tolist() for length in (1, 5, 62, 270)]
NEW = 6

PAGED = {
    "plain": lambda: Plain(),
    "positions_from_the_past": lambda: Plain(positions=False),
    "window": lambda: Plain(window=7),
    "merged": lambda: Plain(merged=True),
    "quantised": lambda: Plain(bits=8),
    "built": lambda: Built(positions=False, window=9, softcap=2.0),
    "built_with_open_head_size": lambda: Built(positions=False, head_size="kv_cache_dim"),
    "built_with_rotary_nodes": lambda: Built(),
    "built_in_4_bits": lambda: Built(positions=False, bits=4),
}
COPIED = {
    "alibi": lambda: Plain(alibi=True),
    "merged_alibi": lambda: Plain(alibi=True, merged=True),
    "heads_shared_in_turn": lambda: Plain(tiled=True),
    "one_sequence_only": lambda: Plain(batch=1),
}


def saved(tmp_path, model):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def flags(prompts):
    return [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]


@pytest.mark.parametrize("name", [*PAGED, *COPIED])
def test_a_ragged_batch_gives_onnx_runtimes_tokens(tw, tmp_path, name):
    model = (PAGED | COPIED)[name]().build()
    path = saved(tmp_path, model)
    wanted = [greedy(model, prompt, NEW) for prompt in PROMPTS]
    found = tw.json("generate", path, *flags(PROMPTS), "--max-new-tokens", NEW)
    assert found["tokens"] == [tokens for tokens, _ in wanted]
    assert found["cache"] == ("paged" if name in PAGED else "copied")
    generator = tilewright.Generator(path, threads=2)
    for prompt, (tokens, logits) in zip(PROMPTS, wanted, strict=True):
        np.testing.assert_allclose(generator.logits(prompt + tokens[:-1])[-NEW:], logits, atol=1e-4)
    assert list(generator.stream(PROMPTS[1], NEW)) == wanted[1][0]


@pytest.mark.parametrize("form", [Plain, Built])
def test_float16(tw, tmp_path, form):
    model = form(dtype=np.float16).build()
    tokens, logits = greedy(model, PROMPTS[2], NEW)
    found = tilewright.Generator(saved(tmp_path, model)).logits(PROMPTS[2] + tokens[:-1])
    np.testing.assert_allclose(found[-NEW:], logits, atol=0.03)
    assert tw.json("generate", tmp_path / "model.onnx", "--tokens", 1)["cache"] == "paged"


def test_a_cache_that_drops_what_is_outside_the_window_gives_the_same_tokens(tmp_path):
    model = Built(positions=False, window=9).build()
    wanted, _ = greedy(model, PROMPTS[2], NEW)
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            node.attribute.append(onnx.helper.make_attribute("sliding_window_cache", 1))
    assert tilewright.Generator(saved(tmp_path, model)).generate([PROMPTS[2]], NEW) == [wanted]


def test_a_model_that_changes_at_some_length_stops_paging_there(tw, tmp_path):
    model = Plain(changes_at=20).build()
    path, prompt = saved(tmp_path, model), PROMPTS[3][:30]
    assert tw.json("generate", path, "--tokens", 1, "--max-new-tokens", 9)["cache"] == "paged"
    found = tw.json("generate", path, *flags([prompt]), "--max-new-tokens", NEW)
    assert (found["cache"], found["tokens"]) == ("copied", [greedy(model, prompt, NEW)[0]])
    found = tw.json("generate", path, *flags([prompt[:17]]), "--max-new-tokens", 9)
    assert found["tokens"] == [greedy(model, prompt[:17], 9)[0]]


@pytest.mark.parametrize(("precision", "error"), [("bf16", 0.02), ("int8", 0.04), ("int4", 0.4)])
def test_a_lower_precision_stays_near(tmp_path, precision, error):
    path = saved(tmp_path, Plain().build())
    exact, near = (
        tilewright.Generator(path, precision=each).logits(PROMPTS[2]) for each in (None, precision)
    )
    assert 0 < np.linalg.norm(near - exact) / np.linalg.norm(exact) < error


def test_a_model_with_no_past_runs_the_whole_text(tmp_path):
    net = Net()
    ids = net.input("input_ids", np.zeros((1, 1), np.int64), ["batch", "length"])
    sums = net.CumSum(net.Gather(net.random(9, 8), ids), np.int64(1))
    model, text = net.model(net.linear(net.Sin(sums), 8, 9)), [3, 1]
    for _ in range(NEW):
        (logits,) = onnx_runtime(model, {"input_ids": np.array([text])}).values()
        text.append(int(logits[0, -1].argmax()))
    assert tilewright.Generator(saved(tmp_path, model)).generate([text[:2]], NEW) == [text[2:]]


def test_the_files_beside_it_give_its_stop_tokens_and_context(tmp_path):
    model = Plain().build()
    tokens, _ = greedy(model, PROMPTS[1], NEW)
    (tmp_path / "onnx").mkdir()
    settings = {"model": {"eos_token_id": [tokens[2]], "context_length": 40}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    generator = tilewright.Generator(saved(tmp_path / "onnx", model))
    assert generator.generate([PROMPTS[1]], NEW) == [tokens[: tokens.index(tokens[2]) + 1]]
    assert generator.context == 40


def test_a_position_past_its_tables_is_refused(tmp_path):
    generator = tilewright.Generator(saved(tmp_path, Built(positions=False).build()))
    before = generator.generate([[1, 2]], 3)
    with pytest.raises(tilewright.Error, match="320"):
        generator.generate([[1] * 318], 9)
    assert generator.generate([[1, 2]], 3) == before


def test_what_is_no_decoder_is_refused(tmp_path):
    model = encoder()
    model.graph.input.append(onnx.helper.make_tensor_value_info("pixels", 1, [1, 3, 8, 8]))
    with pytest.raises(tilewright.Error, match="cannot generate: input 'pixels'"):
        tilewright.Generator(saved(tmp_path, model))
