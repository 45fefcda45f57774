"""What a caller may ask of one request, and its translation for the native generator."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import count
from ._native import Error

_LARGEST_TOKEN = 2**63 - 1

AllowedTokens = Callable[[list[int]], Iterable[int] | None]


class RequestOptions(TypedDict, total=False):
    """Each token is the likeliest, unless one of the first four asks for sampling."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    # Gets the reply so far. Gives the tokens that may follow, a boolean for each token, or None.
    allowed_tokens: AllowedTokens | None
    seed: int
    ignore_eos: bool
    stop_tokens: Iterable[int] | None
    logprobs: int | None
    prompt_logprobs: int | None


def token_list(given: Iterable[int], title: str) -> list[int]:
    try:
        tokens = [operator.index(token) for token in given]
    except TypeError as error:
        raise TypeError(f"{title} must be a sequence of token numbers: {error}") from None
    if tokens and max(max(tokens), -min(tokens)) > _LARGEST_TOKEN:
        raise Error(f"{title} has a token that is outside the vocabulary")
    return tokens


def _mask(allowed: AllowedTokens, vocabulary: int, reply: list[int]) -> NDArray[Any] | None:
    if (given := allowed(reply)) is None:
        return None
    values = given if isinstance(given, np.ndarray) else np.array(list(given))
    flags = np.zeros(-(-vocabulary // 32) * 32, bool)
    if values.dtype == bool:
        if values.shape != (vocabulary,):
            raise Error(f"allowed_tokens gave {values.size} booleans, for {vocabulary} tokens")
        flags[:vocabulary] = values
    elif values.size > 0:
        if values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= vocabulary:
            raise Error(f"allowed_tokens gave what is no token in the vocabulary of {vocabulary}")
        flags[values] = True
    return np.packbits(flags, bitorder="little").view(np.uint32)


def native_options(
    max_new_tokens: int, given: RequestOptions, vocabulary: int
) -> _native.GenerateOptions:
    if unknown := given.keys() - RequestOptions.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
    options = _native.GenerateOptions()
    options.max_new_tokens = count("max_new_tokens", max_new_tokens)
    options.ignore_eos = bool(given.get("ignore_eos"))
    options.seed = operator.index(given.get("seed", 0)) % 2**64
    if (stop_tokens := given.get("stop_tokens")) is not None:
        options.stop_tokens = token_list(stop_tokens, "stop_tokens")
    if biases := given.get("logit_bias"):
        tokens = token_list(biases, "logit_bias")
        options.logit_bias = dict(zip(tokens, map(float, biases.values()), strict=True))
    if (allowed := given.get("allowed_tokens")) is not None:
        options.set_mask(functools.partial(_mask, allowed, vocabulary))
    numbers = {name: is_integer for name, (is_integer, _) in _native.sampling_options.items()}
    for name, is_integer in (numbers | {"logprobs": True, "prompt_logprobs": True}).items():
        value: Any = given.get(name)
        if value is not None:
            setattr(options, name, count(name, value) if is_integer else float(value))
    return options
