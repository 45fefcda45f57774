"""Reads a tokenizer from all the files that describe it, as transformers 5 does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers

from .._hub import TEMPLATE_FILES, read_json
from .._native import Error

# transformers adds the named tokens that a vocabulary lacks in this order, which decides their ids.
_USUAL_NAMES = [f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def _added_token(given: str | Mapping[str, Any], **flags: bool) -> AddedToken:
    if isinstance(given, str):
        return AddedToken(given, **flags)
    own = {name: given[name] for name in _FLAGS if given.get(name) is not None}
    return AddedToken(given["content"], **own | flags)


def _is_class(settings: Mapping[str, Any], name: str) -> bool:
    return settings.get("tokenizer_class") in (name, name + "Fast")


def read_settings(folder: Path) -> dict[str, Any]:
    """special_tokens_map.json and added_tokens.json count only in the older layout."""
    settings: dict[str, Any] = read_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= read_json(folder / "special_tokens_map.json")
    return (_LLAMA_TOKENS if _is_class(settings, "LlamaTokenizer") else {}) | settings


def named_tokens(settings: Mapping[str, Any]) -> dict[str, AddedToken]:
    """Such as "bos_token"."""
    named = dict.fromkeys(_USUAL_NAMES) | {
        k: v for k, v in settings.items() if k.endswith("_token")
    }
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        named |= extra
    return {
        name: _added_token(value, special=True)
        for name, value in named.items()
        if value and isinstance(value, str | dict)
    }


def read_sampling(folder: Path) -> dict[str, Any]:
    """The model's own settings. As in transformers, most count only under `do_sample`."""
    config = read_json(folder / "generation_config.json")
    keys = ["repetition_penalty", *(_SAMPLING_KEYS if config.get("do_sample") else ())]
    own = {key: config[key] for key in keys if config.get(key) is not None}
    return ({"temperature": 1.0} if config.get("do_sample") else {}) | own


def read_templates(folder: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    """By name. Those in Jinja files win, and a processor's counts only if there is no other."""
    paths = {name: folder / file for name, file in TEMPLATE_FILES.items()}
    own = {name: path.read_text("utf-8-sig") for name, path in paths.items() if path.exists()}
    listed = own or settings.get("chat_template")
    listed = listed or read_json(folder / "chat_template.json").get("chat_template") or {}
    if isinstance(listed, list):
        return {each["name"]: each["template"] for each in listed}
    return {"default": listed} if isinstance(listed, str) else dict(listed)


def _add_tokens(tokenizer: tokenizers.Tokenizer, folder: Path, settings: Mapping[str, Any]) -> None:
    named = named_tokens(settings).values()
    keys = ("extra_special_tokens", "additional_special_tokens")
    extra: list[Any] = next(
        (settings[key] for key in keys if settings.get(key) and isinstance(settings[key], list)), []
    )
    special = [*named, *(_added_token(each, special=True) for each in extra)]
    own = tokenizer.get_added_tokens_decoder()
    if "added_tokens_decoder" in settings:
        listed = {
            int(i): _added_token(each) for i, each in settings["added_tokens_decoder"].items()
        }
    else:
        spellings = {each.content for each in special}
        older = read_json(folder / "added_tokens.json").items()
        listed = {i: AddedToken(text, special=text in spellings) for text, i in older} | own
    added = [listed[i] for i in sorted(listed) if repr(listed[i]) != repr(own.get(i))]
    named_spellings = {each.content for each in named}
    for token in added:
        token.special = token.special or token.content in named_spellings
    known = {each.content for each in [*own.values(), *added]}
    tokenizer.add_tokens(added + [each for each in special if each.content not in known])


def sentence_piece_decoder(strips_space: bool) -> decoders.Decoder:
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * strips_space)


def _split_as_llama(tokenizer: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
    """Older files put a space after every special token, which the model was not trained with."""
    adds_space = settings.get("add_prefix_space") is not False
    scheme = ("always" if settings.get("legacy") else "first") if adds_space else "never"
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = sentence_piece_decoder(adds_space)


def normalize_first(tokenizer: tokenizers.Tokenizer, step: normalizers.Normalizer) -> None:
    """Puts a step before the tokenizer's own normalizer, if it has one."""
    own = tokenizer.normalizer
    tokenizer.normalizer = normalizers.Sequence([step] if own is None else [step, own])


def read_tokenizer(folder: Path, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").exists():
        tokenizer = tokenizers.Tokenizer.from_str(
            (folder / "tokenizer.json").read_text("utf-8-sig")
        )
    elif (folder / "vocab.txt").exists():
        words = tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt"))
        tokenizer = tokenizers.Tokenizer.from_str(words.to_str())
    else:
        raise Error(f"'{folder}' has no tokenizer.json; `tilewright generate` takes bare tokens")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
        normalizer.lowercase = settings.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = settings.get("strip_accents", normalizer.strip_accents)
    if (
        _is_class(settings, "LlamaTokenizer")
        and isinstance(tokenizer.model, models.BPE)
        and tokenizer.model.byte_fallback
        and read_json(folder / "config.json").get("model_type") == "llama"
    ):
        _split_as_llama(tokenizer, settings)
    _add_tokens(tokenizer, folder, settings)
    return tokenizer
