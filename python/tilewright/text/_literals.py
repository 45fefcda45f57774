"""Reads values as models write them: in JSON, as Python's literals, or in Gemma 4's notation.

Nothing is evaluated, and no text is read more than a few times.
"""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

GEMMA_QUOTE = '<|"|>'
BARE_KEY = re.compile(r"""[^\s:=,"'<>()\[\]{}]+(?: [^\s:=,"'<>()\[\]{}]+)*""")

_T = TypeVar("_T")

_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"[-+]?(?:\d+(\.\d*)?|(\.\d+))([eE][-+]?\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_WORD = re.compile("|".join(_WORDS))
_STRING = re.compile(
    r'''"""((?:[^\\]|\\.)*?)"""|"((?:[^"\\]|\\.)*)"'''
    r"|'''((?:[^\\]|\\.)*?)'''"
    r"|'((?:[^'\\]|\\.|'(?=\w))*)'",  # LFM2.5's template does not escape an apostrophe.
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
_ESCAPED = dict(zip("\\'\"/bfnrt", "\\'\"/\b\f\n\r\t", strict=True))
_JSON = json.JSONDecoder()


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1][1:]
        return chr(int(code, 16)) if code else _ESCAPED.get(escape[1], escape[0])

    # JSON spells some characters as two halves, which this joins.
    halves = _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "surrogatepass")


class Cursor:
    """Each method skips white space first, and raises ValueError for what it cannot read."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._place = 0

    @property
    def rest(self) -> str:
        return self._text[self._place :]

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._place):
            self._place = found.end()
        return found

    def sees(self, mark: str) -> bool:
        self._match(_SPACE)
        return self._text.startswith(mark, self._place)

    def skips(self, mark: str) -> bool:
        if is_there := self.sees(mark):
            self._place += len(mark)
        return is_there

    def expect(self, mark: str) -> None:
        if not self.skips(mark):
            raise ValueError(mark)

    def word(self, pattern: re.Pattern[str]) -> str:
        self._match(_SPACE)
        if not (found := self._match(pattern)):
            raise ValueError(pattern)
        return found[0]

    def until(self, mark: str) -> str:
        """It keeps white space, and passes the mark."""
        start, end = self._place, self._text.index(mark, self._place)
        self._place = end + len(mark)
        return self._text[start:end]

    def items(self, read: Callable[[], _T], closer: str) -> list[_T]:
        found = []
        while not self.skips(closer):
            found.append(read())
            if not self.sees(closer):
                self.expect(",")
        return found

    def members(self, separator: str, closer: str) -> dict[str, Any]:
        def member() -> tuple[str, Any]:
            key = self._string()
            key = self.word(BARE_KEY) if key is None else key
            self.expect(separator)
            return key, self.literal()

        return dict(self.items(member, closer))

    def json(self) -> Any:
        self._match(_SPACE)
        value, self._place = _JSON.raw_decode(self._text, self._place)
        return value

    def _string(self) -> str | None:
        if self.skips(GEMMA_QUOTE):
            return self.until(GEMMA_QUOTE)
        found = self._match(_STRING)
        return _unescaped("".join(found.groups(""))) if found else None

    def literal(self) -> Any:
        if (text := self._string()) is not None:
            return text
        if self.skips("{"):
            return self.members(":", "}")
        for opener, closer in ("[]", "()"):
            if self.skips(opener):
                return self.items(self.literal, closer)
        if number := self._match(_NUMBER):
            return float(number[0]) if any(number.groups()) else int(number[0])
        return _WORDS[self.word(_WORD)]


def literal_or_text(text: str) -> Any:
    """The text itself, unless all of it is one literal."""
    cursor = Cursor(text)
    try:
        value = cursor.literal()
    except (RecursionError, ValueError):
        return text
    return text if cursor.rest.strip() else value
