"""Tiny seeded Hugging Face folders, and what transformers makes of them.

PyTorch is too large for the checks, so its logits are recorded. To add a case, name it in CONFIGS
and run this file where transformers is installed.
"""

import json
import re
import struct
import tempfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np

RECORD = Path(__file__).with_name("checkpoints.json")
TEXT = np.random.default_rng(0).integers(0, 41, 80).tolist()
# One in the first page, and one past it and past every window.
RECORDED_ROWS = [2, 79]

SIZES = {
    "vocab_size": 41,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 400,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
GPT2 = {"model_type": "gpt2", "vocab_size": 41, "n_embd": 48, "n_layer": 2, "n_head": 3}
GPT2 |= {"n_positions": 100, "bos_token_id": 1, "eos_token_id": 2}
ORIGINAL = {"original_max_position_embeddings": 32}


def family(model_type, **keys):
    return SIZES | {"model_type": model_type} | keys


CONFIGS = {
    "llama": family("llama", rope_theta=500.0, rms_norm_eps=0.01),
    "llama_tied_with_biases": family(
        "llama", tie_word_embeddings=True, attention_bias=True, mlp_bias=True, head_dim=20
    ),
    "llama_linear": family("llama", rope_scaling={"type": "linear", "factor": 3.0}),
    "llama_dynamic": family(
        "llama", rope_scaling={"rope_type": "dynamic", "factor": 3.0}, hidden_act="relu"
    ),
    "llama_3": family(
        "llama",
        rope_parameters={"rope_type": "llama3", "rope_theta": 200.0, "factor": 8.0, **ORIGINAL}
        | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    ),
    "mistral": family("mistral", sliding_window=7, num_key_value_heads=1),
    "qwen2": family("qwen2", sliding_window=7, use_sliding_window=False, max_window_layers=0),
    "qwen2_window": family("qwen2", sliding_window=7, use_sliding_window=True, max_window_layers=1),
    "qwen2_yarn": family("qwen2", rope_scaling={"type": "yarn", "factor": 4.0, **ORIGINAL}),
    "qwen3": family("qwen3", head_dim=32, attention_bias=True),
    "gemma": family("gemma", head_dim=16, hidden_act="gelu"),
    "gemma2": family(
        "gemma2",
        head_dim=16,
        sliding_window=9,
        query_pre_attn_scalar=12,
        attn_logit_softcapping=1.5,
        final_logit_softcapping=4.0,
    ),
    "gemma3": family(
        "gemma3_text",
        head_dim=16,
        sliding_window=9,
        sliding_window_pattern=2,
        query_pre_attn_scalar=12,
        rope_local_base_freq=50.0,
        rope_scaling={"rope_type": "linear", "factor": 2.0},
    ),
    "gemma3_by_layer": family(
        "gemma3_text",
        head_dim=16,
        sliding_window=70,
        layer_types=["full_attention", "sliding_attention"],
        rope_parameters={
            "full_attention": {"rope_type": "default", "rope_theta": 900.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
        },
    ),
    "phi": family("phi"),
    "phi_with_head_norms": family("phi", qk_layernorm=True, partial_rotary_factor=0.7),
    "phi3": family("phi3", sliding_window=11),
    "phi3_long": family(
        "phi3",
        original_max_position_embeddings=100,
        partial_rotary_factor=0.5,
        rope_scaling={"type": "longrope", "short_factor": [1, 1.5, 2], "long_factor": [2, 4, 8]},
    ),
    "gpt2": GPT2,
    "gpt2_scaled_by_layer": GPT2
    | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 50, "activation_function": "gelu"},
    "mistral_by_layer": family(
        "mistral", head_dim=12, sliding_window=7, layer_types=["attention", "sliding_attention"]
    ),
    "llama_yarn_with_empty_keys": family(
        "llama",
        rope_scaling={"type": "yarn", "factor": 4.0, "truncate": None, "beta_fast": 0, **ORIGINAL}
        | {"mscale": 0, "mscale_all_dim": 2.0, "short_factor": [3] * 6},
    ),
    "gemma3_yarn": family(
        "gemma3_text",
        head_dim=16,
        sliding_window=9,
        sliding_window_pattern=2,
        rope_scaling={"rope_type": "yarn", "factor": 4.0, "truncate": False},
        **ORIGINAL,
    ),
}

GRANITE = {"embedding_multiplier": 3.0, "logits_scaling": 2.0, "residual_multiplier": 0.7}
GRANITE |= {"attention_multiplier": 0.2}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 10, "mamba_chunk_size": 16}
QWEN3_5 = {"head_dim": 16, "linear_key_head_dim": 12, "linear_value_head_dim": 70}
QWEN3_5 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
GEMMA4 = {"head_dim": 8, "global_head_dim": 16, "sliding_window": 9}
GEMMA4 |= {"vocab_size_per_layer_input": 41, "final_logit_softcapping": 4.0}
SLIDES_FIRST = ["sliding_attention", "full_attention"]

