"""The grammar of one tool's call, in each notation that `_calls` reads."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import llguidance

from .._native import Error
from ._calls import NAME
from ._lark import Rules, any_of, either, json_rule, quoted, unfollowable
from ._literals import BARE_KEY, GEMMA_QUOTE
from ._schemas import (
    Schema,
    alternatives,
    is_free_text,
    is_plain,
    parameters_of,
    properties_of,
    required_of,
)
from ._tools import ID_LENGTH, Tool

# A schema with no other keys lists all the parameters that it means.
_SIMPLE_KEYS = {"type", "properties", "required", "title", "description", "$defs", "$schema"}
_CONSTANTS: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
_CALL_ID = f"/[A-Za-z0-9]{{{ID_LENGTH}}}/"
_MOST_LEVELS = 16  # Deeper values are JSON. References can go deep enough to overflow the stack.


def _json_arguments(tool: Tool) -> str:
    schema = {"type": "object", **tool.parameters}
    listed = schema.get("properties")
    lists_all = isinstance(listed, Mapping) and all(name in listed for name in required_of(schema))
    if lists_all and schema.keys() <= _SIMPLE_KEYS:  # A function takes no other parameters.
        schema["additionalProperties"] = False
    return json_rule(schema, is_lenient=not tool.is_strict)


def _bare_name(tool: Tool) -> str:
    if not NAME.fullmatch(tool.name):
        raise Error(f"the model cannot write the name '{tool.name}', with its spaces or marks")
    return tool.name


def json_call(rules: Rules, tool: Tool, arguments_key: str = "arguments", last: str = "") -> str:
    parts = ['{"name":', f"{quoted(tool.name)},", f'"{arguments_key}":']
    start = "".join(f'{quoted(part)} " "? ' for part in parts)
    return f'{start} {rules.add(_json_arguments(tool))} {last} "}}"'


def llama_call(rules: Rules, tool: Tool) -> str:
    return json_call(rules, tool, "parameters")


def mistral_json_call(rules: Rules, tool: Tool) -> str:
    return json_call(rules, tool, last=rf'(", \"id\": \"" {_CALL_ID} "\"")?')


def mistral_call(rules: Rules, tool: Tool) -> str:
    header = f'{quoted(_bare_name(tool))} ("[CALL_ID]" {_CALL_ID})? "[ARGS]"'
    return f"{header} {rules.add(_json_arguments(tool))}"


def harmony_call(rules: Rules, tool: Tool) -> str:
    header = '"<|channel|>commentary"? (" json" | " <|constrain|>json")? "<|message|>"'
    return f"{quoted(_bare_name(tool))} {header} {rules.add(_json_arguments(tool))}"


def _repeats(schema: Schema, least_key: str, most_key: str, given: int = 0) -> str:
    """How many are to come, once `given` have."""
    least, most = max(int(schema.get(least_key, 0)) - given, 0), schema.get(most_key)
    return f"{{{least},{'' if most is None else int(most) - given}}}"


class _Arguments:
    """Arguments that are no JSON object. A value for which a notation has no rule is JSON."""

    separator = ""

    def __init__(self, rules: Rules, tool: Tool) -> None:
        self._rules, self._tool = rules, tool

    def member(self, key: str, schema: Any) -> str:
        raise NotImplementedError

    def ordered(self, keys: Iterable[str]) -> list[str]:
        return list(keys)

    def constant(self, value: Any) -> str:
        spellings = [json.dumps(value, ensure_ascii=False)]
        if value is None or isinstance(value, bool):
            spellings.append(repr(value))
        return any_of(spellings)

    def alternative(self, schema: Schema) -> str:
        if is_plain(schema) and "const" in schema:
            return self.constant(schema["const"])
        if is_plain(schema) and (constants := _CONSTANTS.get(schema.get("type", ""))):
            return either(*map(self.constant, constants))
        return self._rules.add(json_rule(schema, not self._tool.is_strict, self._tool.parameters))

    def is_possible(self, schema: Any) -> bool:
        return next(alternatives(schema, self._tool.parameters), None) is not None

    def value(self, schema: Any) -> str:
        return either(*map(self.alternative, alternatives(schema, self._tool.parameters)))

    def text(self, schema: Schema, end: str) -> str:
        """A string with no escapes, and the pattern that ends it."""
        least = int(schema.get("minLength", 0))
        too_short = f"/(?s:.){{0,{least - 1}}}/ {end}" if least else ""
        length = _repeats(schema, "minLength", "maxLength")
        return self._rules.up_to(end, f"/(?s:.){length}/", too_short)

    def _some_of(self, members: list[tuple[str, bool]]) -> str:
        """At least one, in order, with all the required ones. Halving keeps the rules shallow."""
        if len(members) == 1:
            return members[0][0]
        halves = members[: len(members) // 2], members[len(members) // 2 :]
        first, second = map(self._some_of, halves)
        needs_first, needs_second = (any(is_needed for _, is_needed in half) for half in halves)
        both = f"{first} {self.separator} {second}"
        return self._rules.add(
            either(both, *[first] * (not needs_second), *[second] * (not needs_first))
        )

    def members(self, schema: Schema) -> str:
        listed, needed = properties_of(schema), required_of(schema)
        members = [
            (self._rules.add(self.member(key, listed[key])), key in needed)
            for key in self.ordered(listed)
            if self.is_possible(listed[key])
        ]
        return self._some_of(members) + "?" * (not needed) if members else ""

    def rule(self) -> str:
        # llguidance finds what is wrong with the schema, as it would for a call in JSON.
        if fault := llguidance.LLMatcher.validate_grammar(f"start: {_json_arguments(self._tool)}"):
            raise unfollowable(fault)
        root = self._tool.parameters
        schema = parameters_of(root)
        is_object = schema.get("type", "object") == "object" and "const" not in schema
        if self._tool.is_strict and not (is_object and is_plain(schema)):
            raise Error(
                f"the strict tool '{self._tool.name}' needs a plain list of properties, "
                "since this model's calls are not JSON"
            )
        return self.members(schema)


class _Xml(_Arguments):
    _CLOSER = "\n</parameter>"

    def member(self, key: str, schema: Any) -> str:
        if ">" in key:
            raise Error(f"the model cannot write the parameter '{key}', with its '>'")
        return quoted(f"<parameter={key}>\n") + self.value(schema) + quoted("\n")

    def alternative(self, schema: Schema) -> str:
        if is_free_text(schema):
            return self.text(schema, r'"\n"? "</parameter>"')
        if isinstance(schema.get("const"), str):
            return quoted(schema["const"] + self._CLOSER)
        return f"{super().alternative(schema)} {quoted(self._CLOSER)}"


class _Python(_Arguments):
    separator = '", "'

    def member(self, key: str, schema: Any) -> str:
        spelled = key if BARE_KEY.fullmatch(key) else json.dumps(key)
        return quoted(spelled + "=") + self.value(schema)

    def alternative(self, schema: Schema) -> str:
        """LFM2 puts a string in double quotes, as JSON does, and LFM2.5 in single ones."""
        in_json = super().alternative(schema)
        if isinstance(schema.get("const"), str):
            return either(in_json, quoted(repr(schema["const"])))
        if is_free_text(schema):
            length = _repeats(schema, "minLength", "maxLength")
            return either(in_json, rf"""/'([^'\\]|\\['"\\nrt]){length}'/""")
        return in_json


class _Gemma(_Arguments):
    separator = '","'

    def __init__(self, rules: Rules, tool: Tool) -> None:
        super().__init__(rules, tool)
        self._names: dict[int, str] = {}  # By the schema's identity, since it may refer to itself.
        self._level = 0

    def ordered(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=str.lower)

    def member(self, key: str, schema: Any) -> str:
        spelled = key if BARE_KEY.fullmatch(key) else GEMMA_QUOTE + key + GEMMA_QUOTE
        return quoted(spelled + ":") + self.value(schema)

    def constant(self, value: Any) -> str:
        is_text = isinstance(value, str)
        return quoted(GEMMA_QUOTE + value + GEMMA_QUOTE if is_text else json.dumps(value))

    def value(self, schema: Any) -> str:
        if id(schema) not in self._names:
            self._names[id(schema)] = name = self._rules.new_name()
            self._level += 1
            self._rules.define(name, super().value(schema))
            self._level -= 1
        return self._names[id(schema)]

    def _array(self, schema: Schema) -> str:
        item = self.value(schema.get("items"))
        more = f'("," {item}){_repeats(schema, "minItems", "maxItems", 1)}'
        items = item if schema.get("maxItems") == 1 else f"{item} {more}"
        return f'"[" ({items}){"" if schema.get("minItems") else "?"} "]"'

    def alternative(self, schema: Schema) -> str:
        if is_free_text(schema):
            text = f"{quoted(GEMMA_QUOTE)} {self.text(schema, quoted(GEMMA_QUOTE))}"
            return text if "type" in schema else either(text, super().alternative(schema))
        if is_plain(schema) and "const" not in schema and self._level < _MOST_LEVELS:
            may_have_items = schema.get("maxItems") != 0 and self.is_possible(schema.get("items"))
            if schema.get("type") == "array" and may_have_items:
                return self._array(schema)
            if schema.get("type") == "object" and schema.get("properties"):
                return f'"{{" {self.members(schema)} "}}"'
        return super().alternative(schema)


def xml_call(rules: Rules, tool: Tool) -> str:
    start = quoted(f"<function={_bare_name(tool)}>\n")
    return f'{start} {_Xml(rules, tool).rule()} "</function>"'


def python_call(rules: Rules, tool: Tool) -> str:
    return f'{quoted(_bare_name(tool) + "(")} {_Python(rules, tool).rule()} ")"'


def gemma_call(rules: Rules, tool: Tool) -> str:
    start = quoted(f"call:{_bare_name(tool)}{{")
    return f'{start} {_Gemma(rules, tool).rule()} "}}"'
