"""Loads a model as the kind that its files say it is."""

from typing import Any

from .._generator import Generator
from .._hub import GgufFiles, ModelFiles, ModelName, find_model
from .._native import Error, check_decoder_config
from ..encoders import Embedder, Reranker, is_reranker

Model = Generator | Embedder | Reranker

# Encoders run on cpu, which has neither of these for them.
_NEAREST_PRECISION = {"int4": "int8", "f16": "bf16"}


def _is_language_model(files: ModelFiles) -> bool:
    if isinstance(files, GgufFiles):
        return True
    if files.has("modules.json"):
        return False
    config = files.read("config.json")
    if names := str(config.get("architectures") or ""):
        return any(
            end in names for end in ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
        )
    try:
        check_decoder_config(files.folder)
    except Error:
        return files.has("generation_config.json") or files.has("genai_config.json")
    return True


def load_model(model: ModelName, *, revision: str | None = None, **options: Any) -> Model:
    """`options` are those of Generator. An encoder takes only `threads` and `precision`."""
    files = find_model(model, revision)
    files.fetch_tokenizer()
    if _is_language_model(files):
        return Generator(files, **options)
    precision: Any = _NEAREST_PRECISION.get(str(options.get("precision")), options.get("precision"))
    kind = Reranker if is_reranker(files) and not files.has("1_Pooling/config.json") else Embedder
    return kind(files, threads=options.get("threads", 0), precision=precision)
