"""The two ways to run an encoder: from its safetensors, or from its ONNX file. Neither pads."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import choose, count
from .._hub import ModelFiles
from .._native import DType, Encoding, Error
from .._session import InferenceSession
from ._items import Item

Precision = Literal["f32", "bf16", "int8"] | None

_PRECISIONS = {None: None, "f32": DType.float32, "bf16": DType.bfloat16, "int8": DType.int8}
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")


class Network(Protocol):
    context: int | None
    is_whole: bool
    """Whether it pools too, so that its results are final."""

    def run(self, items: Sequence[Item]) -> list[NDArray[Any]]:
        """For each item its tokens' rows, or else one vector."""

    def trace(self, path: str | os.PathLike[str]) -> None: ...


class _Packed:
    is_whole = False

    def __init__(
        self, folder: Path, encoding: Encoding, threads: int, precision: Precision, profile: bool
    ) -> None:
        self._encoding = encoding
        self._native = _native.Encoder(folder, encoding, threads, _PRECISIONS[precision], profile)
        self.context: int | None = self._native.context()
        self._has_types = self._native.token_types() > 1

    def run(self, items: Sequence[Item]) -> list[NDArray[Any]]:
        tokens = list(itertools.chain.from_iterable(item.tokens for item in items))
        types = (
            list(itertools.chain.from_iterable(item.types for item in items))
            if self._has_types
            else [0] * len(tokens)
        )
        lengths = [len(item.tokens) for item in items]
        rows = self._native.run(tokens, types, lengths)
        if self._encoding == Encoding.tokens:
            return np.split(rows, np.cumsum(lengths))[:-1]
        return list(
            rows[: len(items), None]
            if self._encoding == Encoding.first_token
            else rows[: len(items)]
        )

    def trace(self, path: str | os.PathLike[str]) -> None:
        self._native.write_trace(path)


class _Exported:
    context: int | None = None

    def __init__(self, path: Path, threads: int, precision: Precision, profile: bool) -> None:
        self._session = InferenceSession(
            path, target="cpu", threads=threads, precision=precision, profile=profile
        )
        self._dtypes = {
            each.name: np.int32 if each.type == "tensor(int32)" else np.int64
            for each in self._session.get_inputs()
        }
        outputs = self._session.get_outputs()
        known = ("sentence_embedding", "logits", "token_embeddings", "last_hidden_state")
        self._output = min(outputs, key=lambda each: (*known, each.name).index(each.name))
        self.is_whole = self._output.name == "sentence_embedding"

    def run(self, items: Sequence[Item]) -> list[NDArray[Any]]:
        results: list[NDArray[Any]] = []
        for length, group in itertools.groupby(items, lambda item: len(item.tokens)):
            tokens, types = zip(*((item.tokens, item.types) for item in group), strict=True)
            known = {
                "input_ids": tokens,
                "token_type_ids": types,
                "attention_mask": np.ones((len(tokens), length)),
                "position_ids": [range(length)] * len(tokens),
            }
            feed = {
                name: np.array(known[name], dtype)
                for name, dtype in self._dtypes.items()
                if name in known
            }
            results.extend(self._session.run([self._output.name], feed)[0].astype(np.float32))
        return results

    def trace(self, path: str | os.PathLike[str]) -> None:
        self._session.trace(path)


def load_network(
    files: ModelFiles, encoding: Encoding, threads: int, precision: Precision, profile: bool
) -> Network:
    """From safetensors if the family is known. Only then are any weights downloaded."""
    choose("precision", precision, _PRECISIONS)
    options = count("threads", threads), precision, bool(profile)
    if os.path.isfile(files.path):
        return _Exported(Path(files.path), *options)
    export = next(filter(files.has, _ONNX_FILES), None)
    advice = f"export it to {_ONNX_FILES[0]} in its folder"
    try:
        _native.check_encoder_config(files.folder)
    except Error as error:
        if export is None:
            raise Error(f"{error}\n  help: {advice}") from None
    else:
        if export is None or files.has(files.weights_name()):
            files.fetch_weights(f"save it with transformers, or {advice}")
            return _Packed(files.folder, encoding, *options)
    files.fetch(f"{export}_data", f"{export}.data", export)
    return _Exported(files.folder / export, *options)
