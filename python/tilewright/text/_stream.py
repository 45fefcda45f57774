"""Text as its tokens come."""

import functools
import re
from collections.abc import Collection, Container, Sequence

from ._tokenizer import Tokenizer

_REPLACEMENT = "\ufffd"  # What a character decodes to while some of its bytes are missing.
_NO_SPACE = re.compile(r"\S")


class TextStream:
    """Gives pieces that add up to the decoding of all the tokens at once.

    A token's text may depend on its neighbours: a first space is dropped, and a character's bytes
    may be spread over several. So it decodes the tokens that are not settled, after one that is.
    """

    def __init__(
        self, tokenizer: Tokenizer, hidden: Container[int], after: Sequence[int] = ()
    ) -> None:
        """`hidden` tokens give no text. The text continues that of the tokens in `after`."""
        self._tokenizer = tokenizer
        self._hidden = hidden
        whole = (each for each in reversed(after) if self._shows(each) and self._is_whole(each))
        self._start_after([token] if (token := next(whole, None)) is not None else [])

    def _shows(self, token: int) -> bool:
        return token not in self._hidden and self._tokenizer.backend.id_to_token(token) is not None

    def _decoded(self, tokens: list[int]) -> str:
        return str(self._tokenizer.backend.decode(tokens, False))

    def _is_whole(self, token: int) -> bool:
        return not self._tokenizer.is_byte(token) and _REPLACEMENT not in self._decoded([token])

    def _start_after(self, tokens: list[int]) -> None:
        self._window = tokens
        self._given = len(self._decoded(tokens))  # How much of the window's text is out.

    def push(self, token: int) -> str:
        if not self._shows(token):
            return ""
        self._window.append(token)
        # One stray byte spoils a whole run of byte tokens, so none is known before the run ends.
        if self._tokenizer.is_byte(token):
            return ""
        text = self._decoded(self._window)
        is_settled = not text.endswith(_REPLACEMENT)
        piece = text[self._given : None if is_settled else -1]
        self._given += len(piece)
        if is_settled:
            self._start_after([token])
        return piece

    def finish(self) -> str:
        return self._decoded(self._window)[self._given :]


def partial_match(text: str, marks: Collection[str]) -> int:
    """Where the text's end starts to look like one of the marks, or else the text's length."""
    first = max(len(text) - max(map(len, marks), default=0) + 1, 0)
    starts = (i for i in range(first, len(text)) if any(m.startswith(text[i:]) for m in marks))
    return next(starts, len(text))


class StopStrings:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Collection[str]) -> None:
        self._stops = stops
        self._held = ""
        self.found = False

    def push(self, piece: str, is_last: bool) -> str:
        text = self._held + piece
        if places := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.found = True
            return text[: min(places)]
        end = len(text) if is_last else partial_match(text, self._stops)
        self._held = text[end:]
        return text[:end]


@functools.cache
def _any_of(marks: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, marks)))


class MarkScanner:
    """Finds marks in a text that comes in pieces. It keeps only what may be the start of one."""

    def __init__(self) -> None:
        self._text = ""
        self._place = 0
        self.is_last = False

    def push(self, piece: str, is_last: bool) -> None:
        self._text, self._place, self.is_last = self._text[self._place :] + piece, 0, is_last

    def _advance(self, end: int, mark: str = "") -> str:
        text, self._place = self._text[self._place : end], end + len(mark)
        return text

    def take(self, marks: Sequence[str]) -> tuple[str, str]:
        """The text that is certain to be no mark, and the mark after it if that has come.

        No mark may be a part of another.
        """
        marks = tuple(filter(None, marks))
        if marks and (found := _any_of(marks).search(self._text, self._place)):
            return self._advance(found.start(), found[0]), found[0]
        rest = self._text[self._place :]
        end = len(rest) if self.is_last else partial_match(rest, marks)
        return self._advance(self._place + end), ""

    def take_spaces(self) -> str:
        found = _NO_SPACE.search(self._text, self._place)
        return self._advance(found.start() if found else len(self._text))

    def starts_with(self, mark: str) -> bool | None:
        """None while it is too early to tell."""
        start = self._text[self._place : self._place + len(mark)]
        is_open = start != mark and mark.startswith(start) and not self.is_last
        return None if is_open else start == mark
