"""Checks on options, before they cross into C++."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

from ._native import Error

_Choice = TypeVar("_Choice")


def choose(option: str, given: str | None, choices: Mapping[Any, _Choice]) -> _Choice:
    if given not in choices:
        raise Error(f"{option} is {given!r}, but must be one of {', '.join(map(repr, choices))}")
    return choices[given]


def count(option: str, given: int) -> int:
    if abs(operator.index(given)) >= 2**31:
        raise Error(f"{option} is {given}, which is far out of range")
    return int(given)
