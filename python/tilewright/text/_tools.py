"""Tools, and calls of them."""

import secrets
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._native import Error

ID_LENGTH = 9  # Mistral's templates take no other.


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Mapping[str, Any]
    is_strict: bool


def _call_id() -> str:
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(ID_LENGTH))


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
