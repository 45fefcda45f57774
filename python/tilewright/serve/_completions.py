"""POST /v1/completions"""

import itertools
from collections.abc import Sequence
from typing import Any, cast

from .._generator import Generator
from .._native import TokenLogprobs
from ..text import CompletionOptions, Reply, TextStream, Tokenizer
from ._bodies import CompletionBody
from ._exchange import Exchange
from ._generation import Fields, Responder, finite, require_few_choices, require_room, spelled


def _echo_of(given: str | list[int], tokens: list[int], tokenizer: Tokenizer) -> Reply:
    """The prompt, as if it were the start of the reply."""
    special = tokenizer.special_tokens
    added = {
        i
        for i in set(tokens)
        if i in special and isinstance(given, str) and special[i] not in given
    }
    stream = TextStream(tokenizer, added)
    parts = [*map(stream.push, tokens), stream.finish()]
    offsets = list(itertools.accumulate(map(len, parts), initial=0))[: len(tokens)]
    return Reply(
        given if isinstance(given, str) else "".join(parts), tokens=tokens, offsets=offsets
    )


class CompletionResponder(Responder):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"
    body: CompletionBody

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self.body = body = CompletionBody.parse(exchange.body)
        prompter = exchange.model(body, Generator).prompter
        require_few_choices(len(body.prompt), body)
        options = body.sampling() | {
            "logprobs": body.logprobs,
            "prompt_logprobs": body.logprobs if body.echo else None,
        }
        self.prompts = [
            require_room(
                prompter.completion(each, body.max_tokens, cast(CompletionOptions, options)),
                body.max_tokens,
            )
            for each in body.prompt
        ]
        self._tokenizer = prompter.tokenizer
        self._echoes = [
            _echo_of(given, prompt.tokens, self._tokenizer) if body.echo else Reply()
            for given, prompt in zip(body.prompt, self.prompts, strict=True)
        ]
        self._prompt_pieces: dict[int, list[Reply]] = {}
        self._begun: set[int] = set()

    def _name(self, token: int) -> str:
        return spelled(self._tokenizer.bytes_of(token))

    def _top(self, token: int, found: TokenLogprobs) -> dict[str, float]:
        """The chosen token is always among them. Of two with one spelling, the likelier stays."""
        top: dict[str, float] = {}
        for each, logprob in [*found.top, (token, found.logprob)]:
            top.setdefault(self._name(each), finite(logprob))
        return top

    def _choice(self, index: int, reply: Reply, is_start: bool) -> Fields:
        echo = self._echoes[index // self.body.n]
        lead = echo if is_start else Reply()
        logprobs: Any = None
        if self.body.logprobs is not None:
            tokens = lead.tokens + reply.tokens
            # Nothing predicts the prompt's first token.
            scores: Sequence[TokenLogprobs | None] = [
                *[None] * bool(lead.tokens),
                *reply.prompt_logprobs,
                *reply.logprobs,
            ]
            logprobs = {
                "tokens": list(map(self._name, tokens)),
                "token_logprobs": [each and finite(each.logprob) for each in scores],
                "top_logprobs": [
                    each and self._top(token, each)
                    for token, each in zip(tokens, scores, strict=True)
                ],
                "text_offset": lead.offsets + [len(echo.text) + offset for offset in reply.offsets],
            }
        return {
            "index": index,
            "text": lead.text + reply.text,
            "logprobs": logprobs,
            "finish_reason": reply.finish,
        }

    def whole_choice(self, index: int, reply: Reply) -> Fields:
        return self._choice(index, reply, True)

    def chunk_choices(self, index: int, piece: Reply) -> list[Fields]:
        if index in self._begun:
            has_news = piece.text or piece.logprobs or piece.finish
            return [self._choice(index, piece, False)] if has_news else []
        # The first chunk has the whole prompt, whose scores may come over several steps.
        self._prompt_pieces.setdefault(index, []).append(piece)
        if not piece.tokens and not piece.finish:
            return []
        self._begun.add(index)
        return [self._choice(index, Reply.joined(self._prompt_pieces.pop(index)), True)]
