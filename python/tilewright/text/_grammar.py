"""Holds a reply to a JSON schema, or to calls of tools, with llguidance."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import llguidance
import numpy as np
from numpy.typing import NDArray

from .._native import Error
from ._sections import END_THINK, THINK, ReplyForm
from ._tokenizer import Tokenizer
from ._tools import Tool

MOST_SCHEMA_BYTES = 1 << 17
MOST_SCHEMA_DEPTH = 40
# llguidance's time grows faster than these two.
MOST_SCHEMA_OBJECTS = 2000
MOST_PATTERN_PROPERTIES = 64
# It follows references by recursion, and a long chain of them would overflow the stack.
MOST_REFERENCE_LEVELS = 1200

# With free white space, small models write nothing else.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_ANY_TEXT = r"/(.|\n)*/"
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)
# A schema with no other keys lists all the parameters that it means.
_SIMPLE_KEYS = {"type", "properties", "required", "title", "description", "$defs", "$schema"}


def _require_small(schema: object) -> None:
    level: list[Any] = [schema]
    parts = patterns = reach = 0
    for depth in range(MOST_SCHEMA_DEPTH + 1):
        objects = [each for each in level if isinstance(each, Mapping)]
        parts += len(objects)
        patterns += sum(
            len(each["patternProperties"])
            for each in objects
            if isinstance(each.get("patternProperties"), Mapping)
        )
        reach += depth * sum("$ref" in each for each in objects)
        lists = [each for each in level if isinstance(each, list | tuple)]
        level = [each for group in [*(one.values() for one in objects), *lists] for each in group]
    if level:
        raise Error(f"the schema is nested past the limit of {MOST_SCHEMA_DEPTH} levels")
    for found, most, what in [
        (parts, MOST_SCHEMA_OBJECTS, "objects"),
        (patterns, MOST_PATTERN_PROPERTIES, "patternProperties"),
        (reach, MOST_REFERENCE_LEVELS, "levels, added up over each $ref"),
    ]:
        if found > most:
            raise Error(f"the schema is past the limit of {most:,} {what}")


def _json_rule(schema: Mapping[str, Any], is_lenient: bool = False) -> str:
    """A lenient one ignores the keywords that llguidance cannot enforce."""
    _require_small(schema)
    options = _SPACING | {"lenient": is_lenient, "coerce_one_of": is_lenient}
    try:
        return "%json " + json.dumps({**schema, "x-guidance": options}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Error(f"the schema is not JSON: {error}") from None


def _arguments_rule(tool: Tool) -> str:
    schema = {"type": "object", **tool.parameters}
    listed, needed = schema.get("properties"), schema.get("required", [])
    lists_all = (
        isinstance(listed, Mapping)
        and isinstance(needed, list)
        and all(str(name) in listed for name in needed)
    )
    if lists_all and schema.keys() <= _SIMPLE_KEYS:  # A function takes no other parameters.
        schema["additionalProperties"] = False
    return _json_rule(schema, is_lenient=not tool.is_strict)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def _call_rules(form: ReplyForm) -> list[str]:
    """They define `calls`, and `opened`, which is what follows an opener."""
    syntax, rules = form.syntax, []
    for i, tool in enumerate(form.tools.values()):
        parts = ['{"name":', f"{_quoted(tool.name)},", f'"{syntax.arguments_key}":']
        start = "".join(f'{_quoted(part)} " "? ' for part in parts)
        rules += [
            f'call_{i}: {start} arguments_{i} "}}"',
            f"arguments_{i}: {_arguments_rule(tool)}",
        ]
    rules.append("call: " + " | ".join(f"call_{i}" for i in range(len(form.tools))))
    if syntax.is_list:
        body = '" "? "[" call ' + ("" if form.is_one_call else '(", " call)*') + ' "]"'
    else:
        body = rf'"\n"? call "\n"? {_quoted(syntax.closer)}' if syntax.closer else "call"
    opener = _quoted(syntax.opener)
    more = rf'("\n" {opener} opened)*' if syntax.closer and not form.is_one_call else ""
    return [*rules, f"opened: {body}", f"calls: {opener} opened {more}"]


def _reply_rules(form: ReplyForm, schema: Mapping[str, Any] | None) -> list[str]:
    """They define `reply`."""
    if form.must_call:
        return ["reply: calls", *_call_rules(form)]
    if schema is not None:
        either = ["reply: value | calls", *_call_rules(form)] if form.tools else ["reply: value"]
        return [*either, f"value: {_json_rule(schema)}"]
    if not form.syntax.opener:
        return [r"reply: calls | /[^{\s](.|\n)*/", *_call_rules(form)]
    lead = f"lead[lazy]: TEXT {_quoted(form.syntax.opener)}"
    return ["reply: (lead opened)* TEXT", lead, *_call_rules(form)]


def grammar_for(form: ReplyForm, schema: Mapping[str, Any] | None) -> str | None:
    """In Lark. None for a free reply, with calls that a model was trained to write."""
    binds_calls = any(tool.is_strict or form.is_improvised for tool in form.tools.values())
    if schema is None and not form.must_call and not binds_calls:
        return None
    is_free_text = schema is None and not form.must_call and form.syntax.opener
    thought = r"thought /\s{1,4}/?"
    start = {"never": "", "may_begin": f"({_quoted(THINK)} {thought})?", "has_begun": thought}
    rules = [
        f"start: {'' if is_free_text else start[form.thinking]} reply",
        f"thought[lazy]: TEXT {_quoted(END_THINK)}",
        f"TEXT: {_ANY_TEXT}",
        *_reply_rules(form, schema),
    ]
    grammar = "\n".join(rules)
    if len(grammar) > MOST_SCHEMA_BYTES:
        raise Error(f"the schemas are past the limit of {MOST_SCHEMA_BYTES:,} bytes")
    return grammar


class _Spellings:
    """A vocabulary, as llguidance's TokenizerWrapper reads it."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int, hidden: Collection[int], end: int) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end
        spelled = [tokenizer.bytes_of(token) for token in range(size)]
        self.tokens = [each or b"<unused>" for each in spelled]
        self.special_token_ids = [i for i, each in enumerate(spelled) if i in hidden or not each]

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode(text.decode(errors="ignore"), add_special_tokens=False)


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
            reason = self._matcher.get_error().partition("\n")[0]
            reason = reason.split("failed to compile JSON schema: ")[-1]  # After a place in Lark.
            raise Error(f"the schema cannot be followed: {reason}")
        return np.unpackbits(mask, count=self._size, bitorder="little").view(bool)
