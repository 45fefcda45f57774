"""Decoders, reports and failures on cuda, by way of the command."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

from checkpoints import ON_EVERY_TARGET, seeded, weights_of, write_folder
from exports import VOCABULARY, Built, Plain, greedy
from models import Net, encoder, tokens

CUDA = ["--target", "cuda"]
RNG = np.random.default_rng(1)
PROMPTS = [RNG.integers(0, 41, length).tolist() for length in (70, 1, 63, 7, 20)]
WRONG_PRODUCTS, LOST_DOORBELLS, OPEN_GATES = 1, 2, 3


def flags(prompts, count):
    words = [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]
    return [*words, "--max-new-tokens", count, *CUDA]


@pytest.mark.parametrize("case", ON_EVERY_TARGET)
def test_a_ragged_batch_of_each_family_passes_the_check(tw, tmp_path, emulate, case):
    emulate(multiprocessors=[3, 20][len(case) % 2])  # Only the second splits the keys.
    folder = write_folder(tmp_path / "model", case)
    report = tw.json("generate", folder, *flags(PROMPTS[1:4], 5), "--ignore-eos", "--check")
    assert report["relative_error"] < 1e-2 and [len(row) for row in report["tokens"]] == [5] * 3


@pytest.mark.parametrize(("precision", "error"), [("bf16", 4e-2), ("int8", 5e-3), ("int4", 5e-3)])
def test_other_precisions(tw, tmp_path, emulate, precision, error):
    emulate(capability=80)
    arguments = [write_folder(tmp_path / "model"), *flags(PROMPTS, 4), "--precision", precision]
    assert tw.json("generate", *arguments, "--check")["relative_error"] < error


def test_a_gguf_file_of_every_type(tw, tmp_path):
    path, _ = pytest.importorskip("ggufs").write_mixture(tmp_path / "model.gguf")
    report = tw.json("generate", path, *flags([[1, 2, 3]], 2), "--check")
    assert report["relative_error"] < 5e-3


@pytest.mark.parametrize("keys", [{}, {"model_type": "mistral", "sliding_window": 700}])
@pytest.mark.parametrize("multiprocessors", [12, 40])
def test_a_long_context_is_split_between_tasks(tw, tmp_path, emulate, keys, multiprocessors):
    emulate(multiprocessors=multiprocessors)
    folder = write_folder(tmp_path / "model", max_position_embeddings=2000, **keys)
    prompts = [RNG.integers(0, 41, length).tolist() for length in (1100, 254)]
    report = tw.json("generate", folder, *flags(prompts, 6), "--ignore-eos", "--check")
    assert report["relative_error"] < 5e-3


def qwen3_with_heads(folder, heads, kv_heads, size, query_gain=1):
    """A layer with norms of heads, whose keys are as much smaller as its queries are larger."""
    widths = {"q_proj": heads * size, "k_proj": kv_heads * size, "v_proj": kv_heads * size}
    weights = weights_of("qwen3")
    for name in weights:
        *_, module, kind = name.split(".")
        if module in widths:
            weights[name] = seeded(name, (widths[module], 48)[: 1 + (kind == "weight")])
        elif module in ("q_norm", "k_norm"):
            weights[name] = seeded(name, (size,)) * query_gain ** (
                1 if module == "q_norm" else -0.5
            )
        elif (module, kind) == ("o_proj", "weight"):
            weights[name] = seeded(name, (48, heads * size))
    keys = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": size}
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    return write_folder(folder, "qwen3", weights=weights, **keys)


# Groups that fill no tile of queries or several, and heads that take one span, two, or more passes.
@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "precision"),
    [
        (2, 2, 64, "f16"),
        (7, 1, 80, "bf16"),
        (12, 1, 128, "f16"),
        (3, 1, 6, "f16"),
        (2, 1, 256, "f16"),
        (1, 1, 320, "f16"),
    ],
)
@pytest.mark.parametrize("lengths", [(125,), (3, 2), (5, 126, 62)])
def test_attention_appends_its_own_keys(
    tw, tmp_path, emulate, heads, kv_heads, size, precision, lengths
):
    emulate(multiprocessors=24, seed=size)
    folder = qwen3_with_heads(tmp_path / "model", heads, kv_heads, size)
    prompts = [np.random.default_rng(n).integers(0, 41, n).tolist() for n in lengths]
    arguments = [*flags(prompts, 6), "--ignore-eos", "--check", "--precision", precision]
    report = tw.json("generate", folder, *arguments)
    assert report["relative_error"] < (4e-2 if precision == "bf16" else 1e-2)


def test_queries_past_float16_do_no_harm(tw, tmp_path):
    folder = qwen3_with_heads(tmp_path / "model", 2, 1, 32, query_gain=2.0**18)
    on_cpu = tw.json("generate", folder, *flags([[5, 6, 7]], 1)[:-2])
    assert tw.json("generate", folder, *flags([[5, 6, 7]], 1))["tokens"] == on_cpu["tokens"]


def test_the_token_loop_gives_the_tokens_of_single_steps_and_stops_where_they_do(tw, tmp_path):
    folder = write_folder(tmp_path / "model")
    arguments = ["generate", folder, *flags(PROMPTS[2:], 40)]
    # Sampling from one token is greedy too, but the host does it.
    single = tw.json(*arguments, "--ignore-eos", "--top-k", 1)["tokens"]
    assert tw.json(*arguments, "--ignore-eos")["tokens"] == single
    # More stop tokens than the device holds, with the two that matter last.
    for stops in ([single[0][9], single[2][20]], [41] + [single[0][9]] * 40 + [single[2][20]]):
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
        ends = [next((i + 1 for i, t in enumerate(row) if t in stops), 40) for row in single]
        assert tw.json(*arguments)["tokens"] == [
            row[:n] for row, n in zip(single, ends, strict=True)
        ]


@pytest.mark.parametrize(
    ("model", "cache"),
    [
        (Plain(window=7), "paged"),
        (Plain(merged=True), "paged"),
        (Built(positions=False, window=9, softcap=2.0), "paged"),
        (Built(positions=False, bits=4), "paged"),
        (Plain(alibi=True), "copied"),
        (Plain(changes_at=8), "copied"),
    ],
)
def test_exports_give_onnx_runtimes_tokens(tw, tmp_path, model, cache):
    built = model.build()
    onnx.save(built, tmp_path / "model.onnx")
    prompts = [np.random.default_rng(n).integers(0, VOCABULARY, n).tolist() for n in (1, 5, 3)]
    report = tw.json("generate", "model.onnx", *flags(prompts, 6), "--check")
    wanted = [greedy(built, prompt, 6, keeps_cache=False)[0] for prompt in prompts]
    assert (report["cache"], report["tokens"]) == (cache, wanted)


def test_the_token_loop_may_stop_just_before_a_position_that_the_model_lacks(tw, tmp_path):
    model, prompt = Built(positions=False).build(), [i * i % 49 for i in range(309)]
    onnx.save(model, tmp_path / "model.onnx")
    assert "320" in tw.refuses("generate", "model.onnx", *flags([prompt], 40))
    wanted, _ = greedy(model, prompt, 9)
    stop = next(token for i, token in enumerate(wanted) if i > 3 and token not in wanted[:i])
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"eos_token_id": stop}}))
    found = tw.json("generate", "model.onnx", *flags([prompt], 40))["tokens"]
    assert found == [wanted[: wanted.index(stop) + 1]]


def test_reports_and_traces_have_the_devices_tasks(tw, tmp_path):
    pages = ["--report", "report.html", "--trace", "trace.json"]
    for arguments, kernel in (
        (["run", *tw.save(encoder(), tokens(2, 40)), *CUDA], "gemm"),
        (["generate", write_folder(tmp_path / "model"), *flags(PROMPTS[3:], 4)], "paged_attention"),
    ):
        device = tw.json(*arguments, *pages)["device"]
        assert f'"gpu":"{device}"' in (tmp_path / "report.html").read_text()
        assert kernel in (tmp_path / "trace.json").read_text()
        assert tw.json("swimlane", "trace.json")["tasks"] > 10


@pytest.mark.parametrize(("length", "live"), [(5, 1), (200, 2)])
def test_only_the_live_parts_of_an_attention_wait(tw, tmp_path, emulate, length, live):
    emulate(multiprocessors=60)
    folder = qwen3_with_heads(tmp_path / "model", 8, 1, 64)  # So many queries go through a join.
    tw.call("generate", folder, *flags([[3] * length], 3), "--ignore-eos", "--trace", "trace.json")
    parts = [
        event["args"]
        for event in tw.read_json("trace.json")["traceEvents"]
        if event.get("cat") == "task" and event["name"].startswith("paged_attention")
    ]
    last_step = sorted(parts, key=lambda part: part["task"])[-2 * 16 :]
    assert [bool(part["producers"]) for part in last_step] == 2 * [i < live for i in range(16)]


def test_a_bad_index_names_its_input(tw):
    feed = tokens(2, 5)
    feed["input_ids"][1, 3] = 11
    message = tw.refuses("run", *tw.save(encoder(), feed), *CUDA)
    assert "input 'input_ids': index 11 is out of range for an axis of 11 entries" in message


def test_keys_past_float16_are_refused_and_bf16_takes_them(tw, tmp_path):
    weights = weights_of("llama")
    weights["model.layers.0.self_attn.v_proj.weight"] *= 2**20
    weights["model.layers.0.self_attn.o_proj.weight"] /= 2**20
    arguments = ["generate", write_folder(tmp_path / "m", weights=weights), *flags([[1, 2]], 3)]
    assert "past float16's largest" in tw.refuses(*arguments)
    long_prompt = flags([[1] * 20], 1)  # Its append is a task of its own.
    assert "past float16's largest" in tw.refuses(*arguments[:2], *long_prompt)
    tw.call(*arguments, "--precision", "bf16", "--check")


def test_damaged_weights_are_named(tw, tmp_path):
    folder = write_folder(tmp_path / "whole", "gpt2")
    (wanted,) = tw.json("generate", folder, *flags([[3]], 9), "--ignore-eos")["tokens"]
    weights = weights_of("gpt2", ml_dtypes.bfloat16)
    weights["transformer.wpe.weight"][5] = np.nan  # Only the token loop gets that far.
    folder = write_folder(tmp_path / "damaged", "gpt2", weights=weights)
    assert tw.json("generate", folder, *flags([[3]], 5), "--ignore-eos")["tokens"] == [wanted[:5]]
    assert "position 6 are not finite" in tw.refuses(
        "generate", folder, *flags([[3]], 9), "--ignore-eos"
    )


def test_too_little_memory(tw, sabotage):
    sabotage(memory=30 << 20)
    message = tw.refuses("run", "builtin:minilm-l6", *CUDA)
    assert "allocating" in message and "free: out of memory" in message


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (WRONG_PRODUCTS, "first run, so it gives no result: gemm of node 'MatMul_"),
        (OPEN_GATES, "one launch gives other bits than a launch for each operator"),
        (LOST_DOORBELLS, "waited over 30000 ms for "),
    ],
)
def test_a_faulty_device_gives_an_error_and_no_result(tw, tmp_path, sabotage, fault, message):
    net = Net()
    x = net.x(40, 64)
    for _ in range(4):
        x = net.Tanh(net.linear(x, 64, 64))
    sabotage(fault=fault, multiprocessors=7)
    assert message in tw.refuses(
        "run", *tw.save(net.model(x), net.inputs), *CUDA, "--outputs", "out"
    )
    assert not (tmp_path / "out").exists()


def test_a_later_run_that_differs_from_the_first_gives_no_result(tw, tmp_path, sabotage):
    net = Net()
    arguments = [*tw.save(net.model(net.linear(net.x(4, 64), 64, 64)), net.inputs), *CUDA]
    sabotage(fault=WRONG_PRODUCTS, sound_launches=20)
    assert tw.json("run", *arguments, "--runs", 2)["runs_agree"]
    message = tw.refuses("run", *arguments, "--runs", 30, "--outputs", "out")
    assert "gave other bits than the first" in message
    assert not (tmp_path / "out").exists()


def test_random_values_are_no_disagreement(tw):
    net = Net()
    y = net.linear(net.RandomNormalLike(net.x(4, 64)), 64, 64)
    report = tw.json("run", *tw.save(net.model(y), net.inputs), *CUDA, "--runs", 3, "--check")
    assert report["runs_agree"]
