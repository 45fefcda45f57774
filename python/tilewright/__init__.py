"""Runs ONNX models on a simulated Graphcore IPU21, or natively on the CPU.

session = tilewright.InferenceSession("model.onnx", target="cpu")
outputs = session.run(None, {"input_ids": ids})
reply = tilewright.Generator("HuggingFaceTB/SmolLM2-135M-Instruct").chat("What is a GPU?")
vectors = tilewright.Embedder("sentence-transformers/all-MiniLM-L6-v2").embed(texts)
"""

import importlib
from typing import TYPE_CHECKING

from ._generator import Generator
from ._native import Error, TokenLogprobs, Update, Usage
from ._native import version as __version__
from ._requests import RequestOptions
from ._session import InferenceSession, NodeArg

if TYPE_CHECKING:
    from . import text as text
    from .encoders import Embedder, Reranker

__all__ = [
    "Embedder",
    "Error",
    "Generator",
    "InferenceSession",
    "NodeArg",
    "RequestOptions",
    "Reranker",
    "TokenLogprobs",
    "Update",
    "Usage",
    "__version__",
]


def __getattr__(name: str) -> object:
    """What works on text is imported late, so that the rest starts quickly and needs only NumPy."""
    if name in ("Embedder", "Reranker"):
        return getattr(importlib.import_module(".encoders", __name__), name)
    if name == "text":
        return importlib.import_module(".text", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
