"""From messages in OpenAI's form to what chat templates expect."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from .._native import Error
from ._tokenizer import Message
from ._tools import TAGGED

_TOOLS_NOTE = """You may call these tools:
<tools>{tools}</tools>

A call has this form:
<tool_call>{{"name": "the tool's name", "arguments": {{"a parameter": "its value"}}}}</tool_call>

If no tool fits the question, or you already have a tool's result, answer in plain text instead."""
_RESULT = "The tool's result is: {}\n\n"
_AFTER_RESULTS = "Now answer my question in your own words."


def _text_of(content: Any, index: int) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, Sequence) else [None]
    if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in parts):
        raise Error(f"the content of message {index} must be a text, or a list of text parts")
    return "\n".join(part["text"] for part in content)


def _with_parsed_arguments(call: Any, index: int) -> dict[str, Any]:
    try:
        function = call["function"]
        arguments = function.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        return {**call, "function": {**function, "name": function["name"], "arguments": arguments}}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise Error(f"a tool call in message {index} needs a name, and arguments in JSON") from None


def for_template(messages: Sequence[Message]) -> list[dict[str, Any]]:
    if not messages:
        raise Error("a chat needs at least one message")
    result = []
    for index, given in enumerate(messages):
        if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
            raise Error(f"message {index} must be a dict with a role and its content")
        message = {key: value for key, value in given.items() if value is not None}
        message["role"] = "system" if given["role"] == "developer" else given["role"]
        message["content"] = _text_of(given.get("content"), index)
        if calls := message.pop("tool_calls", None):
            message["tool_calls"] = [_with_parsed_arguments(call, index) for call in calls]
        if reasoning := given.get("reasoning_content") or given.get("reasoning"):
            message["reasoning_content"] = message["reasoning"] = reasoning
        result.append(message)
    return result


def with_calls_as_text(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a template that would drop an assistant's calls, or refuse their results."""
    result: list[dict[str, Any]] = []
    for before, message in zip([{}, *messages], messages, strict=False):
        calls = [
            json.dumps(
                {key: call["function"][key] for key in ("name", "arguments")}, ensure_ascii=False
            )
            for call in message.get("tool_calls", [])
        ]
        lines = [message["content"], *(TAGGED.opener + call + TAGGED.closer for call in calls)]
        text = "\n".join(filter(None, lines))
        if message["role"] != "tool":
            result.append(message | {"content": text})
            continue
        # Many templates insist that the roles alternate, so results in a row make one message.
        earlier = result.pop()["content"] if before.get("role") == "tool" else ""
        results = earlier.removesuffix(_AFTER_RESULTS) + _RESULT.format(text)
        result.append({"role": "user", "content": results + _AFTER_RESULTS})
    return result


def with_tools_as_text(
    messages: list[dict[str, Any]], tools: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """For a template that would drop the tools. Not every one allows a system message."""
    note = _TOOLS_NOTE.format(tools=json.dumps(list(tools), ensure_ascii=False))
    first, *rest = messages
    parts = [first["content"], note] if first["role"] == "system" else [note, first["content"]]
    return [first | {"content": "\n\n".join(parts)}, *rest]
