"""From a request's updates to its reply."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from .._native import TokenLogprobs, Update, Usage
from ._formats import ReplyForm
from ._sections import Sections, reader_for
from ._stream import StopStrings, TextStream


@dataclass
class Reply(Sections):
    """A whole reply, or in a stream what is new since the last piece.

    Attributes:
        text: Without thinking, calls, special tokens and the stop string.
        reasoning: What the model marked as its thinking.
        tokens: All that it made, with the one that ended the reply.
        offsets: For each token, how many characters came before it.
        finish: Set in the last piece. A reply that ends with "length" was cut.
        usage: Where the time went so far.
    """

    tokens: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list, repr=False)
    logprobs: list[TokenLogprobs] = field(default_factory=list, repr=False)
    prompt_logprobs: list[TokenLogprobs] = field(default_factory=list, repr=False)
    finish: Literal["stop", "length", "tool_calls"] | None = None
    usage: Usage | None = field(default=None, repr=False)

    @property
    def message(self) -> dict[str, Any]:
        """For the messages of the next turn."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = message["reasoning"] = self.reasoning
        if self.tool_calls:
            message["content"] = self.text or None
            message["tool_calls"] = [call.to_dict() for call in self.tool_calls]
        return message

    @staticmethod
    def joined(pieces: Iterable["Reply"]) -> "Reply":
        parts = list(pieces) or [Reply()]
        whole = Reply(
            "".join(piece.text for piece in parts),
            "".join(piece.reasoning for piece in parts),
            finish=parts[-1].finish,
            usage=parts[-1].usage,
        )
        for piece in parts:
            whole.tool_calls += piece.tool_calls
            whole.tokens += piece.tokens
            whole.offsets += piece.offsets
            whole.logprobs += piece.logprobs
            whole.prompt_logprobs += piece.prompt_logprobs
        return whole


class ReplyReader:
    """It may finish before the request does, which the caller should then cancel."""

    def __init__(self, stream: TextStream, stops: Collection[str], form: ReplyForm) -> None:
        self._stream = stream
        self._stops = StopStrings(stops)
        self._sections = reader_for(form)
        self._length = 0

    def read(self, update: Update) -> Reply:
        """Raises the request's error, if it has one."""
        if (error := update.error) is not None:
            raise error
        piece = Reply(prompt_logprobs=update.prompt_logprobs, usage=update.usage)
        # One at a time, so that where a reply stops does not depend on what a step gave.
        for token in update.tokens:
            piece.tokens.append(token)
            piece.offsets.append(self._length)
            if self._add(self._stream.push(token), False, piece):
                break
        else:
            if update.finish and not self._add(self._stream.finish(), True, piece):
                self._end(piece, "length" if update.finish == "length" else "stop")
        piece.logprobs = update.logprobs[: len(piece.tokens)]
        return piece

    def _add(self, text: str, is_last: bool, piece: Reply) -> bool:
        """Gives whether this text ends the reply."""
        self._length += len(text)
        text = self._stops.push(text, is_last)
        self._sections.push(text, is_last or self._stops.found, piece)
        if self._stops.found or self._sections.is_complete:
            self._end(piece, "stop")
        return piece.finish is not None

    def _end(self, piece: Reply, finish: Literal["stop", "length"]) -> None:
        piece.finish = "tool_calls" if finish == "stop" and self._sections.calls else finish
