"""A model's tokenizer, with its chat template."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import pre_tokenizers

from .._native import Error, is_gguf
from .._requests import token_list
from ._files import named_tokens, read_settings, read_templates, read_tokenizer
from ._gguf import GgufText
from ._plain import PlainText
from ._template import Template

Message = Mapping[str, Any]

THINKING_KEYS = ("reasoning_content", "thinking", "reasoning")

_UNTRUSTED_ROLES = ("user", "tool", "tool_response")
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class TooLong(Error):
    """A text has more tokens than the model takes."""


def require_text(text: object, title: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{title} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{title} is not valid Unicode: {error}") from None


def thinking_of(message: Message) -> Any:
    """Clients and templates differ in what they call it."""
    return next((message[key] for key in THINKING_KEYS if message.get(key) is not None), None)


def _with_aliases(message: Message) -> Message:
    if (thinking := thinking_of(message)) is None:
        return message
    return {"thinking": thinking, **message, "reasoning_content": thinking}


@functools.cache
def _bytes_by_letter() -> dict[str, int]:
    """A byte-level vocabulary spells a printable byte as itself, and the rest from U+0100 on."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    printable = [ord(letter) for letter in letters if ord(letter) < 256]
    return dict(zip(letters, printable + sorted(set(range(256)) - set(printable)), strict=True))


class Tokenizer:
    """Gives the tokens that transformers gives for a model's folder, or llama.cpp for a GGUF file.

    Attributes:
        backend: The tokenizer of the `tokenizers` library.
        settings: What tokenizer_config.json says.
        gguf_sampling: The options of a request that a GGUF file recommends.
        named_tokens: The spellings of such tokens as "eos_token".
        special_tokens: The spelling of each special token, by its number.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        folder = Path(folder)
        self.settings: dict[str, Any] = {}
        self.gguf_sampling: dict[str, Any] = {}
        self._first_token: int | None = None  # Of a chat, whether or not its template writes it.
        try:
            if is_gguf(folder):
                file = GgufText(folder)
                self.backend, self._first_token = file.tokenizer(), file.first_token
                self.named_tokens, sources = file.named_tokens, file.templates
                self.gguf_sampling = file.sampling
            else:
                self.settings = read_settings(folder)
                self.backend = read_tokenizer(folder, self.settings)
                self.named_tokens = {k: v.content for k, v in named_tokens(self.settings).items()}
                sources = read_templates(folder, self.settings)
        except Error:
            raise
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise Error(f"cannot read the tokenizer in '{folder}': {error!r}") from error
        self._templates = {name: Template(str(source)) for name, source in sources.items()}
        added = self.backend.get_added_tokens_decoder()
        self.special_tokens: dict[int, str] = {
            i: each.content for i, each in added.items() if each.special
        }
        self._plain = PlainText(self.backend, self.special_tokens)

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        require_text(text, "the text")
        # Unlike `encode`, this lets other threads run.
        (encoding,) = self.backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    def decode(self, tokens: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        numbers = token_list(tokens, "the text")
        if numbers and not 0 <= min(numbers) <= max(numbers) < 2**32:
            raise Error("the text has a token that is outside the vocabulary")
        return str(self.backend.decode(numbers, skip_special_tokens))

    def template(self, has_tools: bool = False) -> Template | None:
        return self._templates.get("tool_use" if has_tools else "") or self._templates.get(
            "default"
        )

    def render_chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None,
        documents: Sequence[Mapping[str, Any]] | None,
        variables: Mapping[str, Any],
    ) -> str:
        """For `encode_rendered`."""
        if (template := self.template(tools is not None)) is None:
            raise Error("the model has no chat template, so it can only complete a text")
        given = {
            "messages": [
                self._plain.marked(each) if each.get("role") in _UNTRUSTED_ROLES else each
                for each in map(_with_aliases, messages)
            ],
            "tools": tools,
            "documents": self._plain.marked(documents),
        }
        if taken := given.keys() & variables.keys():
            raise Error(f"'{min(taken)}' is an option of its own, not a variable of the template")
        return template.render(
            {**self.named_tokens, "add_generation_prompt": True, **variables, **given}
        )

    def encode_rendered(self, text: str) -> list[int]:
        require_text(text, "a message")
        if self._plain.mark in text:
            tokens = self._plain.encode(text)
        else:
            tokens = self.encode(text, add_special_tokens=False)
        first = self._first_token
        return tokens if first is None or tokens[:1] == [first] else [first, *tokens]

    def encode_chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        **variables: Any,
    ) -> list[int]:
        """As transformers' `apply_chat_template`, by default with `add_generation_prompt`.

        But in a user's message, a tool's result or a document, special tokens stay text.
        """
        return self.encode_rendered(self.render_chat(messages, tools, documents, variables))

    @functools.cached_property
    def longest_token(self) -> int:
        """In characters, or more."""
        return max(map(len, self.backend.get_vocab()))

    def _decoded(self, *pieces: str) -> str:
        decoder = self.backend.decoder
        return " ".join(pieces) if decoder is None else str(decoder.decode(list(pieces)))

    @functools.cached_property
    def _is_byte_level(self) -> bool:
        return self._decoded("\u00c3", "\u00a9") == "\u00e9"

    def is_byte(self, token: int) -> bool:
        """Whether it is one of those that spell what the vocabulary has no other token for."""
        piece = self.backend.id_to_token(token) or ""
        return bool(_BYTE_TOKEN.fullmatch(piece)) and piece not in self._decoded(piece)

    def bytes_of(self, token: int) -> bytes:
        """What the token adds to a text in its middle. That may be only part of a character."""
        piece = self.backend.id_to_token(token) or ""
        letters = _bytes_by_letter()
        if self._is_byte_level and all(letter in letters for letter in piece):
            return bytes(letters[letter] for letter in piece)
        if self.is_byte(token):
            return bytes.fromhex(piece[3:5])
        return self._decoded("a", piece).removeprefix("a").encode() if piece else b""
