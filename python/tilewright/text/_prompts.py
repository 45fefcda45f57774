"""From messages or a text to a request: its tokens, its options and the reader of its reply."""

import functools
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from .._native import Error
from .._requests import RequestOptions, token_list
from ._files import read_sampling
from ._formats import IMPROVISED, ReplyForm, Thinking, format_of
from ._grammar import Grammar, Vocabulary, grammar_for
from ._messages import (
    Messages,
    for_template,
    with_calls_as_text,
    with_descriptions,
    with_results_as_text,
    with_tools_as_text,
)
from ._reply import ReplyReader
from ._stream import TextStream
from ._tokenizer import Message, Tokenizer, TooLong, require_text
from ._tools import read_tools

_NO_LIMIT = 2**30


class CompletionOptions(RequestOptions, total=False):
    stop: str | Iterable[str] | None


class ChatOptions(CompletionOptions, total=False):
    schema: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    # "auto", "none", "required" or {"type": "function", "function": {"name": ...}}
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    documents: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None


@dataclass(frozen=True)
class Prompt:
    """All that a request needs. `start` may be called for several replies to it."""

    tokens: list[int]
    max_new_tokens: int
    options: RequestOptions
    tokenizer: Tokenizer
    hidden: Collection[int]
    stops: Collection[str]
    form: ReplyForm | None = None  # None if the reply continues the prompt's text.
    grammar: Grammar | None = None

    def start(self, choice: int = 0) -> tuple[RequestOptions, ReplyReader]:
        options = self.options.copy()
        options["seed"] += choice
        if self.grammar is not None:
            options["allowed_tokens"] = self.grammar.copy()
        stream = TextStream(self.tokenizer, self.hidden, () if self.form else self.tokens)
        return options, ReplyReader(stream, self.stops, self.form or ReplyForm())


def _stop_strings(given: str | Iterable[str] | None) -> list[str]:
    stops = [given] if isinstance(given, str) else list(given or ())
    for stop in stops:
        require_text(stop, "a stop string")
    return list(filter(None, stops))


def _with_tools(form: ReplyForm, options: ChatOptions) -> ReplyForm:
    tools, choice = read_tools(options.get("tools") or ()), options.get("tool_choice") or "auto"
    is_one_call = options.get("parallel_tool_calls") is False
    if isinstance(choice, Mapping):
        function = choice.get("function")
        name = str(function.get("name")) if isinstance(function, Mapping) else ""
        if name not in tools:
            raise Error(f"tool_choice names the function '{name}', which is not among the tools")
        tools, choice, is_one_call = {name: tools[name]}, "required", True
    if choice not in ("auto", "none", "required"):
        raise Error(f"tool_choice is {choice!r}, but must be auto, none, required or a function")
    if choice == "required" and not tools:
        raise Error("tool_choice is 'required', but there are no tools")
    return replace(
        form,
        tools={} if choice == "none" else tools,
        must_call=choice == "required",
        is_one_call=is_one_call,
    )


