"""How each family of models writes its thinking and its calls. A chat template shows which."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from . import _call_rules, _calls, _messages
from ._lark import Rules
from ._literals import GEMMA_QUOTE, Cursor
from ._tools import Tool, ToolCall


class Marks(NamedTuple):
    opener: str
    closer: str


@dataclass(frozen=True)
class CallSyntax:
    openers: tuple[str, ...]
    """The first is the usual one. With none, a call is a whole reply."""
    closer: str = ""
    """Without one, a call ends with the reply or at the next opener."""
    read: Callable[[Cursor, _calls.Tools], list[ToolCall]] = _calls.read_json
    rule: Callable[[Rules, Tool], str] = _call_rules.json_call
    write: Callable[[_calls.Functions], list[str]] | None = None
    """For templates that drop an assistant's calls."""
    quotes: tuple[Marks, ...] = (Marks('"', '"'),)
    """Between these, a closer is part of an argument."""
    inner_marks: tuple[str, ...] = ()
    bare_start: str = ""
    """How a call begins if the model leaves out the opener."""
    separator: str = ""
    has_own_lines: bool = False
    is_list: bool = False

    def written(self, functions: _calls.Functions) -> list[str]:
        return (
            [self.openers[0] + each + self.closer for each in self.write(functions)]
            if self.write
            else []
        )


_TAGGED = CallSyntax(
    ("<tool_call>",),
    "</tool_call>",
    _calls.read_json_or_xml,
    write=_calls.write_json_lines,
    quotes=(Marks('"', '"'), Marks("<parameter=", "</parameter>")),
    separator="\n",
    has_own_lines=True,
)
IMPROVISED = replace(_TAGGED, write=_calls.write_json)  # For templates that know no tools.
_XML = replace(_TAGGED, rule=_call_rules.xml_call, bare_start="<function=")
# Granite 3.1 is told to write the first opener, and writes the second.
_GRANITE = CallSyntax(("<|tool_call|>", "<tool_call>"), write=_calls.write_json_list, is_list=True)
_MISTRAL_LIST = CallSyntax(
    ("[TOOL_CALLS]",),
    rule=_call_rules.mistral_json_call,
    write=_calls.write_json_list,
    is_list=True,
)
_MISTRAL_NAMED = CallSyntax(
    ("[TOOL_CALLS]",),
    read=_calls.read_mistral,
    rule=_call_rules.mistral_call,
    inner_marks=("[CALL_ID]", "[ARGS]"),
)
_LLAMA = CallSyntax((), rule=_call_rules.llama_call)
_PYTHON = CallSyntax(
    ("<|tool_call_start|>",),
    "<|tool_call_end|>",
    _calls.read_python,
    _call_rules.python_call,
    _calls.write_python,
    quotes=(Marks('"', '"'), Marks("'", "'")),
    is_list=True,
)
_GEMMA = CallSyntax(
    ("<|tool_call>",),
    "<tool_call|>",
    _calls.read_gemma,
    _call_rules.gemma_call,
    quotes=(Marks(GEMMA_QUOTE, GEMMA_QUOTE),),
)
_HARMONY = CallSyntax(
    (" to=functions.",),
    "<|end|>",
    _calls.read_harmony,
    _call_rules.harmony_call,
    inner_marks=("<|start|>", "<|constrain|>"),
)


@dataclass(frozen=True)
class Format:
    telltales: tuple[str, ...] = ()
    """A chat template with all of these in it has this format."""
    calls: CallSyntax = _TAGGED
    thinking: Marks = Marks("<think>", "</think>")  # noqa: RUF009
    answer: Marks | None = None
    """What the model may put around the text that follows its thinking."""
    ends: tuple[str, ...] = ()
    """Tokens that end a turn, which a model's files may not name."""
    adaptations: tuple[Callable[[_messages.Messages], _messages.Messages], ...] = ()
    """They turn messages into what the template expects."""
    is_interleaved: bool = False
    """Whether thinking may follow text, and a call may cut it short."""
    has_channels: bool = False
    """Whether a reply is a series of messages, each with a header that says what it is."""
    needs_descriptions: bool = False

    def uses(self, spelling: str) -> bool:
        """Whether a token with this spelling is part of a mark, and so has to be read."""
        calls = self.calls
        pairs = [self.thinking, self.answer or (), *calls.quotes]
        marks = [*calls.openers, calls.closer, *calls.inner_marks, *(m for p in pairs for m in p)]
        return any(spelling in mark for mark in marks)


