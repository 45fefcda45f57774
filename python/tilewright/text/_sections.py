"""Splits a reply, as it comes, into thinking, text and calls of tools."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ._calls import NO_CALL
from ._formats import ReplyForm
from ._literals import Cursor
from ._stream import MarkScanner
from ._tools import ToolCall

Section = Literal["text", "reasoning"]


@dataclass
class Sections:
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


class SectionReader:
    """White space beside a mark belongs to no section. What is no valid call stays text."""

    def __init__(self, form: ReplyForm) -> None:
        self._form, self._format, self._syntax = form, form.format, form.format.calls
        self._scanner = MarkScanner()
        self._out = Sections()
        self._spaces: list[str] = []  # Held back, since a mark may follow.
        self._follows_mark = form.thinking == "has_begun"
        self._answer_closer = ""
        self._openers = self._syntax.openers if form.tools else ()
        # No grammar would see a call that has no opener.
        self._bare_start = self._syntax.bare_start if form.tools and not form.binds_calls else ""
        self._opener = ""  # Of the call that is being read.
        self._call: list[str] = []
        self._end_quote = ""
        self.calls = 0
        # Each state gives whether the next can go on with what has come.
        starts = {"never": self._at_text_start, "has_begun": self._in_thinking}
        self._state: Callable[[], bool] = starts.get(form.thinking, self._at_start)

    @property
    def is_complete(self) -> bool:
        return self._form.is_one_call and self.calls > 0

    def push(self, text: str, is_last: bool, out: Sections) -> None:
        self._scanner.push(text, is_last)
        self._out = out
        while not self.is_complete and self._state():
            pass

    def _enter(self, state: Callable[[], bool]) -> bool:
        self._state = state
        return True

    def _after_mark(self, state: Callable[[], bool]) -> bool:
        self._spaces, self._follows_mark = [], True
        return self._enter(state)

    def _write(self, section: Section, text: str, holds_spaces: bool = True) -> None:
        text = text.lstrip() if self._follows_mark else text
        certain = text.rstrip() if holds_spaces else text
        if certain or not holds_spaces:
            written = getattr(self._out, section) + "".join(self._spaces) + certain
            setattr(self._out, section, written)
            self._spaces = []
        self._follows_mark &= not certain
        self._spaces.append(text[len(certain) :])

    def _write_up_to(self, section: Section, marks: Sequence[str]) -> str:
        """Gives the mark, if one has come."""
        text, mark = self._scanner.take(marks)
        self._write(section, text, bool(mark) or (any(marks) and not self._scanner.is_last))
        return mark

    def _starts_with(self, mark: str) -> bool | None:
        """None while it is too early to tell."""
        self._write("text", self._scanner.take_spaces())
        return self._scanner.starts_with(mark)

    def _at_start(self) -> bool:
        opener = self._format.thinking.opener
        if found := self._starts_with(opener):
            self._scanner.take([opener])
            return self._after_mark(self._in_thinking)
        return found is not None and self._enter(self._at_text_start)

    def _in_thinking(self) -> bool:
        closer = self._format.thinking.closer
        openers = self._openers if self._format.is_interleaved else ()
        if (mark := self._write_up_to("reasoning", [closer, *openers])) in openers:
            self._spaces = []
            return self._open_call(mark)
        return bool(mark) and self._after_mark(self._at_text_start)

    def _at_text_start(self) -> bool:
        if self._form.tools and not self._openers:
            if found := self._starts_with("{"):
                return self._open_call("")
        elif (answer := self._format.answer) is None:
            found = False
        elif found := self._starts_with(answer.opener):
            self._scanner.take([answer.opener])
            self._answer_closer = answer.closer
            return self._after_mark(self._in_text)
        return found is not None and self._enter(self._in_text)

    def _in_text(self) -> bool:
        thinking = self._format.thinking if self._format.is_interleaved else ()
        marks = [*self._openers, self._bare_start, self._answer_closer, *thinking]
        if not (mark := self._write_up_to("text", marks)):
            return False
        if mark == self._bare_start:
            return self._open_call("", mark)
        if mark in self._openers:
            return self._open_call(mark)
        return self._after_mark(self._in_thinking if mark in thinking[:1] else self._in_text)

    def _open_call(self, opener: str, start: str = "") -> bool:
        self._opener, self._call, self._end_quote = opener, [start], ""
        return self._enter(self._in_call)

    def _in_call(self) -> bool:
        quotes, end_quote = dict(self._syntax.quotes), self._end_quote
        if end_quote:  # Only quotes of one character have escapes.
            marks = [end_quote, *["\\\\", "\\" + end_quote] * (len(end_quote) == 1)]
        else:
            marks = [self._syntax.closer, *self._openers, *quotes]
        text, mark = self._scanner.take(marks)
        self._call.append(text)
        if mark and (end_quote or mark in quotes):
            self._call.append(mark)
            self._end_quote = "" if mark == end_quote else end_quote or quotes[mark]
            return True
        return (bool(mark) or self._scanner.is_last) and self._close_call(mark)

    def _close_call(self, mark: str) -> bool:
        is_next = mark in self._openers
        text = "".join(self._call) + ("" if is_next else mark)
        if not self._take_calls(text):
            self._write("text", self._opener + text)
        return self._open_call(mark) if is_next else self._enter(self._in_text)

    def _take_calls(self, text: str) -> bool:
        form, syntax, cursor = self._form, self._syntax, Cursor(text)
        try:
            calls = syntax.read(cursor, form.tools)[: 1 if form.is_one_call else None]
        except NO_CALL:
            return False
        if syntax.closer:
            is_whole = cursor.skips(syntax.closer) or not cursor.rest
        else:  # With no opener, only its name tells a call from other JSON.
            is_known = all(call.name in form.tools for call in calls)
            is_whole = bool(syntax.openers) or (is_known and not cursor.rest.strip())
        if not calls or not is_whole:
            return False
        self._out.tool_calls += calls
        self.calls += len(calls)
        self._spaces, self._follows_mark = [], True
        self._write("text", "" if self.is_complete else cursor.rest)
        return True


class ChannelReader(SectionReader):
    """For gpt-oss. Each message has a header, which names its channel and perhaps a function."""

    _BODY = "<|message|>"
    _IS_HEADER = re.compile(r"<\|(channel|start)\|>|^\s*to=")

    def __init__(self, form: ReplyForm) -> None:
        super().__init__(form)
        self._header: list[str] = []
        self._section: Section = "text"
        self._begun: set[Section] = set()
        self._state = self._in_header

    def _in_header(self) -> bool:
        text, mark = self._scanner.take([self._BODY])
        self._header.append(text)
        if not mark and not self._scanner.is_last:
            return False
        header, self._header = "".join(self._header), []
        if not mark:  # The reply was cut in a header, or the model wrote none.
            self._write("text", "" if self._IS_HEADER.search(header) else header, False)
            return False
        _, opener, function = header.partition(self._syntax.openers[0])
        self._section = "reasoning" if "<|channel|>analysis" in header else "text"
        if opener and self._form.tools:
            return self._open_call(opener, function + mark)
        return self._begin_body()

    def _begin_body(self) -> bool:
        self._after_mark(self._in_body)
        self._spaces = ["\n\n"] * (self._section in self._begun)
        self._begun.add(self._section)
        return True

    def _in_body(self) -> bool:
        mark = self._write_up_to(self._section, [self._syntax.closer])
        return bool(mark) and self._after_mark(self._in_header)

    def _close_call(self, mark: str) -> bool:
        if not self._take_calls(text := "".join(self._call)):
            self._begin_body()
            self._write(self._section, text.partition(self._BODY)[2])
        return self._after_mark(self._in_header)


def reader_for(form: ReplyForm) -> SectionReader:
    return ChannelReader(form) if form.format.has_channels else SectionReader(form)