class Prompter:
    """Makes the prompts of one language model. Any thread may call it."""

    def __init__(
        self, files: Path, vocabulary: int, context: int | None, stop_tokens: Iterable[int]
    ) -> None:
        self.tokenizer = tokenizer = Tokenizer(files)
        self.context = context or _NO_LIMIT
        self._size = vocabulary
        self._settings = tokenizer.gguf_sampling if files.is_file() else read_sampling(files)
        if self._settings.get("top_k") == -1:  # vLLM's word for no limit, which some files have.
            del self._settings["top_k"]
        self._template = tokenizer.template(has_tools=True)
        source = self._template.source if self._template else ""
        self._format = format_of(source)
        self._shows_calls = "tool_calls" in source
        token_of, closer = tokenizer.backend.token_to_id, self._format.thinking.closer
        self._may_think = closer in source or token_of(closer) is not None
        special = tokenizer.special_tokens
        marks = {token for token, text in special.items() if self._format.uses(text)}
        self._hidden_in_chat = special.keys() - marks
        named = map(token_of, [tokenizer.named_tokens.get("eos_token", ""), *self._format.ends])
        ends = dict.fromkeys([*stop_tokens, *(token for token in named if token is not None)])
        # What ends other models' turns may end only a part of this one's, as <|end|> does.
        self.end_tokens: list[int] = [
            token for token in ends if 0 <= token < vocabulary and token not in marks
        ]

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self._size, self._hidden_in_chat, self.end_tokens)

    def chat(
        self, messages: str | Sequence[Message], max_new_tokens: int | None, options: ChatOptions
    ) -> Prompt:
        """The reply gets `max_new_tokens`, or the rest of the context if that is less."""
        is_improvised = self._template is not None and not self._template.reads("tools")
        own = self._format
        if is_improvised and not own.has_channels:
            own = replace(own, calls=IMPROVISED)
        form = _with_tools(ReplyForm(own, is_improvised=is_improvised), options)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        text = self._render(for_template(messages), form, options)
        form = replace(form, thinking=self._thinking_after(text))
        self._refuse_if_far_too_long(text)
        own_keys = ChatOptions.__optional_keys__ - CompletionOptions.__optional_keys__
        rest = {key: value for key, value in options.items() if key not in own_keys}
        prompt = self._prompt(
            self.tokenizer.encode_rendered(text), max_new_tokens, rest, self._hidden_in_chat
        )
        if (grammar := grammar_for(form, options.get("schema"))) is None:
            return replace(prompt, form=form)
        if options.get("allowed_tokens") or options.get("ignore_eos"):
            raise Error("a schema or a required call rules out allowed_tokens and ignore_eos")
        return replace(prompt, form=form, grammar=self._vocabulary.compile(grammar))

    def completion(
        self, text: str | Iterable[int], max_new_tokens: int | None, options: CompletionOptions
    ) -> Prompt:
        if isinstance(text, str):
            self._refuse_if_far_too_long(text)
            text = self.tokenizer.encode(text)
        tokens = token_list(text, "the prompt")
        if tokens and not 0 <= min(tokens) <= max(tokens) < self._size:
            raise Error(f"the prompt has a token that is outside the vocabulary of {self._size}")
        return self._prompt(tokens, max_new_tokens, options, self.tokenizer.special_tokens)

    def _thinking_after(self, prompt: str) -> Thinking:
        marks, end = self._format.thinking, prompt.rstrip()
        if not self._may_think:
            return "never"
        if end.endswith(marks.opener):
            return "has_begun"
        return "has_ended" if end.endswith(marks.closer) else "may_begin"

    def _adapted(self, messages: Messages, form: ReplyForm) -> Messages:
        for adapt in self._format.adaptations:
            messages = adapt(messages)
        if self._shows_calls:
            return messages
        if form.is_improvised:
            return with_results_as_text(with_calls_as_text(messages, IMPROVISED.written))
        return with_calls_as_text(messages, self._format.calls.written)

    def _render(self, messages: Messages, form: ReplyForm, options: ChatOptions) -> str:
        messages, tools = self._adapted(messages, form), options.get("tools") or None
        if form.is_improvised and tools and form.tools:
            messages = with_tools_as_text(messages, tools)
        if tools and self._format.needs_descriptions:
            tools = with_descriptions(tools)
        variables = dict(options.get("chat_template_kwargs") or {})
        documents = variables.pop("documents", None) or options.get("documents")
        template = self.tokenizer.template(tools is not None)
        if documents and template is not None and not template.reads("documents"):
            raise Error("the model's chat template ignores documents; put them in a message")
        return self.tokenizer.render_chat(messages, tools, documents, variables)

    def _refuse_if_far_too_long(self, text: str) -> None:
        """Tokenising such a text would only waste time."""
        if len(text) > self.context and len(text) > self.context * self.tokenizer.longest_token:
            raise TooLong(
                f"the prompt has {len(text)} characters, "
                f"which is past the model's context of {self.context} tokens"
            )

    def _prompt(
        self,
        tokens: list[int],
        max_new_tokens: int | None,
        given: Mapping[str, Any],
        hidden: Collection[int],
    ) -> Prompt:
        limit = _NO_LIMIT if max_new_tokens is None else max_new_tokens
        room = self.context - len(tokens)
        if room < min(limit, 1):
            raise TooLong(
                f"the prompt has {len(tokens)} tokens, "
                f"so a reply would be past the model's context of {self.context}"
            )
        options = {"seed": secrets.randbits(63), **self._settings}
        options |= {key: value for key, value in given.items() if value is not None}
        ends = token_list(options.get("stop_tokens", ()), "stop_tokens")
        options["stop_tokens"] = ends = (
            ends if options.get("ignore_eos") else ends + self.end_tokens
        )
        options["ignore_eos"] = True  # Those are all, so the scheduler must add none.
        stops = _stop_strings(options.pop("stop", None))
        return Prompt(
            tokens,
            min(limit, room),
            cast(RequestOptions, options),
            self.tokenizer,
            {*hidden, *ends},
            stops,
        )
