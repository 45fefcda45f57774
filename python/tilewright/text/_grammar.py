"""Holds a reply to a JSON schema, or to calls of tools, with llguidance."""

from collections.abc import Collection, Sequence

import llguidance
import numpy as np
from numpy.typing import NDArray

from .._native import Error
from ._formats import ReplyForm
from ._lark import ANY_TEXT, Rules, any_of, either, json_rule, quoted, unfollowable
from ._schemas import Schema
from ._tokenizer import Tokenizer

_LIMITS = llguidance.LLParserLimits(verbose_errors=False)
_SPACE = r"/\s{1,4}/?"


def _after_opener(rules: Rules, form: ReplyForm) -> str:
    syntax = form.format.calls
    call = rules.add(either(*(syntax.rule(rules, tool) for tool in form.tools.values())))
    if syntax.is_list:
        more = "" if form.is_one_call else f'(", " {call})*'
        call = f'" "? "[" {call} {more} "]"'
    if syntax.has_own_lines:
        call = rf'"\n"? {call} "\n"?'
    return rules.add(f"{call} {'' if form.format.has_channels else quoted(syntax.closer)}")


def _calls(rules: Rules, form: ReplyForm) -> str:
    syntax = form.format.calls
    opener = any_of(syntax.openers) if syntax.openers else ""
    calls = f"{opener} {_after_opener(rules, form)}"
    if form.format.has_channels:  # A call ends the turn, and may name its channel first.
        return f'"<|channel|>commentary"? {calls}'
    if form.is_one_call or syntax.is_list or not opener:
        return calls
    return f"{calls} ({quoted(syntax.separator)} {calls})*"


def _thought(rules: Rules, form: ReplyForm) -> str:
    if form.thinking in ("never", "has_ended"):
        return ""
    marks = form.format.thinking
    after = '"<|start|>assistant"' if form.format.has_channels else _SPACE
    # Where a call would cut the thinking short, the thinking has to end first.
    call = f"{ANY_TEXT} {any_of(form.format.calls.openers)}" if form.format.is_interleaved else ""
    rest = f"{rules.up_to(quoted(marks.closer), bad_start=call)} {after}"
    return rest if form.thinking == "has_begun" else f"({quoted(marks.opener)} {rest})?"


def _answer(rules: Rules, form: ReplyForm, schema: Schema) -> str:
    value, marks = rules.add(json_rule(schema)), form.format.answer
    if form.format.has_channels:
        return f'"<|channel|>final<|message|>" {value}'
    if marks is None:
        return value
    return either(value, f"{quoted(marks.opener)} {value} {quoted(marks.closer)}")


def grammar_for(form: ReplyForm, schema: Schema | None) -> str | None:
    """In Lark. None for a free reply, with calls that a model was trained to write."""
    rules, openers = Rules(), form.format.calls.openers
    if form.must_call:
        reply = _calls(rules, form)
    elif schema is not None:
        answer = _answer(rules, form, schema)
        reply = either(answer, _calls(rules, form)) if form.tools else answer
    elif not form.binds_calls:
        return None
    elif openers:  # Thinking is as free as the rest of the text.
        lead = rules.up_to(any_of(openers))
        return rules.grammar(f"({lead} {_after_opener(rules, form)})* {ANY_TEXT}")
    else:
        reply = either(_calls(rules, form), r"/[^{\s](?s:.*)/")
    return rules.grammar(f"{_thought(rules, form)} {reply}")


class _Spellings:
    """A vocabulary, as llguidance's TokenizerWrapper reads it."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int, hidden: Collection[int], end: int) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end
        spelled = [tokenizer.bytes_of(token) for token in range(size)]
        self.tokens = [each or b"<unused>" for each in spelled]
        self.special_token_ids = [i for i, each in enumerate(spelled) if i in hidden or not each]
        letters = {each[0]: i for i, each in enumerate(spelled) if len(each) == 1}
        self._spelled_out = {
            i: [letters[byte] for byte in spelled[i]]
            for i in self.special_token_ids
            if letters.keys() >= set(spelled[i])
        }

    def __call__(self, text: bytes) -> list[int]:
        """A schema may force the spelling of a hidden token, which then has to be plain text."""
        tokens = self._tokenizer.encode(text.decode(errors="ignore"), add_special_tokens=False)
        return [each for token in tokens for each in self._spelled_out.get(token, [token])]


class Vocabulary:
    """Compiles grammars. They never allow the `hidden` tokens, which add nothing to a text."""

    def __init__(
        self, tokenizer: Tokenizer, size: int, hidden: Collection[int], ends: Sequence[int]
    ) -> None:
        if not ends:
            raise Error("the model has no token that ends a reply, which a grammar needs")
        spellings = _Spellings(tokenizer, size, {*hidden, *ends}, ends[0])
        self._size = size
        self._tokens = llguidance.LLTokenizer(
            llguidance.TokenizerWrapper(spellings), eos_token=list(ends)
        )

    def compile(self, grammar: str) -> "Grammar":
        matcher = llguidance.LLMatcher(self._tokens, grammar, log_level=0, limits=_LIMITS)
        compiled = Grammar(matcher, self._size)
        compiled([])  # Some faults show only in a mask.
        return compiled


class Grammar:
    """An `allowed_tokens` for one request. It sees no drafts, so it never has to roll back."""

    def __init__(self, matcher: llguidance.LLMatcher, size: int) -> None:
        self._matcher = matcher
        self._size = size
        self._consumed = 0

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy(), self._size)

    def __call__(self, reply: list[int]) -> NDArray[np.bool_]:
        self._matcher.consume_tokens(reply[self._consumed :])
        self._consumed = len(reply)
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise unfollowable(self._matcher.get_error())
        return np.unpackbits(mask, count=self._size, bitorder="little").view(bool)
