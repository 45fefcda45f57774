"""Puts what a caller feeds into the form that the native session reads."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import DType, Error

_NATIVE_TYPES = {
    np.dtype(each.name): each
    for each in DType
    if each not in (DType.fp8, DType.bfloat16, DType.int4)
}


def _in_native_type(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """The same values, for another byte order or a width that no model has."""
    reordered = array.dtype.newbyteorder("=")
    if reordered in _NATIVE_TYPES:
        return array.astype(reordered)
    if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
        return array.astype(np.float64)
    raise Error(f"input '{name}' has elements of type {array.dtype}, which no model takes")


def to_input(name: str, value: ArrayLike) -> tuple[str, DType, NDArray[Any]]:
    if not isinstance(name, str):
        raise TypeError(f"an input's name must be a str, not {type(name).__name__}")
    array = np.asarray(value, order="C")
    dtype = _NATIVE_TYPES.get(array.dtype)
    if dtype is None:
        array = _in_native_type(name, array)
        dtype = _NATIVE_TYPES[array.dtype]
    return name, dtype, array
