"""From messages in OpenAI's form to what chat templates expect."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._native import Error
from ._calls import Functions
from ._tokenizer import THINKING_KEYS, Message, thinking_of
from ._tools import ID_LENGTH

Messages = list[dict[str, Any]]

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


def for_template(messages: Sequence[Message]) -> Messages:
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
        if thinking := thinking_of({key: value for key, value in given.items() if value}):
            message |= dict.fromkeys(THINKING_KEYS, _text_of(thinking, index))
        result.append(message)
    return result


def _lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))


def with_calls_as_text(messages: Messages, write: Callable[[Functions], list[str]]) -> Messages:
    """For a template that would drop an assistant's calls."""

    def adapted(message: dict[str, Any]) -> dict[str, Any]:
        calls = write([call["function"] for call in message["tool_calls"]])
        return message | {"content": _lines(message["content"], *calls)}

    return [adapted(each) if "tool_calls" in each else each for each in messages]


def with_results_as_text(messages: Messages) -> Messages:
    """For a template that would refuse them."""
    result: Messages = []
    for before, message in zip([{}, *messages], messages, strict=False):
        if message["role"] != "tool":
            result.append(message)
            continue
        # Many templates insist that the roles alternate, so results in a row make one message.
        earlier = result.pop()["content"] if before.get("role") == "tool" else ""
        results = earlier.removesuffix(_AFTER_RESULTS) + _RESULT.format(message["content"])
        result.append({"role": "user", "content": results + _AFTER_RESULTS})
    return result


def with_tools_as_text(messages: Messages, tools: Sequence[Mapping[str, Any]]) -> Messages:
    """For a template that would drop the tools. Not every one allows a system message."""
    note = _TOOLS_NOTE.format(tools=json.dumps(list(tools), ensure_ascii=False))
    first, *rest = messages
    parts = [first["content"], note] if first["role"] == "system" else [note, first["content"]]
    return [first | {"content": "\n\n".join(parts)}, *rest]


def with_preambles_as_thinking(messages: Messages) -> Messages:
    """For a template that has no place for text before a call."""

    def adapted(message: dict[str, Any]) -> dict[str, Any]:
        thinking = _lines(message.get("thinking"), message["content"])
        return message | {"content": ""} | dict.fromkeys(THINKING_KEYS, thinking)

    return [adapted(each) if "tool_calls" in each else each for each in messages]


def with_thinking_as_text(messages: Messages, marks: tuple[str, str]) -> Messages:
    """For a template that reads thinking only as a part of the content."""
    return [
        each | {"content": each["thinking"].join(marks) + each["content"]}
        if each["role"] == "assistant" and each.get("thinking")
        else each
        for each in messages
    ]


def with_one_call_each(messages: Messages) -> Messages:
    """For a template that shows a message's first call, and takes all results to be that one's."""
    result: Messages = []
    calls: dict[str, Any] = {}  # By their ids.
    for message in messages:
        if message["role"] == "assistant":
            calls |= {
                str(each["id"]): each for each in message.get("tool_calls", ()) if "id" in each
            }
        elif message["role"] == "tool" and (
            call := calls.pop(str(message.get("tool_call_id")), None)
        ):
            is_first = "tool_calls" in result[-1]
            caller = result.pop() if is_first else {"role": "assistant", "content": ""}
            result.append(caller | {"tool_calls": [call]})
        result.append(message)
    return result


def with_short_ids(messages: Messages) -> Messages:
    """Mistral's templates refuse the ids of calls that other models made."""

    def shortened(holder: dict[str, Any], key: str) -> dict[str, Any]:
        given = str(holder.get(key))
        if len(given) == ID_LENGTH and given.isalnum():
            return holder
        return holder | {key: hashlib.sha256(ascii(given).encode()).hexdigest()[:ID_LENGTH]}

    def adapted(message: dict[str, Any]) -> dict[str, Any]:
        if calls := message.get("tool_calls"):
            return message | {"tool_calls": [shortened(call, "id") for call in calls]}
        return shortened(message, "tool_call_id") if message["role"] == "tool" else message

    return list(map(adapted, messages))


def with_tool_response_role(messages: Messages) -> Messages:
    """For a template that would drop a message with the role "tool"."""
    return [
        each | {"role": "tool_response"} if each["role"] == "tool" else each for each in messages
    ]


def with_descriptions(tools: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The protocol lets a tool go without one, and some templates do not."""
    functions = (each.get("function", each) for each in tools)
    return [
        {"type": "function", "function": {**each, "description": each.get("description") or ""}}
        for each in functions
    ]
