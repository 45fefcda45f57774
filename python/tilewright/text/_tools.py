"""Tools: how each family of models spells a call, and how to read one."""

import json
import re
import secrets
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._native import Error


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Mapping[str, Any]
    is_strict: bool


def _call_id() -> str:
    """Mistral's templates take no other form."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """A JSON object."""
    id: str = field(default_factory=_call_id)

    def to_dict(self) -> dict[str, Any]:
        """As a message holds it."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class CallSyntax:
    """A call is a JSON object with the function's name and its arguments, between two marks."""

    telltale: str
    """A chat template with this in it wants this syntax."""
    opener: str
    """Without one, a call is a whole reply."""
    closer: str = ""
    is_list: bool = False
    arguments_key: str = "arguments"


# Also for templates that know no tools.
TAGGED = CallSyntax("<tool_call>", "<tool_call>", "</tool_call>")  # Qwen, Granite 4, SmolLM3
_SYNTAXES = [
    TAGGED,
    CallSyntax("[TOOL_CALLS]", "[TOOL_CALLS]", is_list=True),  # Mistral
    CallSyntax("<|tool_call|>", "<|tool_call|>", is_list=True),  # Granite 3
    CallSyntax('"parameters": ', "", arguments_key="parameters"),  # Llama 3
]

_XML_CALL = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def syntax_of(template: str) -> CallSyntax:
    return next((each for each in _SYNTAXES if each.telltale in template), TAGGED)


def read_tools(given: Sequence[Mapping[str, Any]]) -> dict[str, Tool]:
    """From OpenAI's form, or from the bare functions."""
    tools = {}
    for index, each in enumerate(given):
        function = each.get("function", each) if isinstance(each, Mapping) else None
        name = function.get("name") if isinstance(function, Mapping) else None
        if not function or not name or not isinstance(name, str) or name in tools:
            raise Error(f"tool {index} needs a function with a name of its own")
        parameters = function.get("parameters") or {"type": "object", "properties": {}}
        if not isinstance(parameters, Mapping):
            raise Error(f"the parameters of tool '{name}' must be a JSON schema")
        tools[name] = Tool(name, parameters, bool(function.get("strict")))
    return tools


def _xml_value(text: str, name: str, tool: Tool | None) -> Any:
    """Only the schema can tell the text "1" from the number."""
    try:
        kind = tool.parameters["properties"][name]["type"] if tool else None
    except (KeyError, TypeError):
        kind = None
    try:
        return text if kind == "string" else json.loads(text)
    except ValueError:
        return text


def _call_of(value: Any) -> ToolCall:
    arguments = value.get("arguments", value.get("parameters", {}))
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    if not isinstance(value["name"], str) or not isinstance(arguments, dict):
        raise TypeError
    return ToolCall(value["name"], json.dumps(arguments, ensure_ascii=False, allow_nan=False))


def parse_calls(text: str, tools: Mapping[str, Tool]) -> list[ToolCall]:
    """From what stands between the marks: JSON, or Qwen3.5's XML. Empty if that is no call."""
    try:
        if xml := _XML_CALL.fullmatch(text.strip()):
            name, pairs = xml[1], _XML_ARGUMENT.findall(xml[2])
            arguments = {key: _xml_value(value, key, tools.get(name)) for key, value in pairs}
            return [_call_of({"name": name, "arguments": arguments})]
        value = json.loads(text)
        return list(map(_call_of, value if isinstance(value, list) else [value]))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return []
