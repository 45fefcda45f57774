"""POST /v1/chat/completions"""

from typing import cast

from .._generator import Generator
from ..text import ChatOptions, Reply
from ._bodies import ChatBody
from ._exchange import Exchange
from ._generation import Fields, Responder, finite, require_room, spelled
from ._replies import Refusal


def _options(body: ChatBody, generator: Generator) -> ChatOptions:
    if body.top_logprobs and not body.logprobs:
        raise Refusal("top_logprobs needs logprobs to be true", param="top_logprobs")
    if any(tool.get("type") != "function" or "function" not in tool for tool in body.tools):
        raise Refusal("each tool must have the type 'function', and a function", param="tools")
    variables = body.chat_template_kwargs
    if body.reasoning_effort is not None:
        template = generator.tokenizer.template()
        if template is None or not template.reads("reasoning_effort"):
            raise Refusal("this model's template has no reasoning_effort", param="reasoning_effort")
        variables = variables | {"reasoning_effort": body.reasoning_effort}
    options = body.sampling() | {
        "logprobs": body.top_logprobs if body.logprobs else None,
        "schema": body.response_format.wanted_schema(),
        "tools": body.tools,
        "tool_choice": body.tool_choice,
        "parallel_tool_calls": body.parallel_tool_calls,
        "documents": body.documents,
        "chat_template_kwargs": variables,
    }
    return cast(ChatOptions, options)


class ChatResponder(Responder):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    body: ChatBody

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self.body = body = ChatBody.parse(exchange.body)
        generator = exchange.model(body, Generator)
        self._prompter = generator.prompter
        limit = (
            body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        )
        messages = [message.model_dump(exclude_none=True) for message in body.messages]
        self.prompts = [
            require_room(self._prompter.chat(messages, limit, _options(body, generator)), limit)
        ]
        self._calls_sent: dict[int, int] = {}  # For each choice that has begun.

    def _scored(self, token: int, logprob: float) -> Fields:
        own = self._prompter.tokenizer.bytes_of(token)
        return {"token": spelled(own), "logprob": finite(logprob), "bytes": list(own)}

    def _logprobs(self, reply: Reply) -> Fields | None:
        """Without the token that ends the reply, which is no part of its content."""
        if not self.body.logprobs:
            return None
        content = [
            self._scored(token, found.logprob)
            | {"top_logprobs": [self._scored(*pair) for pair in found.top]}
            for token, found in zip(reply.tokens, reply.logprobs, strict=True)
            if self.body.ignore_eos or token not in self._prompter.end_tokens
        ]
        return {"content": content}

    def whole_choice(self, index: int, reply: Reply) -> Fields:
        return {
            "index": index,
            "message": reply.message,
            "logprobs": self._logprobs(reply),
            "finish_reason": reply.finish,
        }

    def chunk_choices(self, index: int, piece: Reply) -> list[Fields]:
        def choice(
            delta: Fields, logprobs: Fields | None = None, finish: str | None = None
        ) -> Fields:
            return {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish}

        choices = (
            [] if index in self._calls_sent else [choice({"role": "assistant", "content": ""})]
        )
        sent = self._calls_sent.get(index, 0)
        self._calls_sent[index] = sent + len(piece.tool_calls)
        delta = {key: value for key, value in piece.message.items() if value and key != "role"}
        for number, call in enumerate(delta.get("tool_calls", []), sent):
            call["index"] = number
        logprobs = self._logprobs(piece)
        if delta or (logprobs and logprobs["content"]):
            choices.append(choice(delta, logprobs))
        return [*choices, choice({}, None, piece.finish)] if piece.finish else choices
