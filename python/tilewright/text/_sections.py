"""Splits a reply, as it comes, into thinking, text and calls of tools."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ._stream import partial_match
from ._tools import TAGGED, CallSyntax, Tool, ToolCall, parse_calls

THINK, END_THINK = "<think>", "</think>"


@dataclass(frozen=True)
class ReplyForm:
    """What a reply may have beside plain text."""

    thinking: Literal["never", "may_begin", "has_begun"] = "never"
    tools: Mapping[str, Tool] = field(default_factory=dict)
    syntax: CallSyntax = TAGGED
    is_improvised: bool = False  # Whether the syntax is ours, since the template knows no tools.
    must_call: bool = False
    is_one_call: bool = False


@dataclass
class Sections:
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


class SectionReader:
    """White space beside a mark belongs to no section. What is no valid call stays text."""

    def __init__(self, form: ReplyForm) -> None:
        self._form = form
        self._held = ""
        self._follows_mark = form.thinking == "has_begun"
        self._is_last = False
        self._searched = 0  # How much of a call is known to have no closer that ends it.
        self.calls = 0
        # Each state gives whether the next can go on with what is held.
        self._state: Callable[[Sections], bool] = {
            "never": self._at_text_start,
            "may_begin": self._at_start,
            "has_begun": self._in_thinking,
        }[form.thinking]

    @property
    def is_complete(self) -> bool:
        return self._form.is_one_call and self.calls > 0

    def push(self, text: str, is_last: bool, out: Sections) -> None:
        self._held += text
        self._is_last = is_last
        while not self.is_complete and self._state(out):
            pass

    def _enter(self, state: Callable[[Sections], bool], rest: str | None = None) -> bool:
        """`rest` is what follows a mark."""
        self._state = state
        if rest is not None:
            self._held, self._follows_mark, self._searched = rest, True, 0
        return True

    def _text_before(self, mark: str) -> tuple[str, str | None]:
        """The text that is certain, and what follows the mark if that has come."""
        held = self._held.lstrip() if self._follows_mark else self._held
        if mark and mark in held:
            text, _, rest = held.partition(mark)
            return text.rstrip(), rest
        text = held if self._is_last or not mark else held[: partial_match(held, [mark])].rstrip()
        self._held = held[len(text) :]
        self._follows_mark &= not text
        return text, None

    def _at_start(self, out: Sections) -> bool:
        start = self._held.lstrip()
        if start.startswith(THINK):
            return self._enter(self._in_thinking, start.removeprefix(THINK))
        return (self._is_last or not THINK.startswith(start)) and self._enter(self._at_text_start)

    def _in_thinking(self, out: Sections) -> bool:
        text, rest = self._text_before(END_THINK)
        out.reasoning += text
        return rest is not None and self._enter(self._at_text_start, rest)

    def _at_text_start(self, out: Sections) -> bool:
        if not self._form.tools or self._form.syntax.opener:
            return self._enter(self._in_text)
        start = self._held.lstrip()
        if not start and not self._is_last:
            return False
        return self._enter(self._in_call if start.startswith("{") else self._in_text)

    def _in_text(self, out: Sections) -> bool:
        text, rest = self._text_before(self._form.syntax.opener if self._form.tools else "")
        out.text += text
        return rest is not None and self._enter(self._in_call, rest)

    def _in_call(self, out: Sections) -> bool:
        syntax, held = self._form.syntax, self._held
        # An argument may have the closer in it, so each is tried.
        while syntax.closer and (end := held.find(syntax.closer, self._searched)) >= 0:
            self._searched = end + len(syntax.closer)
            if self._take_calls(held[:end], out):
                return self._enter(self._in_text, held[self._searched :])
        if not self._is_last:
            return False
        if self._take_calls(held, out):
            return self._enter(self._in_text, "")
        out.text += syntax.opener
        self._follows_mark = False
        return self._enter(self._in_text)

    def _take_calls(self, text: str, out: Sections) -> bool:
        form = self._form
        calls = parse_calls(text, form.tools)[: 1 if form.is_one_call else None]
        # With no opener, only its name tells a call from other JSON.
        if not form.syntax.opener and any(call.name not in form.tools for call in calls):
            return False
        out.tool_calls += calls
        self.calls += len(calls)
        return bool(calls)
