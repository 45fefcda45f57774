"""Runs ONNX models on a simulated Graphcore IPU21, or natively on the CPU.

session = tilewright.InferenceSession("model.onnx", target="cpu")
outputs = session.run(None, {"input_ids": ids})
reply = tilewright.Generator("HuggingFaceTB/SmolLM2-135M-Instruct").chat("What is a GPU?")
vectors = tilewright.Embedder("sentence-transformers/all-MiniLM-L6-v2").embed(texts)
"""

from ._generator import Generator
from ._native import Error, TokenLogprobs, Update, Usage
from ._native import version as __version__
from ._requests import RequestOptions
from ._session import InferenceSession, NodeArg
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