# Families with experts, recurrent layers or other parts that Llama lacks.
NEWER_CONFIGS = {
    "smollm3": family("smollm3", no_rope_layer_interval=2),
    "smollm3_window": family(
        "smollm3", no_rope_layers=[0, 1], use_sliding_window=True, sliding_window=7
    ),
    "ministral": family("ministral", head_dim=12, sliding_window=7, layer_types=SLIDES_FIRST),
    "olmo2": family("olmo2"),
    "granite": family("granite", **GRANITE),
    "granitemoe": family("granitemoe", **GRANITE, **EXPERTS),
    "granite4": family(
        "granitemoehybrid",
        **GRANITE | MAMBA,
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=56,
        position_embedding_type="rope",
        layer_types=["attention"] * 2,
    ),
    "granite4_hybrid": family(
        "granitemoehybrid",
        **GRANITE | EXPERTS | MAMBA,
        shared_intermediate_size=56,
        position_embedding_type="nope",
        layer_types=["mamba", "attention"],
    ),
    "granite4_without_attention": family(
        "granitemoehybrid",
        **MAMBA,
        num_local_experts=0,
        shared_intermediate_size=56,
        mamba_n_groups=2,
        mamba_proj_bias=True,
        time_step_limit=[0.6, 0.9],
    ),
    "mixtral": family("mixtral", **EXPERTS, sliding_window=7),
    "qwen3_moe": family(
        "qwen3_moe",
        num_experts=3,
        num_experts_per_tok=2,
        moe_intermediate_size=20,
        norm_topk_prob=True,
    ),
    "qwen3_moe_in_part": family(
        "qwen3_moe",
        num_experts=3,
        num_experts_per_tok=1,
        moe_intermediate_size=20,
        mlp_only_layers=[0],
    ),
    "gpt_oss": family(
        "gpt_oss", **EXPERTS, hidden_size=64, intermediate_size=32, head_dim=16, sliding_window=9
    )
    | {"swiglu_limit": 1.0},
    "lfm2": family("lfm2", full_attn_idxs=[1], block_multiple_of=20),
    "lfm2_with_biases": family(
        "lfm2",
        layer_types=["full_attention", "conv"],
        conv_bias=True,
        conv_L_cache=4,
        block_auto_adjust_ff_dim=False,
    ),
    "qwen3_5": family("qwen3_5_text", **QWEN3_5, full_attention_interval=2),
    "qwen3_5_moe": family(
        "qwen3_5_moe_text",
        **QWEN3_5,
        layer_types=["full_attention", "linear_attention"],
        num_experts=3,
        num_experts_per_tok=2,
        moe_intermediate_size=20,
        shared_expert_intermediate_size=28,
    ),
    "gemma4": family(
        "gemma4_text",
        **GEMMA4,
        num_hidden_layers=4,
        layer_types=SLIDES_FIRST * 2,
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=20,
    ),
    "gemma4_moe": family(
        "gemma4_text",
        **GEMMA4,
        layer_types=SLIDES_FIRST,
        hidden_size_per_layer_input=0,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=4,
        top_k_experts=2,
        moe_intermediate_size=20,
    ),
}
# RECORDED_ROWS are past the length at which their angles change. So is the end of their reply to
# the first PROMPT_TO_GROW tokens.
LONG_ROPE = {"type": "longrope", "short_factor": [1, 1.5, 2] * 2, "long_factor": [2, 4, 8] * 2}
STRETCHED_CONFIGS = {
    "dynamic_stretched": family(
        "llama", max_position_embeddings=40, rope_scaling={"type": "dynamic", "factor": 4.0}
    ),
    "llama_stretched": family("llama", rope_scaling=LONG_ROPE | ORIGINAL),
    "phi3_stretched": family("phi3", rope_scaling=LONG_ROPE, **ORIGINAL),
}
PROMPT_TO_GROW = 25
# Those that cuda and ipu21 refuse, each with the operator that they lack.
ONLY_ON_CPU = {"gpt_oss": "attention_with_sinks"} | {
    case: "causal_conv" for case in NEWER_CONFIGS if re.match("granite4_|lfm2|qwen3_5", case)
}
CONFIGS |= NEWER_CONFIGS
ON_EVERY_TARGET = [case for case in CONFIGS if case not in ONLY_ON_CPU]
CONFIGS |= STRETCHED_CONFIGS

