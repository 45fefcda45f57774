"""A small template in each family's format, with the special tokens that the format uses."""

from typing import NamedTuple

from texts import write_chat_model
from tilewright import Generator


class Family(NamedTuple):
    template: str
    marks: str = ""

    def write(self, folder, *script):
        return write_chat_model(folder, script, self.template, marks=self.marks.split())

    def generator(self, folder, *script):
        """A seeded model, or one that says the script."""
        return Generator(self.write(folder, *script), threads=1)


def turns(note, call="", prompt=""):
    """`call` spells the function `f`. Without it the template drops calls, as several do."""
    calls = "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}"
    return (
        ("{% if tools %}" + note + "{{ tools | tojson }}{% endif %}")
        + "{% for m in messages %}({{ m.role }}){{ m.content }}"
        + (calls * bool(call) + "{% endfor %}(assistant)" + prompt)
    )


XML_CALL = (
    "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
    "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
)
HARMONY = (
    "{% for t in tools or [] %}{{ t.function.name + ': ' + t.function.description }}{% endfor %}"
    "{% set last = namespace() %}{% for m in messages %}{% if 'tool_calls' in m %}"
    "{% set last.f = m.tool_calls[0].function %}"
    "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    " to=functions.{{ last.f.name }}<|message|>{{ last.f.arguments | tojson }}<|call|>"
    "{% elif m.role == 'tool' %}({{ last.f.name }}){{ m.content }}"
    "{% else %}({{ m.role }}){{ m.content }}{% endif %}{% endfor %}<|start|>assistant"
)
MISTRAL_ID = "{% if c.id | length != 9 %}{{ raise_exception('a bad id') }}{% endif %}"

FAMILIES = {
    "tagged": Family(turns("Use <tool_call>, after any </think>.")),
    "xml": Family(
        turns("", XML_CALL, "{% if enable_thinking %}<think>\n{% endif %}{# </think> #}")
    ),
    "granite 3.0": Family(
        "{{ tools }}{# assistant_tool_call <|tool_call|> #}{% for m in messages %}"
        "{% if m.role != 'tool' %}({{ m.role }}){{ m.content }}{% endif %}{% endfor %}",
        "<|tool_call|>",
    ),
    "granite 3.1": Family(turns("Use <|tool_call|>."), "<|tool_call|>"),
    "granite 3.2": Family(
        turns("<|tool_call|> Here is my thought process: Here is my response:"), "<|tool_call|>"
    ),
    "granite 3.3": Family(turns("Use <|tool_call|>, </think> and <response>."), "<|tool_call|>"),
    "mixtral": Family(turns("", MISTRAL_ID + "[TOOL_CALLS][{{ f | tojson }}]"), "[TOOL_CALLS]"),
    "ministral": Family(
        turns(
            "Use [THINK].", MISTRAL_ID + "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"
        ),
        "[TOOL_CALLS] [CALL_ID] [ARGS] [THINK] [/THINK]",
    ),
    "lfm2": Family(turns("List of tools: "), "<|tool_call_start|> <|tool_call_end|>"),
    "gemma 3": Family(
        "{% for m in messages %}<start_of_turn>{{ m.role }}:{{ m.content }}{% endfor %}",
        "<start_of_turn> <end_of_turn>",
    ),
    "gemma 4": Family(
        turns("<|turn>", "[{{ m.reasoning }}]<|tool_call>call:{{ f.name }}{}<tool_call|>"),
        '<|turn> <turn|> <|tool_call> <tool_call|> <|tool_response> <|"|> <|channel> <channel|>',
    ),
    "harmony": Family(HARMONY, "<|channel|> <|message|> <|constrain|> <|call|> <|return|>"),
}
