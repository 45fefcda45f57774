"""What sentence-transformers' modules.json puts after the network: pooling, layers and norms."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._hub import ModelFiles
from .._native import Error

Floats = NDArray[np.float32]
Step = Callable[[Floats], Floats]


def _weighted_mean(rows: Floats, first: int) -> Floats:
    return np.asarray(np.average(rows, axis=0, weights=np.arange(len(rows)) + first + 1))


# Each takes the rows that count, and the position of the first of them.
_POOLS: dict[str, Callable[[Floats, int], Any]] = {
    "cls": lambda rows, _: rows[0],
    "max": lambda rows, _: rows.max(axis=0),
    "mean": lambda rows, _: rows.sum(axis=0) / len(rows),
    "mean_sqrt_len_tokens": lambda rows, _: rows.sum(axis=0) / len(rows) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, _: rows[-1],
}
# Older files have a flag for each, and these are spelled otherwise.
_FLAG_NAMES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}

_ACTIVATIONS: dict[str, Step] = {
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Tanh": np.tanh,
}


def activation_named(name: object) -> Step:
    """Such as "torch.nn.modules.linear.Identity"."""
    if (activation := _ACTIVATIONS.get(str(name).rpartition(".")[2])) is None:
        raise Error(f"the activation '{name}' is not one of {', '.join(_ACTIVATIONS)}")
    return activation


def normalized(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


class Pooling:
    def __init__(self, config: Mapping[str, Any]) -> None:
        flagged = [
            mode for mode in _POOLS if config.get(f"pooling_mode_{_FLAG_NAMES.get(mode, mode)}")
        ]
        modes = config.get("pooling_mode") or flagged or "mean"
        self._modes = list(map(str, modes)) if isinstance(modes, list) else [str(modes)]
        if unknown := set(self._modes) - _POOLS.keys():
            raise Error(f"the pooling mode '{min(unknown)}' is not one of {', '.join(_POOLS)}")
        self._skips_prompt = config.get("include_prompt") is False

    @property
    def reads_only_first_token(self) -> bool:
        return self._modes == ["cls"] and not self._skips_prompt

    def __call__(self, rows: Floats, prompt_tokens: int) -> Floats:
        first = min(prompt_tokens, len(rows) - 1) if self._skips_prompt else 0
        return np.concatenate(
            [_POOLS[mode](rows[first:], first) for mode in self._modes], dtype=np.float32
        )


class _Dense:
    """Its weights are read when it is first used, since they are downloaded last."""

    def __init__(self, files: ModelFiles, path: str) -> None:
        self._files, self._path = files, path
        self._config = files.read(f"{path}/config.json")
        self._activation = activation_named(self._config.get("activation_function", "Tanh"))
        names = {self._config.get(f"module_{end}_name") for end in ("input", "output")}
        if self._config.get("use_residual") or not names <= {None, "sentence_embedding"}:
            raise Error(f"'{path}' has a residual or another input, which is not supported")

    @functools.cached_property
    def _weights(self) -> tuple[Floats, Floats | float]:
        self._files.require(f"{self._path}/model.safetensors", "save it with sentence-transformers")
        read = functools.partial(_native.read_weight, self._files.folder / self._path)
        return read("linear.weight"), read("linear.bias") if self._config.get("bias", True) else 0.0

    def __call__(self, vectors: Floats) -> Floats:
        weight, bias = self._weights
        if weight.shape[1:] != vectors.shape[1:]:
            raise Error(
                f"'{self._path}' has weights {weight.shape} for a width of {vectors.shape[1]}"
            )
        # BLAS would start threads that compete with ours, and its sums depend on the batch.
        return self._activation(np.einsum("ti,oi->to", vectors, weight) + bias)


def module_list(files: ModelFiles) -> list[tuple[str, str]]:
    """The class and the folder of each module after the network."""
    try:
        modules = [
            (each["type"].rpartition(".")[2], str(each["path"]))
            for each in files.read("modules.json", list)
        ]
    except (AttributeError, KeyError, TypeError):
        raise Error(f"'{files.name}': each entry of modules.json needs a type and a path") from None
    if modules[:1] not in ([], [("Transformer", "")]):
        raise Error(f"'{files.name}': modules.json must start with a Transformer with no path")
    return [each for each in modules[1:] if each[0] != "Dropout"]


def read_modules(files: ModelFiles) -> tuple[Pooling, list[Step]]:
    """With no modules.json, a model pools as sentence-transformers would have it."""
    modules = module_list(files)
    if not modules:
        is_causal = "ForCausalLM" in str(files.read("config.json").get("architectures"))
        return Pooling({"pooling_mode": "lasttoken" if is_causal else "mean"}), []
    (first, first_path), *rest = modules
    unknown = [kind for kind, _ in rest if kind not in ("Dense", "Normalize")]
    if first != "Pooling" or unknown:
        name = unknown[0] if first == "Pooling" else first
        raise Error(
            f"'{files.name}' has the module {name}, "
            "but only Pooling, and then Dense and Normalize, are supported"
        )
    files.require(f"{first_path}/config.json")
    steps: list[Step] = [
        _Dense(files, path) if kind == "Dense" else normalized for kind, path in rest
    ]
    return Pooling(files.read(f"{first_path}/config.json")), steps
