"""What chat and completions share: running the replies, and sending them whole or as events."""

import abc
import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from starlette.responses import Response, StreamingResponse

from ..text import Prompt, Reply, TooLong
from ._bodies import MOST_CHOICES, GenerationBody
from ._engine import Generation
from ._exchange import Exchange
from ._replies import Refusal, json_response, to_json

Fields = dict[str, Any]


def finite(logprob: float) -> float:
    """JSON has no minus infinity, and the protocol writes it so."""
    return max(-9999.0, logprob)


def spelled(token_bytes: bytes) -> str:
    """Part of a character is spelled as OpenAI does, which keeps different tokens apart."""
    try:
        return token_bytes.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token_bytes)


def require_room(prompt: Prompt, wanted: int | None) -> Prompt:
    if wanted is not None and prompt.max_new_tokens < wanted:
        count = len(prompt.tokens)
        raise TooLong(
            f"the prompt has {count} tokens and may get {wanted} more, "
            f"which is past the model's context of {count + prompt.max_new_tokens}"
        )
    return prompt


def require_few_choices(prompts: int, body: GenerationBody) -> None:
    if prompts * body.n > MOST_CHOICES:
        raise Refusal(
            f"n times the number of prompts is past the limit of {MOST_CHOICES}", param="n"
        )


class Responder(abc.ABC):
    """A subclass reads one kind of request, on another thread, and spells that kind's choices."""

    id_prefix: str
    whole_object: str
    chunk_object: str
    body: GenerationBody
    prompts: Sequence[Prompt]

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._last_pieces: dict[int, Reply] = {}
        self._completion_tokens = 0

    @abc.abstractmethod
    def whole_choice(self, index: int, reply: Reply) -> Fields: ...

    @abc.abstractmethod
    def chunk_choices(self, index: int, piece: Reply) -> list[Fields]:
        """It may keep the piece, to send it with a later one."""

    async def respond(self) -> Response:
        job = Generation(self.prompts, self.body.n)
        self._exchange.submit(job)
        pieces = self._counted(job)
        if self.body.stream:
            # Until the first piece has come, a refusal can still have its own status.
            events = self._events(job, await anext(pieces), pieces)
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        replies: list[list[Reply]] = [[] for _ in job.choices]
        async for index, piece in pieces:
            replies[index].append(piece)
        return await asyncio.to_thread(self._whole, replies, self._summary(job))

    def _whole(self, replies: list[list[Reply]], summary: Fields) -> Response:
        choices = [self.whole_choice(i, Reply.joined(each)) for i, each in enumerate(replies)]
        heading = self._exchange.heading(self.id_prefix, self.whole_object)
        return json_response(heading | {"choices": choices} | summary)

    async def _counted(self, job: Generation) -> AsyncIterator[tuple[int, Reply]]:
        metrics, name = self._exchange.metrics, self._exchange.model_name
        counter = metrics.completion_tokens.labels(name)
        async for index, piece in job.pieces():
            if piece.tokens and not self._completion_tokens:
                metrics.first_token_seconds.labels(name).observe(
                    time.perf_counter() - self._exchange.arrived
                )
            counter.inc(len(piece.tokens))
            self._completion_tokens += len(piece.tokens)
            self._last_pieces[index] = piece
            yield index, piece

    def _summary(self, job: Generation) -> Fields:
        """A prompt counts once, however many replies it gets. The times are the slowest reply's."""
        usages = [usage for _, piece in sorted(self._last_pieces.items()) if (usage := piece.usage)]
        prompt_tokens = sum(len(prompt.tokens) for prompt in self.prompts)
        cached = sum(usage.reused_tokens for usage in usages[:: self.body.n])
        self._exchange.metrics.cached_tokens.labels(self._exchange.model_name).inc(cached)
        slowest = max(
            usages,
            key=lambda each: each.waiting_seconds + each.prompt_seconds + each.decoding_seconds,
        )
        timings = self._exchange.finish(job, prompt_tokens)
        timings["waiting_seconds"] += slowest.waiting_seconds
        return {
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": self._completion_tokens,
                "total_tokens": prompt_tokens + self._completion_tokens,
                "prompt_tokens_details": {"cached_tokens": cached},
            },
            "timings": timings
            | {
                "prompt_seconds": slowest.prompt_seconds,
                "decoding_seconds": slowest.decoding_seconds,
                "drafted_tokens": sum(usage.drafted_tokens for usage in usages),
                "accepted_tokens": sum(usage.accepted_tokens for usage in usages),
            },
        }

    async def _events(
        self, job: Generation, first: tuple[int, Reply], rest: AsyncIterator[tuple[int, Reply]]
    ) -> AsyncIterator[str]:
        heading = self._exchange.heading(self.id_prefix, self.chunk_object)
        if includes_usage := self.body.stream_options.include_usage:
            heading["usage"] = None
        unfinished = len(job.choices)
        index, piece = first
        try:
            while True:
                chunks = [
                    heading | {"choices": [each]} for each in self.chunk_choices(index, piece)
                ]
                unfinished -= piece.finish is not None
                if not unfinished:
                    break
                if chunks:
                    yield _as_events(chunks)
                index, piece = await anext(rest)
            summary = self._summary(job)
            if includes_usage:
                chunks.append(heading | {"choices": []} | summary)
            else:
                chunks[-1]["timings"] = summary["timings"]
        except Exception as error:
            chunks = [Refusal.of(error).body()]
        yield _as_events(chunks) + "data: [DONE]\n\n"


def _as_events(chunks: list[Fields]) -> str:
    return "".join(f"data: {to_json(chunk)}\n\n" for chunk in chunks)
