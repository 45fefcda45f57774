"""Keeps a special token's spelling as plain text, so that a user cannot forge the model's turns.

Each spelling gets a mark inside it before the chat template runs. So the tokenizer does not match
it, and the first step after matching removes the mark again.
"""

import functools
import itertools
import json
import re
import secrets
from collections.abc import Mapping
from typing import Any

import tokenizers
from tokenizers import normalizers

from ._files import normalize_first


class PlainText:
    def __init__(self, tokenizer: tokenizers.Tokenizer, special: Mapping[int, str]) -> None:
        self._tokenizer = tokenizer
        self._special = special
        self.mark = f"{secrets.randbits(64):020}"  # No filter of a template changes digits.
        # Grouped by their first characters, which makes the search quick.
        groups = itertools.groupby(sorted(filter(None, special.values())), lambda text: text[0])
        choices = [
            f"{re.escape(first)}(?={'|'.join(re.escape(text[1:]) for text in group)})"
            for first, group in groups
        ]
        self._starts = re.compile("|".join(choices) or "(?!)")

    def marked(self, value: Any) -> Any:
        """Of a text, or of all the texts in lists and dicts."""
        if isinstance(value, str):
            return self._starts.sub(lambda start: start[0] + self.mark, value)
        if isinstance(value, Mapping):
            return {self.marked(key): self.marked(each) for key, each in value.items()}
        return list(map(self.marked, value)) if isinstance(value, list | tuple) else value

    @functools.cached_property
    def _unmarking(self) -> tokenizers.Tokenizer:
        description = json.loads(self._tokenizer.to_str())
        for token in description["added_tokens"]:
            if token["special"]:  # Or it would be matched once the marks are gone.
                token["normalized"] = False
        copy = tokenizers.Tokenizer.from_str(json.dumps(description))
        normalize_first(copy, normalizers.Replace(self.mark, ""))
        return copy

    def encode(self, text: str) -> list[int]:
        (encoding,) = self._unmarking.encode_batch([text], add_special_tokens=False)
        tokens = []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            spelling = self._special.get(token)
            # A Unigram or word-level vocabulary has the special tokens among its ordinary ones.
            if spelling and self.marked(spelling) in text[start:end]:
                tokens += [
                    piece.id for each in spelling for piece in self._unmarking.model.tokenize(each)
                ]
            else:
                tokens.append(token)
        return tokens
