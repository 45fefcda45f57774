"""GGUF files: their weights, their families, and those that are refused."""

import struct

import gguf
import ml_dtypes
import numpy as np
import pytest

import tilewright
from checkpoints import CONFIGS, RECORDED_ROWS, TEXT, recorded, write_folder
from ggufs import (
    BLOCK_TYPES,
    Type,
    converted,
    llama_of,
    random_blocks,
    write_case,
    write_gguf,
    write_mixture,
)


def logits_of(path, text=TEXT, **options):
    return tilewright.Generator(path, threads=2, **options).logits(text)


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_weights_have_the_values_that_the_gguf_package_finds(tmp_path, name):
    """Token t's logits are 16 times column t of the output layer, since the layer adds nothing."""
    blocks = random_blocks(name, 256, 256)
    special = {"token_embd": 16 * np.eye(256, dtype=np.float32), "output": blocks}
    keys, tensors = llama_of(256, 256, lambda name, *shape: special.get(name, np.zeros(shape, "f")))
    keys["attention.layer_norm_rms_epsilon"] = 0.0
    path = write_gguf(tmp_path / "model.gguf", "llama", keys, tensors)
    wanted = 16 * gguf.dequantize(*blocks).T
    np.testing.assert_array_equal(logits_of(path, range(256), precision="f32"), wanted)
    assert relative_error(logits_of(path, range(256)), wanted) < 1e-6


def test_a_mixture_of_types_keeps_its_size_and_is_near_float32(tw, tmp_path):
    path, floats = write_mixture(tmp_path / "model.gguf")
    wanted = logits_of(floats)
    assert relative_error(logits_of(path, precision="f32"), wanted) < 1e-5
    found = logits_of(path)
    assert relative_error(found, wanted) < 0.04
    for precision in ("bf16", "int8", "int4"):
        np.testing.assert_array_equal(logits_of(path, precision=precision), found)
    report = tw.json("generate", path, "--tokens", "1,2", "--max-new-tokens", 3, "--no-speculation")
    assert report["weight_bytes"] < 1.2 * path.stat().st_size  # Columns are padded, 256 to 288.


def test_a_row_does_not_depend_on_the_others_of_its_step(tmp_path):
    path, _ = write_mixture(tmp_path / "model.gguf")
    plain = tilewright.Generator(path, speculation=False)
    alone = [plain.generate([TEXT[:n]], 20)[0] for n in (70, 3, 9)]
    assert tilewright.Generator(path).generate([TEXT[:70], TEXT[:3], TEXT[:9]], 20) == alone


def test_the_simulated_chip_takes_a_quantised_file(tw, tmp_path):
    path, _ = write_mixture(tmp_path / "model.gguf")
    flags = ["--tokens", "1,2,3", "--max-new-tokens", 2, "--target", "ipu21", "--tiles", 32]
    assert tw.json("generate", path, *flags, "--check")["min_cosine"] > 0.999


CASES = "llama llama_tied_with_biases llama_linear llama_3 mistral mistral_by_layer qwen2_yarn"
CASES += " qwen3 gemma phi phi3 phi3_long gpt2 phi3_stretched"
CASES += " smollm3 ministral olmo2 granite granitemoe granite4 granite4_hybrid mixtral qwen3_moe"
CASES += " lfm2 lfm2_with_biases qwen3_5 qwen3_5_moe gemma4 gemma4_moe"


@pytest.mark.parametrize("case", CASES.split())
def test_logits_equal_those_of_transformers(tmp_path, case):
    found = logits_of(write_case(tmp_path / "model.gguf", case))
    np.testing.assert_allclose(found[RECORDED_ROWS], recorded(case)["logits"], atol=1e-4)


@pytest.mark.parametrize("case", ["gemma2", "gemma3", "gemma3_by_layer"])
def test_gemma_scales_its_scores_by_the_size_of_a_head(tmp_path, case):
    folder = write_folder(tmp_path / "model", case, query_pre_attn_scalar=CONFIGS[case]["head_dim"])
    found = logits_of(write_case(tmp_path / "model.gguf", case))
    np.testing.assert_allclose(found, logits_of(folder), atol=1e-4)


