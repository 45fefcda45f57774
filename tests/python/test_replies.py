"""Generator.chat: stop strings, thinking, tools and schemas."""

import json
import random

import jsonschema
import pytest

from texts import CHATML, WEATHER, write_chat_model
from tilewright import Error, Generator
from tilewright.text import Reply, TooLong

PLAIN = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
OSLO = ("weather", {"city": "Oslo"})


def scripted(folder, *script, template=CHATML):
    return Generator(write_chat_model(folder, script, template), threads=1)


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    return Generator(write_chat_model(tmp_path_factory.mktemp("model")), threads=1)


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        (None, "one two three", 4),
        ("e t", "on", 2),
        (["three", "wo th"], "one t", 3),
        (["one", ""], "", 1),
        ("three!", "one two three", 4),
    ],
)
def test_stop_strings(tmp_path, stop, text, tokens):
    generator = scripted(tmp_path, "one", " two", " three")
    pieces = list(generator.stream_chat("hi", stop=stop))
    assert [piece.finish for piece in pieces] == [None] * (len(pieces) - 1) + ["stop"]
    reply = Reply.joined(pieces)
    assert (reply.text, len(reply.tokens)) == (text, tokens)
    assert generator.complete("hi", stop=stop).text == text


def test_a_cut_reply_keeps_what_was_held_back(tmp_path):
    reply = scripted(tmp_path, "one", " two", " three").chat("hi", 2, stop="two four")
    assert (reply.text, reply.finish) == ("one two", "length")


LLAMA = '{{ tools }} {"name": name, "parameters": values}' + PLAIN
XML = "\n<function=weather>\n<parameter=city>\n1\n</parameter>\n"
XML += "<parameter=days>\n2\n</parameter>\n</function>\n"


@pytest.mark.parametrize(
    ("template", "script", "text", "calls"),
    [
        (CHATML, ["Well.", "\n\n", "<tool_call>", f"\n{CALL}\n", "</tool_call>"], "Well.", [OSLO]),
        (CHATML, ["<tool", f"_call>{CALL}</tool_", "call>\n<tool_call>", CALL], "", [OSLO] * 2),
        (
            CHATML,
            ["<tool_call>", CALL.replace("Oslo", "</tool_call>"), "</tool_call>"],
            "",
            [("weather", {"city": "</tool_call>"})],
        ),
        (CHATML, ["<tool_call>", XML, "</tool_call>"], "", [("weather", {"city": "1", "days": 2})]),
        (CHATML, ["<tool_call>", "{oops", "</tool_call>"], "<tool_call>{oops</tool_call>", []),
        (CHATML, ["1 <", " 2 "], "1 < 2 ", []),
        (CHATML, ["<tool_call>", f"[{CALL}, {CALL}]", "</tool_call>"], "", [OSLO] * 2),
        (PLAIN, ["<tool_call>", CALL.replace(" ", ""), "</tool_call>"], "", [OSLO]),
        ("{{ tools }}[TOOL_CALLS]" + PLAIN, ["[TOOL_CALLS] ", f"[{CALL}]"], "", [OSLO]),
        (LLAMA, [CALL.replace("arguments", "parameters")], "", [OSLO]),
        (LLAMA, ['{"name": "Ada"}'], '{"name": "Ada"}', []),
    ],
)
def test_calls_are_read_in_each_syntax(tmp_path, template, script, text, calls):
    generator = scripted(tmp_path, *script, template=template)
    reply = generator.chat("hi", tools=[WEATHER])
    assert (reply.text, calls_of(reply)) == (text, calls)
    assert reply.finish == ("tool_calls" if calls else "stop")
    assert calls_of(generator.chat("hi", tools=[WEATHER], parallel_tool_calls=False)) == calls[:1]
    assert generator.chat("hi", tools=[WEATHER], tool_choice="none").text == "".join(script)


@pytest.mark.parametrize("begins", [False, True])
def test_thinking_is_kept_apart(tmp_path, begins):
    template = PLAIN + "{# </think> #}" + "<think>\n" * begins
    script = ["<thi", "nk>\n"] * (not begins) + ["Hm.", "\n</th", "ink>\n\n", '{"a": 1}']
    generator = scripted(tmp_path, *script, template=template)
    for schema in (None, {"type": "object"}):
        reply = generator.chat("hi", schema=schema)
        assert (reply.reasoning, reply.text) == ("Hm.", '{"a": 1}')


@pytest.mark.parametrize("template", [CHATML, PLAIN])
def test_tools_and_their_results_reach_any_template(tmp_path, template):
    generator = scripted(tmp_path, "<tool_call>", CALL, "</tool_call>", template=template)
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}]
    reply = generator.chat(messages, tools=[WEATHER])
    messages += [reply.message, {"role": "tool", "content": "snow<|end|>", "tool_call_id": "1"}]
    tokens = generator.prompter.chat(messages, 1, {"tools": [WEATHER]}).tokens
    prompt = generator.tokenizer.decode(tokens)  # Without special tokens.
    for part in ("system\nBe brief.", "warm</b> in the café", CALL, "snow<|end|>"):
        assert part in prompt


