"""Tiny GGUF files, written with the `gguf` package and laid out as llama.cpp's converter does."""

import re

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from checkpoints import CONFIGS, seeded, weights_of
from gguf_parts import keys_of_parts, weights_of_parts

ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3", "phi": "phi2"}
ARCHITECTURES |= {"ministral": "llama", "mixtral": "llama", "granitemoehybrid": "granitehybrid"}
ARCHITECTURES |= {"qwen3_moe": "qwen3moe", "gpt_oss": "gpt-oss", "gemma4_text": "gemma4"}
ARCHITECTURES |= {"qwen3_5_text": "qwen35", "qwen3_5_moe_text": "qwen35moe"}
BLOCK_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4"]
BLOCK_TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]


def write_gguf(path, architecture, keys, tensors, **options):
    """A key is the architecture's, unless it begins with "general." or "tokenizer.".

    A tensor is an array of floats, or the pair of its bytes and its type.
    """
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        name = key if key.startswith(("general.", "tokenizer.")) else f"{architecture}.{key}"
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _rope(config, size):
    """Its keys and tensors."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    local = rope.get("sliding_attention", {}).get("rope_theta", config.get("rope_local_base_freq"))
    rope = rope.get("full_attention", rope)
    theta = rope.get("rope_theta", config.get("rope_theta"))
    keys = {"rope.freq_base": theta, "rope.freq_base_swa": local}
    kind = rope.get("rope_type", rope.get("type"))
    original = (rope | config).get("original_max_position_embeddings")
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": rope["factor"]}
    keys["rope.scaling.original_context_length"] = original
    if kind == "longrope":
        stretch = config["max_position_embeddings"] / original
        keys["rope.scaling.attn_factor"] = float(np.sqrt(1 + np.log(stretch) / np.log(original)))
        names = ("short", "long")
        return keys, {f"rope_factors_{n}.weight": np.float32(rope[f"{n}_factor"]) for n in names}
    if kind == "llama3":
        turns = original / theta ** (np.arange(0, size, 2) / size) / (2 * np.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return keys, {"rope_freqs.weight": np.float32(1 / ((1 - kept) / rope["factor"] + kept))}
    return keys, {}


def converted(case):
    """The architecture, keys and tensors for one of checkpoints.py's cases."""
    config, weights = CONFIGS[case], weights_of(case)
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    width = config.get("hidden_size") or config["n_embd"]
    heads = config.get("num_attention_heads") or config["n_head"]
    size = config.get("head_dim", width // heads)
    share = config.get(
        "partial_rotary_factor",
        {"phi2": 0.5, "qwen35": 0.25, "qwen35moe": 0.25}.get(architecture, 1),
    )
    is_centred = architecture in ("gpt2", "phi2")
    rope_keys, tensors = _rope(config, size)
    pattern = config.get("sliding_window_pattern")
    if "layer_types" in config:
        pattern = [each == "sliding_attention" for each in config["layer_types"]]
    keys = rope_keys | {
        "block_count": config.get("num_hidden_layers", 2),
        "context_length": config.get("max_position_embeddings") or config["n_positions"],
        "embedding_length": width,
        "feed_forward_length": config.get("intermediate_size", 4 * width),
        "attention.head_count": heads,
        "attention.head_count_kv": config.get("num_key_value_heads"),
        "attention.key_length": config.get("head_dim"),
        "rope.dimension_count": int(size * share),
        f"attention.layer_norm{'' if is_centred else '_rms'}_epsilon": config.get("rms_norm_eps"),
        "attention.sliding_window": config.get("sliding_window"),
        "attention.sliding_window_pattern": pattern,
        "attn_logit_softcapping": config.get("attn_logit_softcapping"),
        "final_logit_softcapping": config.get("final_logit_softcapping"),
        "tokenizer.ggml.eos_token_id": 2,
    }
    family = next(k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(family, keys["block_count"])
    keys |= keys_of_parts(config, weights)
    weights, named = weights_of_parts(config, weights)
    tensors |= named
    for name, array in weights.items():
        if architecture.startswith(("llama", "smollm3", "granite")) and name.split(".")[-2] in (
            "q_proj",
            "k_proj",
        ):
            array = array.reshape(-1, 2, size // 2, *array.shape[1:]).swapaxes(1, 2)
            array = array.reshape(weights[name].shape)
        if re.fullmatch("gemma[23]?|qwen35.*", architecture) and re.search(
            r"(?<!linear_attn\.)norm\.weight$", name
        ):
            array = array + 1
        if architecture == "gpt2" and ".c_" in name:
            array = array.T
        tensors[names.get_name(name, try_suffixes=[".weight", ".bias"])] = array
    return architecture, keys, tensors


def write_case(path, case="llama", keys=(), tensors=(), **options):
    architecture, own_keys, own_tensors = converted(case)
    every = {k: v for k, v in (own_tensors | dict(tensors)).items() if v is not None}
    return write_gguf(path, architecture, own_keys | dict(keys), every, **options)


def random_blocks(name, rows, inputs, seed=0, size=1.0):
    """Random bytes of a type, in which every block stands for values below `size`."""
    weights, length = gguf.GGML_QUANT_SIZES[Type[name]]
    rng = np.random.default_rng(seed)
    wanted, kept = rows * inputs // weights, []
    while sum(map(len, kept)) < wanted:
        blocks = rng.integers(0, 256, (4 * wanted, length), np.uint8)
        with np.errstate(all="ignore"):
            largest = abs(gguf.dequantize(blocks, Type[name])).max(axis=1)
        kept.append(blocks[(largest < size) & (largest > size / 64)])
    return np.concatenate(kept)[:wanted].reshape(rows, -1), Type[name]


def llama_of(vocabulary, width, matrix, layers=1):
    """The keys and tensors of a model whose matrices are `matrix(name, outputs, inputs)`."""
    keys = {"block_count": layers, "context_length": 400, "embedding_length": width}
    keys |= {"feed_forward_length": width, "attention.head_count": width // 32}
    tensors = {name: matrix(name, vocabulary, width) for name in ("token_embd", "output")}
    tensors["output_norm"] = np.ones(width, np.float32)
    for layer in range(layers):
        for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
            tensors[f"blk.{layer}.{name}"] = matrix(f"{name}{layer}", width, width)
        for name in ("attn_norm", "ffn_norm"):
            tensors[f"blk.{layer}.{name}"] = seeded(f"{name}.weight", [width]).astype(np.float32)
    return keys, {f"{name}.weight": tensor for name, tensor in tensors.items()}


def write_mixture(path, types=BLOCK_TYPES):
    """A model with matrices of these types. Also gives a file of their values in float32."""
    turn = iter(range(100))

    def matrix(_, rows, inputs):
        i = next(turn)
        return random_blocks(types[i % len(types)], rows, inputs, i, 0.25)

    keys, tensors = llama_of(41, 256, matrix, layers=2)
    floats = {k: gguf.dequantize(*v) if isinstance(v, tuple) else v for k, v in tensors.items()}
    exact = write_gguf(path.with_name("floats.gguf"), "llama", keys, floats)
    return write_gguf(path, "llama", keys, tensors), exact