def test_the_first_files_of_gemma_2_have_its_usual_window(tmp_path):
    def last_logits(window):
        keys = {"attention.sliding_window": window, "context_length": 8192}
        return (
            tilewright.Generator(write_case(tmp_path / f"{window}.gguf", "gemma2", keys))
            .logits(TEXT * 54)[-1]
            .tolist()
        )

    assert last_logits(None) == last_logits(4096) != last_logits(8192)


YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0}
YARN |= {"rope.scaling.original_context_length": 4096}


def test_gpt_oss_has_its_usual_limit_and_ramp(tmp_path):
    found = logits_of(write_case(tmp_path / "model.gguf", "gpt_oss", YARN))
    folder = write_folder(tmp_path / "model", "gpt_oss", swiglu_limit=7.0)
    np.testing.assert_allclose(found, logits_of(folder), atol=1e-4)


def test_experts_keep_their_blocks(tmp_path):
    stacks = {
        name: gguf.quantize(x, Type.Q4_0)
        for name, x in converted("gpt_oss")[2].items()
        if name.endswith("_exps.weight")
    }
    coded = write_case(
        tmp_path / "a.gguf", "gpt_oss", tensors={k: (x, Type.Q4_0) for k, x in stacks.items()}
    )
    floats = write_case(
        tmp_path / "b.gguf",
        "gpt_oss",
        tensors={k: gguf.dequantize(x, Type.Q4_0) for k, x in stacks.items()},
    )
    exact, near = (tilewright.Generator(coded, precision=p).logits(TEXT) for p in ("f32", None))
    np.testing.assert_allclose(exact, logits_of(floats), atol=1e-4)
    assert 0 < np.median(abs(near - exact)) < 0.02


def test_sixteen_bits_shards_and_any_name_give_the_same_model(tmp_path):
    wanted = logits_of(write_case(tmp_path / "model.gguf"))
    matrices = {name: x for name, x in converted("llama")[2].items() if x.ndim == 2}
    halves = {name: x.astype(np.float16) for name, x in matrices.items()}
    brains = {k: (x.astype(ml_dtypes.bfloat16).view("u1"), Type.BF16) for k, x in matrices.items()}
    write_case(tmp_path / "parts.gguf", split_max_tensors=8, small_first_shard=True)
    for path in [
        write_case(tmp_path / "sha256-0123", tensors=halves),
        write_case(tmp_path / "b.gguf", tensors=brains, keys={"attention.head_count": [4, 4]}),
        tmp_path / "parts-00001-of-00004.gguf",
        tmp_path / "parts-00003-of-00004.gguf",
    ]:
        np.testing.assert_allclose(logits_of(path), wanted, atol=1e-5)
    (tmp_path / "parts-00002-of-00004.gguf").rename(tmp_path / "moved.gguf")
    with pytest.raises(tilewright.Error, match=r"cannot read '.*parts-00002-of-00004.gguf'"):
        tilewright.Generator(tmp_path / "parts-00001-of-00004.gguf")
    with pytest.raises(tilewright.Error, match=r"its name must end in '-00002-of-00004.gguf'"):
        tilewright.Generator(tmp_path / "moved.gguf")


def test_a_text_stops_at_the_end_of_a_turn_too(tmp_path):
    tokens = [f"t{i}" for i in range(40)] + ["<|im_end|>"]
    keys = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.eot_token_id": 7}
    generator = tilewright.Generator(write_case(tmp_path / "model.gguf", keys=keys))
    assert generator.stop_tokens == (2, 7, 40)


def test_a_draft_must_spell_its_tokens_alike(tmp_path):
    def model(name, last):
        tokens = [f"t{i}" for i in range(40)] + [last]
        return write_case(tmp_path / name, keys={"tokenizer.ggml.tokens": tokens})

    tilewright.Generator(model("a.gguf", "x"), draft=model("b.gguf", "[PAD40]"))
    with pytest.raises(tilewright.Error, match='token 40 is "y" and not "x"'):
        tilewright.Generator(model("a.gguf", "x"), draft=model("b.gguf", "y"))