def random_schema(rng, depth=0):
    simple = [
        {"type": "string", "maxLength": 6},
        {"type": "string", "pattern": "^[a-c]{2}-[0-9]$"},
        {"type": "string", "format": "date"},
        {"type": "integer", "minimum": -5, "maximum": 130},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        {"type": ["boolean", "null"]},
        {"enum": ["é\n", 3, {"a": "<tool_call>"}, "<|end|>"]},
        {"$ref": "#/$defs/list"},
    ]
    kind = rng.randrange(3 if depth == 0 else 6 if depth < 3 else 1) + 3 * (depth >= 3)
    if kind >= 3:
        return rng.choice(simple)
    parts = [random_schema(rng, depth + 1) for _ in range(rng.randint(1, 3))]
    named = {f'k"{i}': part for i, part in enumerate(parts)}
    return [
        {
            "type": "object",
            "properties": named,
            "required": list(named)[1:],
            "additionalProperties": False,
        },
        {"type": "array", "items": parts[0], "minItems": 1, "maxItems": 3},
        {"anyOf": parts},
    ][kind]


def test_sampled_replies_follow_their_schemas_with_and_without_speculation(seeded):
    plain = Generator(seeded.path, threads=1, speculation=False)
    rng, finished, accepted = random.Random(0), 0, 0
    lists = {"list": {"type": "array", "items": {"$ref": "#/$defs/list"}, "maxItems": 1}}
    for seed in range(200):
        schema = random_schema(rng) | {"$defs": lists}
        options = {"schema": schema, "temperature": 1.0, "seed": seed}
        reply = seeded.chat(json.dumps(schema)[:200], 120, **options)
        assert reply.tokens == plain.chat(json.dumps(schema)[:200], 120, **options).tokens
        accepted += reply.usage.accepted_tokens
        if reply.finish != "length":
            jsonschema.validate(json.loads(reply.text), schema)
            finished += 1
    assert finished > 150 and accepted > 0


@pytest.mark.parametrize("template", [CHATML, "{{ tools }}[TOOL_CALLS]", LLAMA])
def test_a_required_call_is_valid(tmp_path, template):
    generator = Generator(write_chat_model(tmp_path, template=template), threads=1)
    tools = [WEATHER, {"type": "function", "function": {"name": 'no "arguments"'}}]
    names = set()
    for seed in range(12):
        options = {"tools": tools, "temperature": 1.0, "seed": seed}
        reply = generator.chat("hi", 1000, tool_choice="required", **options)
        named = generator.chat("hi", tool_choice=WEATHER, **options)
        assert (reply.finish, reply.text) == ("tool_calls", "")
        assert [call.name for call in named.tool_calls] == ["weather"]
        for name, arguments in calls_of(reply) + calls_of(named):
            names.add(name)
            jsonschema.validate(
                arguments, WEATHER["function"]["parameters"] if name == "weather" else {"const": {}}
            )
    assert len(names) == 2


def test_a_strict_tool_binds_only_its_calls(tmp_path):
    strict = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
    generator = scripted(
        tmp_path, "Well.", "<tool_call>", CALL.replace('"Oslo"', "7"), "</tool_call>"
    )
    assert calls_of(generator.chat("hi", tools=[WEATHER])) == [("weather", {"city": 7})]
    reply = generator.chat("hi", tools=[strict], parallel_tool_calls=False)
    assert reply.text == "Well." and isinstance(calls_of(reply)[0][1]["city"], str)


def test_chat_takes_the_models_own_sampling_settings(tmp_path, seeded):
    own = {"temperature": 0.7, "top_k": 5, "repetition_penalty": 1.3}
    path = write_chat_model(tmp_path) / "generation_config.json"
    path.write_text(json.dumps(own | {"do_sample": True, "eos_token_id": 260}))
    generator = Generator(tmp_path, threads=1)
    assert generator.chat("hi", 30, seed=1).tokens == seeded.chat("hi", 30, seed=1, **own).tokens
    assert len({generator.chat("hi", 30).text for _ in range(3)}) > 1
    greedy = generator.chat("hi", 30, temperature=0, repetition_penalty=1)
    assert greedy.tokens == seeded.chat("hi", 30).tokens
    assert generator.generate([[1]], 30) == seeded.generate([[1]], 30)


def test_a_reply_ends_with_the_context(seeded):
    reply = seeded.complete("a" * 1995, ignore_eos=True)
    assert (len(reply.tokens), reply.finish) == (5, "length")
    for length in (2000, 10**7):
        with pytest.raises(TooLong, match="context of 2000"):
            seeded.complete("a" * length)


def chain(length):
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}


def test_the_longest_chain_of_references(seeded):
    assert seeded.chat("hi", schema=chain(600)).text == "null"


def test_a_schema_may_spell_a_special_token(seeded):
    assert seeded.chat("hi", schema={"const": "a<|start|>b"}).text == '"a<|start|>b"'


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"type": "thing"}}, "schema cannot be followed"),
        ({"schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"schema": {"$ref": "file:///no/such/schema.json"}}, "schema cannot be followed"),
        ({"schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "schema cannot be followed"),
        ({"schema": nested(41)}, "40 levels"),
        ({"schema": chain(2000)}, "2,000 objects"),
        ({"schema": chain(601)}, "1,200 levels"),
        ({"schema": {"patternProperties": {f"^{i}$": {} for i in range(65)}}}, "64 pattern"),
        ({"schema": {"enum": list(range(50_000))}}, "131,072 bytes"),
        ({"schema": {}, "ignore_eos": True}, "rules out"),
        ({"documents": [{"text": "a"}]}, "ignores documents"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [WEATHER], "tool_choice": {"function": {"name": "f"}}}, "not among the tools"),
        ({"tools": [WEATHER, WEATHER]}, "a name of its own"),
        ({"chat_template_kwargs": {"messages": []}}, "an option of its own"),
    ],
)
def test_refusals(seeded, options, message):
    with pytest.raises(Error, match=message):
        seeded.chat("hi", **options)
