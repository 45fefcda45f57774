"""Reads and writes what stands between the marks of a call, in each notation.

A reader leaves its cursor after the calls. It raises one of NO_CALL if it finds none.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._native import Error
from ._literals import Cursor, literal_or_text
from ._schemas import Schema, alternatives, has_type, is_free_text, parameters_of, properties_of
from ._tools import Tool, ToolCall

Tools = Mapping[str, Tool]
Functions = Sequence[Mapping[str, Any]]  # Each has a name, and its arguments as a dict.

NO_CALL = (AttributeError, KeyError, RecursionError, TypeError, ValueError)
NAME = re.compile(r"""[^\s"'<>()\[\]{}]+""")


def _call(name: Any, arguments: Any) -> ToolCall:
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise TypeError
    return ToolCall(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False))


def _from_text(text: str, schemas: list[Schema]) -> Any:
    """Only the schema can tell the text "1" from the number."""
    if any(each.get("const") == text for each in schemas):
        return text
    value = literal_or_text(text)
    if isinstance(value, str):  # A grammar writes a string as JSON unless it is free text.
        return value if text.startswith('"') and not any(map(is_free_text, schemas)) else text
    return value if any(has_type(value, each) for each in schemas) else text


def _from_literal(value: Any, schemas: list[Schema]) -> Any:
    """A model may put quotes on a number, or leave them off a string of digits."""
    if value is None or any(has_type(value, each) for each in schemas):
        return value
    other = literal_or_text(value) if isinstance(value, str) else json.dumps(value)
    return other if any(has_type(other, each) for each in schemas) else value


def _typed_call(
    name: str, arguments: dict[str, Any], tools: Tools, convert: Callable[[Any, list[Schema]], Any]
) -> ToolCall:
    root = tools[name].parameters if name in tools else {}
    listed = properties_of(parameters_of(root))
    typed = {
        key: convert(value, list(alternatives(listed.get(key), root)))
        for key, value in arguments.items()
    }
    return _call(name, typed)


def read_json(cursor: Cursor, tools: Tools) -> list[ToolCall]:
    """{"name": "f", "arguments": {"a": 1}}, or a list of such."""
    value, calls = cursor.json(), []
    for each in value if isinstance(value, list) else [value]:
        arguments = each.get("arguments", each.get("parameters", {}))
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        calls.append(_call(each["name"], arguments))
    return calls


def read_json_or_xml(cursor: Cursor, tools: Tools) -> list[ToolCall]:
    """The XML is <function=f><parameter=a>1</parameter></function>, with a line for each part."""
    calls = []
    while cursor.skips("<function="):
        name, texts = cursor.until(">"), {}
        while not cursor.skips("</function>"):
            cursor.expect("<parameter=")
            key = cursor.until(">")
            texts[key] = cursor.until("</parameter>").removeprefix("\n").removesuffix("\n")
        calls.append(_typed_call(name, texts, tools, _from_text))
    return calls or read_json(cursor, tools)


def read_mistral(cursor: Cursor, tools: Tools) -> list[ToolCall]:
    """f[ARGS]{"a": 1}"""
    name = cursor.word(NAME)
    if cursor.skips("[CALL_ID]"):
        cursor.word(NAME)
    cursor.expect("[ARGS]")
    return [_call(name, cursor.json())]


def read_harmony(cursor: Cursor, tools: Tools) -> list[ToolCall]:
    """f<|message|>{"a": 1}"""
    name = cursor.word(NAME)
    cursor.until("<|message|>")
    return [_call(name, cursor.json())]


def read_python(cursor: Cursor, tools: Tools) -> list[ToolCall]:
    """[f(a=1), g()]. LFM2 writes JSON instead if it is asked to."""

    def call() -> ToolCall:
        if cursor.sees("{"):
            return read_json(cursor, tools)[0]
        name = cursor.word(NAME)
        cursor.expect("(")
        return _typed_call(name, cursor.members("=", ")"), tools, _from_literal)

    return cursor.items(call, "]") if cursor.skips("[") else [call()]


def read_gemma(cursor: Cursor, tools: Tools) -> list[ToolCall]:
    """call:f{a:1,b:<|"|>text<|"|>}"""
    cursor.expect("call:")
    name = cursor.word(NAME)
    cursor.expect("{")
    return [_typed_call(name, cursor.members(":", "}"), tools, _from_literal)]


def _json(function: Mapping[str, Any]) -> str:
    return json.dumps({key: function[key] for key in ("name", "arguments")}, ensure_ascii=False)


def write_json(functions: Functions) -> list[str]:
    """As each writer does, it gives a text for each pair of marks."""
    return list(map(_json, functions))


def write_json_lines(functions: Functions) -> list[str]:
    return [f"\n{_json(each)}\n" for each in functions]


def write_json_list(functions: Functions) -> list[str]:
    return [f"[{', '.join(map(_json, functions))}]"]


def write_python(functions: Functions) -> list[str]:
    def literal(value: Any) -> str:
        is_word = value is None or isinstance(value, bool)
        return repr(value) if is_word else json.dumps(value, ensure_ascii=False)

    def call(function: Mapping[str, Any]) -> str:
        if not isinstance(function["arguments"], Mapping):
            raise Error(f"the arguments of a call of '{function['name']}' must be a JSON object")
        arguments = (f"{key}={literal(value)}" for key, value in function["arguments"].items())
        return f"{function['name']}({', '.join(arguments)})"

    return [f"[{', '.join(map(call, functions))}]"]
