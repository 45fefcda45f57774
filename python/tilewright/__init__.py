"""Runs ONNX models on a simulated Graphcore IPU21, or natively on the CPU.

session = tilewright.InferenceSession("model.onnx", target="cpu")
outputs = session.run(None, {"input_ids": ids})
new_tokens = tilewright.Generator("HuggingFaceTB/SmolLM2-135M-Instruct").generate([[1, 2, 3]])
"""

from ._generator import Generator
from ._native import Error, TokenLogprobs, Update, Usage
from ._native import version as __version__
from ._requests import RequestOptions
from ._session import InferenceSession, NodeArg

__all__ = [
    "Error",
    "Generator",
    "InferenceSession",
    "NodeArg",
    "RequestOptions",
    "TokenLogprobs",
    "Update",
    "Usage",
    "__version__",
]
