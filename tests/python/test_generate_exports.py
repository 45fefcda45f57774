"""Decoders in ONNX files, against ONNX Runtime."""

import json
import re
import resource

import numpy as np
import onnx
import pytest

import tilewright
from exports import SWITCH, VOCABULARY, Built, Plain, greedy, runner
from models import Net, encoder, onnx_runtime
from restricted import call_within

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
    "built_with_a_shared_cache": lambda: Built(shares_cache=True),
    "built_with_experts": lambda: Built(positions=False, experts=True),
    "built_in_4_bits": lambda: Built(positions=False, bits=4),
}
COPIED = {
    "alibi": lambda: Plain(alibi=True),
    "alibi_from_the_end": lambda: Plain(alibi="from_the_end"),
    "merged_alibi": lambda: Plain(alibi=True, merged=True),
    "heads_shared_in_turn": lambda: Plain(tiled=True),
    "sizes_from_data": lambda: Plain(counts_mask=True),
    "one_sequence_only": lambda: Plain(batch=1),
}
SWITCHING = {
    "if": lambda: Plain(switch="if"),
    "if_on_data": lambda: Plain(switch="if_on_data"),
    "if_on_new_tokens": lambda: Plain(switch="if_on_new_tokens"),
    "if_around_a_node": lambda: Plain(changes_at=SWITCH),
    "where": lambda: Plain(switch="where"),
    "for_one_length": lambda: Plain(switch="for_one_length"),
    "at_each_length": lambda: Plain(switch="at_each_length"),
    "window": lambda: Plain(switch="window"),
    "merged": lambda: Plain(switch="where", merged=True),
    "where_with_sizes_from_data": lambda: Plain(switch="where", counts_mask=True),
    "never_paged": lambda: Plain(switch="where", alibi=True),
    "built": lambda: Built(positions=False, switch="if"),
    "built_with_rotary_nodes": lambda: Built(switch="if"),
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


@pytest.mark.parametrize("name", SWITCHING)
def test_across_a_switch_each_token_is_that_of_the_whole_text(tmp_path, name):
    model = SWITCHING[name]().build()
    generator = tilewright.Generator(saved(tmp_path, model), threads=1)
    # One stays short, one crosses in its reply, one is just past, and one has two chunks.
    prompts = [PROMPTS[3][:length] for length in (3, SWITCH - 3, SWITCH + 1, 270)]
    wanted = [greedy(model, prompt, NEW, keeps_cache=False)[0] for prompt in prompts]
    assert generator.generate(prompts, NEW) == wanted
    for i in (0, 1, 3, 2, 1):
        assert list(generator.stream(prompts[i], NEW)) == wanted[i]
    for prompt in prompts:
        np.testing.assert_allclose(generator.logits(prompt), runner(model)(prompt)[0], atol=2e-4)


@pytest.mark.parametrize("name", ["if", "where", "window", "if_on_new_tokens", "built"])
def test_pages_serve_up_to_a_switch(tw, tmp_path, name):
    path = saved(tmp_path, SWITCHING[name]().build())
    for count, cache in ((SWITCH, "paged"), (SWITCH + 1, "copied")):
        assert tw.json("generate", path, "--tokens", 1, "--max-new-tokens", count)["cache"] == cache


@pytest.mark.parametrize("name", [*COPIED, "if", "if_on_data", "where", "merged", "built"])
def test_a_copied_cache_is_kept_where_nothing_switches(tw, tmp_path, name):
    """After the prompt, each step that is compiled takes one token."""
    path = saved(tmp_path, (COPIED | SWITCHING)[name]().build())
    prompt = flags([PROMPTS[3][:30]])
    done = tw.call("generate", path, *prompt, "--max-new-tokens", 4, "--dump", "graph")
    lengths = re.findall(r"input 'input_ids' : int64\[1,(\d+)\]", done.stdout + done.stderr)
    assert set(lengths[lengths.index("30") :]) == {"30", "1"}


def test_a_failure_of_the_target_is_no_reason_to_copy_the_cache(tw, tmp_path):
    """The process is past this limit from the start, but only pages are held to it that early."""
    arguments = [{resource.RLIMIT_RSS: 1 << 20}, "generate", "model.onnx", "--tokens", 1]
    saved(tmp_path, Plain(alibi=True).build())
    call_within(tw, *arguments, status=0)
    saved(tmp_path, Plain().build())
    assert "more pages for the cache" in call_within(tw, *arguments)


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
