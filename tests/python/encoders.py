"""Tiny seeded encoders, and what sentence-transformers makes of them.

PyTorch is too large for the checks, so its results are recorded. To add a case, name it in CASES
and run this file where sentence-transformers is installed.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from checkpoints import save_safetensors, seeded

RECORD = Path(__file__).with_name("encoders.json")
WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *(f"w{i}" for i in range(36))]


def text_of(length, seed):
    return " ".join(np.random.default_rng(seed).choice(WORDS[4:], length))


# The longest are past MPNet's farthest bucket, and the last is past every limit.
TEXTS = ["", "W3 [PAD] w5", text_of(140, 1), text_of(200, 2)]
QUERY = text_of(90, 3)

SIZES = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24, "max_position_embeddings": 160, "pad_token_id": 1}
DISTILBERT = {"model_type": "distilbert", "vocab_size": 40, "dim": 16, "n_layers": 2, "n_heads": 2}
DISTILBERT |= {"hidden_dim": 24, "max_position_embeddings": 160, "activation": "relu"}
MODERN = SIZES | {
    "model_type": "modernbert",
    "local_attention": 10,
    "global_attn_every_n_layers": 2,
}
MODERN |= {"local_rope_theta": 50.0, "bos_token_id": 0, "cls_token_id": 0}
MODERN |= {"eos_token_id": 2, "sep_token_id": 2}
FAMILIES = {
    "Bert": SIZES | {"model_type": "bert", "layer_norm_eps": 0.01},
    "Roberta": SIZES | {"model_type": "roberta", "type_vocab_size": 2},
    "XLMRoberta": SIZES | {"model_type": "xlm-roberta", "hidden_act": "gelu_new"},
    "Camembert": SIZES | {"model_type": "camembert"},
    "DistilBert": DISTILBERT,
    "MPNet": SIZES | {"model_type": "mpnet"},
    "ModernBert": MODERN,
}


def modules(pooling, *rest):
    kinds = ["Transformer", "Pooling", *rest]
    listed = [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else ""}
        | {"type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    pooling = {"word_embedding_dimension": 16} | pooling
    return {"modules.json": listed, "1_Pooling/config.json": pooling}


def embedder(family, files=None, **keys):
    return {"config.json": FAMILIES[family] | {"architectures": [f"{family}Model"]} | keys} | (
        files or {}
    )


def reranker(family, labels=1, **keys):
    head = {"architectures": [f"{family}ForSequenceClassification"]}
    head["id2label"] = {str(i): f"LABEL_{i}" for i in range(labels)}
    return {"config.json": FAMILIES[family] | head | keys}


FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens"]
PROMPTED = {"prompts": {"query": "w1 w2 ", "passage": "w9 "}, "default_prompt_name": "query"}
BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
CASES = {
    **{f"{family} embeds": embedder(family) for family in FAMILIES},
    **{f"{family} ranks": reranker(family) for family in FAMILIES},
    "first token": embedder("ModernBert", modules({"pooling_mode": "cls"}, "Normalize")),
    "every pooling, without the prompt": embedder(
        "Bert",
        modules(
            {f"pooling_mode_{each}": True for each in [*FLAGS, "lasttoken"]}
            | {"include_prompt": False}
        )
        | {"config_sentence_transformers.json": PROMPTED},
    ),
    "dense, lower case and short": embedder(
        "DistilBert",
        modules({"pooling_mode": ["max", "mean"]}, "Dense", "Normalize")
        | {"2_Dense/config.json": {"in_features": 32, "out_features": 8, "bias": True}}
        | {"sentence_bert_config.json": {"max_seq_length": 20, "do_lower_case": True}},
    ),
    "three labels": reranker("Bert", 3),
    "mean with biases": reranker(
        "ModernBert",
        classifier_pooling="mean",
        classifier_activation="silu",
        layer_types=["sliding_attention", "full_attention"],
        sbert_ce_default_activation_function="torch.nn.modules.linear.Identity",
        **BIASES,
    ),
}


def is_reranker(case):
    return "id2label" in CASES[case]["config.json"]


def write_texts(folder, case):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    has_types = CASES[case]["config.json"]["model_type"] == "bert"
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]",
        f"[CLS] $A [SEP] $B:{has_types:d} [SEP]:{has_types:d}",
        [("[CLS]", 0), ("[SEP]", 2)],
    )
    settings = {f"{word[1:-1].lower()}_token": word for word in WORDS[:4]}
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 150}
    settings["model_input_names"] = ["input_ids", "attention_mask"] + ["token_type_ids"] * has_types
    files = CASES[case] | {
        "tokenizer_config.json": settings,
        "tokenizer.json": json.loads(tokenizer.to_str()),
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    if "2_Dense/config.json" in files:
        save_weights(folder / "2_Dense", {"linear.weight": (8, 32), "linear.bias": (8,)})


def save_weights(folder, shapes, rename=str, dtype=np.float32):
    weights = {
        rename(name): seeded(name, shape).astype(np.float32) for name, shape in shapes.items()
    }
    # Larger, so that attention is far from even and a wrong position shows.
    weights = {
        name: (each * (3 if each.ndim == 2 else 1)).astype(dtype) for name, each in weights.items()
    }
    save_safetensors(folder / "model.safetensors", weights)


def recorded(case):
    return json.loads(RECORD.read_text())[case]


def write_encoder(folder, case="Bert embeds", **options):
    write_texts(folder, case)
    shapes = recorded(case)["shapes"]
    save_weights(
        folder,
        {name.replace("#", str(i)): shape for name, shape in shapes.items() for i in range(2)},
        **options,
    )
    return folder


def record():
    import no_telemetry  # noqa: F401

    # isort: split
    import sentence_transformers
    import transformers

    lines = []
    for case, files in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_texts(Path(folder), case)
            kind = getattr(transformers, files["config.json"]["architectures"][0])
            weights = kind(transformers.AutoConfig.from_pretrained(folder)).state_dict()
            save_weights(Path(folder), {name: each.shape for name, each in weights.items()})
            if is_reranker(case):
                results = sentence_transformers.CrossEncoder(folder).predict(
                    [(QUERY, text) for text in TEXTS]
                )
            else:
                results = sentence_transformers.SentenceTransformer(folder).encode(TEXTS)
        # ModernBERT's first layer lacks a norm, which is then only one weight too many.
        shapes = {
            name.replace(".0.", ".#.").replace(".1.", ".#."): each.shape
            for name, each in weights.items()
        }
        entry = {"shapes": shapes, "results": np.round(results.astype(float), 5).tolist()}
        lines.append(f'"{case}": {json.dumps(entry, separators=(",", ":"))}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