ZEROS = np.zeros(48, np.float32)


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"expert_group_count": 8}, {}, "'expert_group_count' is set, which is not supported"),
        ({"attention.causal": False}, {}, "'attention.causal' is set"),
        ({"block_count": None}, {}, "block_count"),
        ({"attention.head_count": [4, 2]}, {}, "attention.head_count"),
        ({"rope.dimension_count": 6}, {}, "'rope.dimension_count' is not the size of a head"),
        ({"rope.scaling.type": "ntk"}, {}, "'ntk' is not supported"),
        ({"feed_forward_length": 96}, {}, r"'blk.0.ffn_gate.weight' is \[72,48\], but"),
        ({"general.alignment": 24}, {}, "'general.alignment' is 24, which is no power of two"),
        ({}, {"blk.1.ffn_up.weight": None}, "it has no tensor 'blk.1.ffn_up.weight'"),
        ({}, {"blk.1.attn_sinks.weight": ZEROS}, "'blk.1.attn_sinks.weight', which is not supp"),
        ({}, {"rope_freqs.weight": ZEROS[:6]}, "'rope_freqs.weight' must be positive"),
        (
            {},
            {"output.weight": (np.zeros((41, 66), np.uint8), Type.IQ2_XXS)},
            "'output.weight' has the type IQ2_XXS, which is not one of F32, .*MXFP4",
        ),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, keys, tensors, message):
    with pytest.raises(tilewright.Error, match=f"model.gguf': .*{message}"):
        tilewright.Generator(write_case(tmp_path / "model.gguf", "llama", keys, tensors))


def test_another_architecture_is_named_and_run_points_to_generate(tw, tmp_path):
    with pytest.raises(tilewright.Error, match="the architecture 'mamba' is not one of llama, "):
        tilewright.Generator(write_gguf(tmp_path / "model.gguf", "mamba", {}, {}))
    with pytest.raises(tilewright.Error, match=r"is a GGUF file.*\n.*tilewright generate"):
        tilewright.InferenceSession(write_case(tmp_path / "model.gguf"), target="cpu")


def header(tensors, keys, rest=b"", version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys) + rest


def text(words):
    return struct.pack("<Q", len(words)) + words


def entry(name, sizes, kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is no GGUF file"),
        (b"<html>Not found</html>", "it is no GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (header(0, 0, version=1), "GGUF version 1, and not of 2 or 3"),
        (header(0, 0, version=3 << 24), "big-endian"),
        (header(2**63, 0), "tensors, past the limit of 65536"),
        (header(0, 1, struct.pack("<Q", 2**64 - 1)), "the file ends within its header"),
        (header(0, 1, text(b"k") + struct.pack("<I", 13)), "key 'k': its type, 13, is not one"),
        (header(0, 1, text(b"k") + struct.pack("<IIQ", 9, 0, 2**40)), "values, past the limit"),
        (header(0, 1, text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 9), "nests arrays"),
        (header(0, 2, (text(b"k") + bytes(5)) * 2), "key 'k': it is there twice"),
        (header(1, 0, entry(b"t", [1] * 5)), "tensor 't': it has 5 axes"),
        (header(1, 0, entry(b"t", [2**30, 2**30])), "past the limit of 2147483647 elements"),
        (header(1, 0, entry(b"t", [48], 8)), "rows of 48 are not whole Q8_0 blocks of 32"),
        (header(1, 0, entry(b"t", [8], offset=4)), "offset, 4, is no multiple of 32"),
        (header(1, 0, entry(b"t", [99]) + bytes(64)), "may have been cut short"),
        (header(2, 0, entry(b"t", [8]) + entry(b"u", [8]) + bytes(99)), "'u' overlaps another"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_its_fault(tmp_path, data, message):
    (tmp_path / "model.gguf").write_bytes(data)
    with pytest.raises(tilewright.Error, match=message):
        tilewright.Generator(tmp_path / "model.gguf")