_MISTRAL_THINKING = Marks("[THINK]", "[/THINK]")

# The first row that fits counts.
_FORMATS = [
    Format(  # gpt-oss
        ("<|channel|>", "<|message|>"),
        _HARMONY,
        Marks("<|channel|>analysis<|message|>", "<|end|>"),
        ends=("<|return|>", "<|call|>"),
        adaptations=(_messages.with_preambles_as_thinking, _messages.with_one_call_each),
        has_channels=True,
        needs_descriptions=True,
    ),
    Format(  # Gemma 4
        ("<|turn>",),
        _GEMMA,
        Marks("<|channel>thought", "<channel|>"),
        ends=("<turn|>", "<|tool_response>", "<eos>"),
        adaptations=(_messages.with_preambles_as_thinking,),
        is_interleaved=True,
    ),
    Format(("<tool_call>", "<function=", "<parameter="), _XML),  # Qwen3-Coder, Qwen3.5
    Format(("<tool_call>",)),  # Qwen, Granite 4, SmolLM3
    Format(  # Ministral 3, Magistral
        ("[ARGS]", "[THINK]"),
        _MISTRAL_NAMED,
        _MISTRAL_THINKING,
        adaptations=(
            _messages.with_short_ids,
            functools.partial(_messages.with_thinking_as_text, marks=_MISTRAL_THINKING),
        ),
    ),
    Format(("[ARGS]",), _MISTRAL_NAMED, adaptations=(_messages.with_short_ids,)),  # Devstral
    Format(("[TOOL_CALLS]",), _MISTRAL_LIST, adaptations=(_messages.with_short_ids,)),  # Mixtral
    Format(  # Granite 3.3
        ("<|tool_call|>", "<response>"), _GRANITE, answer=Marks("<response>", "</response>")
    ),
    Format(  # Granite 3.2
        ("<|tool_call|>", "Here is my thought process:"),
        _GRANITE,
        Marks("Here is my thought process:", "Here is my response:"),
    ),
    Format(  # Granite 3.0
        ("<|tool_call|>", "assistant_tool_call"),
        _GRANITE,
        adaptations=(_messages.with_tool_response_role,),
    ),
    Format(("<|tool_call|>",), _GRANITE),  # Granite 3.1
    Format(("<|tool_call_start|>",), _PYTHON),  # LFM2.5
    Format(("List of tools: ",), _PYTHON),  # LFM2, whose template writes no call.
    Format(('"parameters": ',), _LLAMA),  # Llama 3
    Format(("<start_of_turn>",), ends=("<end_of_turn>",)),  # Gemma 3
    Format(),
]


def format_of(template: str) -> Format:
    return next(row for row in _FORMATS if all(each in template for each in row.telltales))


Thinking = Literal["never", "may_begin", "has_begun", "has_ended"]


@dataclass(frozen=True)
class ReplyForm:
    """What a reply may have beside plain text."""

    format: Format = field(default_factory=Format)
    thinking: Thinking = "never"
    tools: Mapping[str, Tool] = field(default_factory=dict)
    is_improvised: bool = False  # Whether the syntax is ours, since the template knows no tools.
    must_call: bool = False
    is_one_call: bool = False

    @property
    def binds_calls(self) -> bool:
        """Whether a grammar holds even the calls that the model chooses to make."""
        return any(tool.is_strict or self.is_improvised for tool in self.tools.values())
