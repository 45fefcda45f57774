"""Builds a grammar in llguidance's dialect of Lark, within limits that keep it quick."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .._native import Error
from ._schemas import Schema

MOST_SCHEMA_BYTES = 1 << 17
MOST_SCHEMA_DEPTH = 40
# llguidance's time grows faster than these two.
MOST_SCHEMA_OBJECTS = 2000
MOST_PATTERN_PROPERTIES = 64
# It follows references by recursion, and a long chain of them would overflow the stack.
MOST_REFERENCE_LEVELS = 1200

# With free white space, small models write nothing else.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_REFERENCE = '"$ref": "#'
ANY_TEXT = "/(?s:.*)/"


def require_small(schema: object) -> None:
    level: list[Any] = [schema]
    parts = patterns = reach = 0
    for depth in range(MOST_SCHEMA_DEPTH + 1):
        objects = [each for each in level if isinstance(each, Mapping)]
        parts += len(objects)
        patterns += sum(
            len(each["patternProperties"])
            for each in objects
            if isinstance(each.get("patternProperties"), Mapping)
        )
        reach += depth * sum("$ref" in each for each in objects)
        lists = [each for each in level if isinstance(each, list | tuple)]
        level = [each for group in [*(one.values() for one in objects), *lists] for each in group]
    if level:
        raise Error(f"the schema is nested past the limit of {MOST_SCHEMA_DEPTH} levels")
    for found, most, what in [
        (parts, MOST_SCHEMA_OBJECTS, "objects"),
        (patterns, MOST_PATTERN_PROPERTIES, "patternProperties"),
        (reach, MOST_REFERENCE_LEVELS, "levels, added up over each $ref"),
    ]:
        if found > most:
            raise Error(f"the schema is past the limit of {most:,} {what}")


def json_rule(schema: Schema, is_lenient: bool = False, root: Schema | None = None) -> str:
    """A lenient one ignores the keywords that llguidance cannot enforce.

    If the schema is a part of `root`, its references lead there.
    """
    if root is None:
        require_small(schema)
    whole = {
        **schema,
        "x-guidance": _SPACING | {"lenient": is_lenient, "coerce_one_of": is_lenient},
    }
    try:
        text = json.dumps(whole, allow_nan=False)
        if root is not None and _REFERENCE in text:
            text = json.dumps(whole | {"$defs": {"root": root}}, allow_nan=False)
            text = text.replace(_REFERENCE, _REFERENCE + "/$defs/root")
    except (TypeError, ValueError) as error:
        raise Error(f"the schema is not JSON: {error}") from None
    return "%json " + text


def unfollowable(message: str) -> Error:
    """From a message of llguidance's."""
    reason = message.partition("\n")[0]
    reason = reason.split("failed to compile JSON schema: ")[-1]  # After a place in Lark.
    return Error(f"the schema cannot be followed: {reason}")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def either(*choices: str) -> str:
    return f"({' | '.join(choices)})"


def any_of(marks: Iterable[str]) -> str:
    return either(*map(quoted, marks))


class Rules:
    """Each method gives the name of the rule that it adds."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[str, str] = {}  # Of the rules that `add` made, by their bodies.
        self._count = self._bytes = 0

    def new_name(self) -> str:
        self._count += 1
        return f"rule_{self._count}"

    def define(self, name: str, body: str, attribute: str = "") -> str:
        self._lines.append(f"{name}{attribute}: {body}")
        self._bytes += len(self._lines[-1])
        if self._bytes > MOST_SCHEMA_BYTES:
            raise Error(f"the schemas are past the limit of {MOST_SCHEMA_BYTES:,} bytes")
        return name

    def add(self, body: str, attribute: str = "") -> str:
        if body not in self._names:
            self._names[body] = self.define(self.new_name(), body, attribute)
        return self._names[body]

    def up_to(self, end: str, text: str = ANY_TEXT, bad_start: str = "") -> str:
        """A text through the first `end`, unless it begins with `bad_start`. All are patterns."""
        body = f"({text} {end})" + (bad_start and f" & ~({bad_start} {ANY_TEXT})")
        return self.add(body, "[lazy]")

    def grammar(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])
