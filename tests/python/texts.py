"""Tiny tokenizers and chat models, and the prompts that transformers makes with them.

To add a case, name it in CASES and run this file where transformers is installed.
"""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from checkpoints import save_safetensors, seeded

RECORD = Path(__file__).with_name("texts.json")
CHATML = (
    "{% if tools %}<|start|>Call these in <tool_call> tags: {{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SPECIAL = ["<|start|>", "<|end|>", "<tool_call>", "</tool_call>"]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Is it <b>warm</b> in the café?",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "maxLength": 8}, "days": {"enum": [1, 2]}},
            "required": ["city"],
        },
    },
}


def byte_level(words=()):
    """With a token for each byte, and for each of these words or parts of characters."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    both = spell.pre_tokenize_str("世界")[0][0]
    pieces = [*letters, "Ġ<", both[:5], both[2:], *(spell.pre_tokenize_str(w)[0][0] for w in words)]
    vocabulary = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("Ġ", "<")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = spell, decoders.ByteLevel()
    return tokenizer


def sentencepiece():
    """As Llama 2's file has it."""
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{i:02X}>" for i in range(256)),
        *"▁abcdefghi<>/s",
        "▁a",
        "▁h",
    ]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "h")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(pieces[:3])
    return tokenizer


def write_files(folder, tokenizer, files):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return folder


def write_chat_model(folder, script=None, template=CHATML, context=2000, marks=()):
    """A seeded Llama, or else one that always says the script's pieces, which must all differ."""
    special = [*SPECIAL, *marks]
    tokenizer = byte_level([each for each in script or () if each not in special])
    tokenizer.add_special_tokens(special)
    size = tokenizer.get_vocab_size()
    width = size if script else 32
    shapes = {"model.embed_tokens": (size, width), "lm_head": (size, width), "model.norm": (width,)}
    layer = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    layer |= {
        f"{name}_proj": (32, width)
        for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up")
    }
    layer |= {"self_attn.o_proj": (width, 32), "mlp.down_proj": (width, 32)}
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    weights = {f"{name}.weight": seeded(f"{name}.weight", shape) for name, shape in shapes.items()}
    end = tokenizer.token_to_id("<|end|>")
    if script:
        spell = tokenizer.pre_tokenizer.pre_tokenize_str
        tokens = [tokenizer.token_to_id(spell(piece)[0][0]) for piece in script]
        weights = {
            name: np.full(each.shape, each.ndim == 1, float) for name, each in weights.items()
        }
        weights["model.embed_tokens.weight"] = np.eye(size)
        weights["lm_head.weight"][tokens[0]] = 1
        for before, after in itertools.pairwise([*tokens, end]):
            weights["lm_head.weight"][after, before] = 2
    config = {"model_type": "llama", "vocab_size": size, "hidden_size": width, "head_dim": 16}
    config |= {"intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= {"max_position_embeddings": context, "eos_token_id": end}
    write_files(folder, tokenizer, {"config.json": config, "chat_template.jinja": template})
    save_safetensors(
        folder / "model.safetensors", {k: v.astype(np.float32) for k, v in weights.items()}
    )
    return folder


def settings(template, **keys):
    return {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "chat_template": template,
        }
        | keys
    }


MESSAGES = [
    {"role": "user", "content": " hi é "},
    {
        "role": "assistant",
        "content": "a",
        "reasoning": "c",
        "tool_calls": [{"function": {"name": "f", "arguments": {"b": "<é>", "a": 1}}}],
    },
    {"role": "tool", "content": "b"},
]
TURNS = "{{ bos_token }}{% for m in messages %}<t> {{ m.content }} <u>{{ eos_token }}{% endfor %}"
ADDED = {"260": {"content": "<u>", "lstrip": True}, "259": {"content": "<t>", "special": True}}
LLAMA = {"config.json": {"model_type": "llama"}}
TOOLS = {"tools": [WEATHER]}
# A tokenizer, its other files, and the keywords of apply_chat_template.
CASES = {
    "tools": (byte_level, settings(CHATML, additional_special_tokens=SPECIAL), TOOLS),
    "no generation prompt": (byte_level, settings(CHATML), {"add_generation_prompt": False}),
    "added_tokens_decoder": (
        byte_level,
        settings(TURNS, added_tokens_decoder=ADDED, eos_token="<e>"),
        {},
    ),
    "the older files": (
        byte_level,
        settings(TURNS, eos_token="<x>")
        | {
            "special_tokens_map.json": {
                "bos_token": {"content": "<b>", "rstrip": True},
                "eos_token": "<e>",
            }
        }
        | {"added_tokens.json": {"<u>": 260, "<t>": 259}},
        {},
    ),
    "named extra tokens": (
        byte_level,
        settings(
            "{{ image_token }}{{ turn_token }}",
            extra_special_tokens={"turn_token": "<t>"},
            image_token="<i>",
        ),
        {},
    ),
    "documents and variables": (
        byte_level,
        settings("{{ tools is none }}{{ documents | tojson(indent=1) }}{{ mood }}"),
        {"documents": [{"title": "é", "text": "b"}], "mood": "calm"},
    ),
    "the generation tag": (
        byte_level,
        settings("x")
        | {
            "chat_template.jinja": "{% for m in messages %}\r\n  {% generation %}\r\n"
            "{{ m.content }}{% endgeneration %}\r\n"
            "{% if loop.index == 2 %}{% break %}{% endif %}{% endfor %}"
        },
        {},
    ),
    "the names of thinking": (
        byte_level,
        settings("{% for m in messages %}{{ m.thinking }},{{ m.reasoning_content }};{% endfor %}"),
        {},
    ),
    "a listed template for tools": (
        byte_level,
        settings([{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]),
        TOOLS,
    ),
    "a file for tools": (
        byte_level,
        settings("a")
        | {"chat_template.jinja": "b", "additional_chat_templates/tool_use.jinja": "c"},
        TOOLS,
    ),
    "Llama's spaces": (
        sentencepiece,
        LLAMA | settings(TURNS, tokenizer_class="LlamaTokenizer"),
        {},
    ),
    "Llama's legacy spaces": (
        sentencepiece,
        LLAMA | settings(TURNS, tokenizer_class="LlamaTokenizerFast", legacy=True),
        {},
    ),
    "Mistral's spaces": (
        sentencepiece,
        {"config.json": {"model_type": "mistral"}}
        | settings(TURNS, tokenizer_class="LlamaTokenizer", bos_token="<s>", eos_token="</s>"),
        {},
    ),
}


def record():
    import no_telemetry  # noqa: F401

    # isort: split
    import transformers

    lines = []
    for case, (make, files, keywords) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                write_files(Path(folder), make(), files)
            )
        tokens = tokenizer.apply_chat_template(
            MESSAGES, **{"add_generation_prompt": True} | keywords
        )["input_ids"]
        lines.append(f'"{case}": {json.dumps(tokens, separators=(",", ":"))}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
