"""What llama.cpp's converter does with experts, recurrent layers and Gemma 4's parts."""

import re

import numpy as np

KEYS = {
    "expert_count": ["num_local_experts", "num_experts"],
    "expert_used_count": ["num_experts_per_tok", "top_k_experts"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": [
        "shared_intermediate_size",
        "shared_expert_intermediate_size",
    ],
    "attention.scale": ["attention_multiplier"],
    "embedding_scale": ["embedding_multiplier"],
    "residual_scale": ["residual_multiplier"],
    "logit_scale": ["logits_scaling"],
    "ssm.state_size": ["mamba_d_state", "linear_key_head_dim"],
    "ssm.group_count": ["linear_num_key_heads"],
    "ssm.time_step_rank": ["mamba_n_heads", "linear_num_value_heads"],
    "shortconv.l_cache": ["conv_L_cache"],
    "attention.shared_kv_layers": ["num_kv_shared_layers"],
    "embedding_length_per_layer_input": ["hidden_size_per_layer_input"],
}


def keys_of_parts(config, weights):
    keys = {key: config[name] for key, names in KEYS.items() for name in names if name in config}
    kind = config["model_type"]
    layers = [f"model.layers.{i}." for i in range(config.get("num_hidden_layers", 2))]
    if kind == "smollm3":
        keys["attention.rope_pattern"] = [True, False]
    if kind == "granitemoehybrid":
        keys["rope.scaling.finetuned"] = config["position_embedding_type"] == "rope"
    if kind.startswith("qwen3_5"):
        keys["ssm.inner_size"] = config["linear_num_value_heads"] * config["linear_value_head_dim"]
    if kind == "lfm2":
        keys["feed_forward_length"] = len(weights[f"{layers[0]}feed_forward.w1.weight"])
        attends = [f"{layer}self_attn.q_proj.weight" in weights for layer in layers]
        keys["attention.head_count_kv"] = [config["num_key_value_heads"] * x for x in attends]
    if kind == "gemma4_text":
        own = config["num_key_value_heads"]
        heads = {
            "sliding_attention": own,
            "full_attention": config.get("num_global_key_value_heads", own),
        }
        keys["attention.head_count_kv"] = [heads[each] for each in config["layer_types"]]
        keys["feed_forward_length"] = [len(weights[f"{x}mlp.up_proj.weight"]) for x in layers]
        keys["attention.key_length_swa"] = config["head_dim"]
        keys["attention.key_length"] = keys["rope.dimension_count"] = config["global_head_dim"]
    return keys


def _with_heads_in_turns(name, array, config):
    """A delta net's value heads, in an order in which key heads can be tiled."""
    heads, key_heads = config["linear_num_value_heads"], config["linear_num_key_heads"]
    if name.endswith("norm.weight"):
        return array
    array = array.T if "out_proj" in name else array
    first = 2 * key_heads * config["linear_key_head_dim"] if re.search("qkv|conv1d", name) else 0
    order = np.arange(first, len(array)).reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1)
    array = array[[*range(first), *order.ravel()]]
    return array.T if "out_proj" in name else array


def weights_of_parts(config, weights):
    """The weights that still need GGUF's names, and the tensors that have them."""
    rest, named = {}, {}
    if config["model_type"] == "gemma4_text":
        pairs = config["global_head_dim"] // 2
        named["rope_freqs.weight"] = np.float32(
            [1 if i < pairs / 4 else 1e30 for i in range(pairs)]
        )
    for name, array in weights.items():
        if ".linear_attn." in name:
            array = _with_heads_in_turns(name, array, config)
        layer, own = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.*)", name).groups()
        found = _converted(
            own, array, lambda old, new, name=name: weights[name.replace(old, new)], config
        )
        if found is None:
            rest[name] = array.squeeze(1) if array.ndim == 3 else array
        else:
            named |= {f"blk.{layer}.{key}": value for key, value in found.items()}
    return rest, named


def _converted(name, array, sibling, config):
    """The tensors of a layer that one of its weights becomes. None if only its name changes."""
    experts = config.get("num_local_experts") or config.get("num_experts")
    if alone := re.search(r"experts\.(\d+)\.(\w+)\.weight", name):
        kind = {"w1": "gate", "w2": "down", "w3": "up"}.get(
            alone[2], alone[2].removesuffix("_proj")
        )
        stack = [sibling(f"experts.{alone[1]}.", f"experts.{i}.") for i in range(experts)]
        return {f"ffn_{kind}_exps.weight": np.stack(stack)}
    if stacked := re.search(
        r"(gate_up_proj|input_linear|down_proj|output_linear)(_bias|\.weight)?$", name
    ):
        if name.startswith("mlp.") and stacked[2] == ".weight":
            return None
        ending = "_exps" if "shared_mlp" not in name else "_shexp" if experts else ""
        ending += ".bias" if stacked[2] == "_bias" else ".weight"
        in_turns = config["model_type"] == "gpt_oss"
        array = array.swapaxes(1, 2) if in_turns and array.ndim == 3 else array
        if stacked[1] in ("down_proj", "output_linear"):
            return {f"ffn_down{ending}": array}
        if config["model_type"] == "gemma4_text":
            return {f"ffn_gate_up{ending}": array}
        gate, up = (array[:, ::2], array[:, 1::2]) if in_turns else np.split(array, 2, axis=-2)
        return {f"ffn_gate{ending}": gate, f"ffn_up{ending}": up}
    if name.endswith("A_log"):
        return {"ssm_a": -np.exp(array)}
    vectors = {
        "dt_bias": "ssm_dt.bias",
        "sinks": "attn_sinks.weight",
        "scale": "ffn_gate_inp.scale",
    }
    vectors |= {
        "per_expert_scale": "ffn_down_exps.scale",
        "layer_scalar": "layer_output_scale.weight",
    }
    last = name.rsplit(".", 1)[-1]
    return {vectors[last]: array} if last in vectors else None