GEMMA_KEYS = {"query_pre_attn_scalar": 3, "final_logit_softcapping": 1.0}
GPT2_KEYS = {
    "n_head": 2,
    "n_embd": 8,
    "n_layer": 1,
    "n_positions": 9,
    "activation_function": "relu",
}
GPT2_KEYS |= {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
BIASES = {"attention_bias": True, "mlp_bias": True}
# Keys that leave a case's logits as they are in transformers. `record` checks that.
NO_CHANGE = [
    ("llama", GEMMA_KEYS | {"hidden_activation": "gelu", "attn_logit_softcapping": 1.0}),
    ("llama", GPT2_KEYS),
    ("llama", {"partial_rotary_factor": 0.5, "qk_layernorm": True, "clip_qkv": 0.1}),
    ("llama", {"is_causal": True, "use_bidirectional_attention": True, "sliding_window": 400}),
    ("llama", {"sliding_window": 8, "layer_types": ["full_attention"] * 2}),
    ("mistral", BIASES | {"use_sliding_window": False, "max_window_layers": 1}),
    ("mistral", {"layer_types": None, "head_dim": 12}),
    ("qwen2", BIASES | {"sliding_window_pattern": 2, "rope_local_base_freq": 5.0}),
    ("gemma", GEMMA_KEYS | {"hidden_activation": "relu"}),
    ("gemma2", {"sliding_window_pattern": 1, "hidden_act": "relu", "mlp_bias": True}),
    ("gemma3_by_layer", {"attn_logit_softcapping": 0.1}),
    ("gemma3_yarn", {"original_max_position_embeddings": 8}),
    ("phi", {"rms_norm_eps": 0.5, "layer_norm_epsilon": 0.5, "hidden_act": "gelu_accurate"}),
    ("phi3", BIASES | {"layer_types": ["full_attention"] * 2}),
    ("gpt2", {"n_head": 6, "num_attention_heads": 3, "n_layer": 1, "num_hidden_layers": 2}),
    ("gpt2", {"n_embd": 24, "hidden_size": 48, "n_positions": 9, "max_position_embeddings": 100}),
    ("gpt2", GEMMA_KEYS | {"num_key_value_heads": 1, "head_dim": 4, "layer_norm_eps": 0.5}),
]


def seeded(name, shape):
    """Bfloat16 holds each value, and so does float16."""
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
    values = values * 0.15 + (len(shape) == 1 and name.endswith(("weight", "scale", "scalar")))
    return np.round(values * 128) / 128


def save_safetensors(path, tensors):
    names = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8", "uint8": "U8"}
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, array in tensors.items():
        places = [end, end := end + array.nbytes]
        header[name] = {"dtype": names[array.dtype.name], "shape": array.shape}
        header[name]["data_offsets"] = places
    text = json.dumps(header).encode()
    data = b"".join(array.tobytes() for array in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def recorded(case):
    return json.loads(RECORD.read_text())[case]


def weights_of(case, dtype=np.float32):
    shapes = {
        name.replace("#", str(layer)): shape
        for name, shape in recorded(case)["shapes"].items()
        for layer in range(CONFIGS[case].get("num_hidden_layers", 2))
    }
    return {name: seeded(name, shape).astype(dtype) for name, shape in shapes.items()}


def write_folder(folder, case="llama", dtype=ml_dtypes.bfloat16, shards=1, weights=None, **keys):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[case] | keys))
    weights = weights or weights_of(case, dtype)
    if shards == 1:
        save_safetensors(folder / "model.safetensors", weights)
        return folder
    places = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(weights)}
    for shard in set(places.values()):
        save_safetensors(folder / shard, {k: v for k, v in weights.items() if places[k] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def in_transformers(case, **keys):
    """The model with seeded weights, and their shapes by the names that its files have."""
    import safetensors.numpy
    import torch
    import transformers

    models = transformers.AutoModelForCausalLM
    with tempfile.TemporaryDirectory() as folder:
        saved, own = Path(folder, "saved"), Path(folder, "own")
        write_folder(own, case, weights={"none": np.zeros(1, np.float32)}, **keys)
        models.from_config(transformers.AutoConfig.from_pretrained(own)).save_pretrained(saved)
        tensors = safetensors.numpy.load_file(saved / "model.safetensors")
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        weights = {name: seeded(name, shape).astype(np.float32) for name, shape in shapes.items()}
        write_folder(own, case, weights=weights, **keys)
        return models.from_pretrained(own, attn_implementation="eager", dtype=torch.float32), shapes


def with_layers_merged(shapes, layers):
    """A name has `#` for its layer if all layers have that weight, in one shape."""
    merged = {}
    for name, shape in shapes.items():
        pattern = re.sub(r"\.\d+\.", ".#.", name, count=1)
        in_all = all(shapes.get(pattern.replace("#", str(i))) == shape for i in range(layers))
        merged[pattern if in_all else name] = shape
    return merged


def record():
    import torch

    def logits_of(case, **keys):
        model, _ = in_transformers(case, **keys)
        return model(torch.tensor([TEXT]), use_cache=False).logits[0, RECORDED_ROWS].tolist()

    for case, keys in NO_CHANGE:
        found, wanted = logits_of(case, **keys), logits_of(case)
        np.testing.assert_allclose(found, wanted, atol=1e-5, err_msg=f"{case} with {keys}")
    lines = []
    for case in CONFIGS:
        model, shapes = in_transformers(case)
        entry = {"shapes": with_layers_merged(shapes, model.config.num_hidden_layers)}
        entry["logits"] = np.round(logits_of(case), 5).tolist()
        if case in STRETCHED_CONFIGS:
            prompt = torch.tensor([TEXT[:PROMPT_TO_GROW]])
            options = {"return_dict_in_generate": True, "output_logits": True, "eos_token_id": None}
            grown = model.generate(prompt, attention_mask=prompt >= 0, max_new_tokens=30, **options)
            entry["reply"] = grown.sequences[0, PROMPT_TO_GROW:].tolist()
            entry["logprobs"] = [round(x.log_softmax(-1).max().item(), 5) for x in grown.logits]
        lines.append(f'"{case}": {json.dumps(entry, separators=(",", ":"))}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
