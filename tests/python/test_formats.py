"""Each family's thinking and calls: reading them, holding a reply to them, and showing them."""

import json
import random
from types import SimpleNamespace

import jsonschema
import pytest

from formats import FAMILIES
from test_replies import calls_of, random_schema
from texts import WEATHER
from tilewright import Error
from tilewright.text import Prompter, Reply
from tilewright.text._sections import Sections, reader_for


def tool(name, parameters, **keys):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **keys}}


TYPES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "code": {"$ref": "#/$defs/code"},
    "list": {"type": "array"},
}
TOOLS = [tool("f", {"properties": TYPES, "$defs": {"code": {"enum": ["1", 2]}}}), tool("g", {})]
F, G = ("f", {"count": 1}), ("g", {})
F_JSON, G_JSON = '{"name": "f", "arguments": {"count": 1}}', '{"arguments": {}, "name": "g"}'
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    return {name: each.generator(tmp_path_factory.mktemp("m")) for name, each in FAMILIES.items()}


def xml(name, **texts):
    pairs = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return f"<tool_call>\n<function={name}>\n{pairs}</function>\n</tool_call>"


def python(calls):
    return f"<|tool_call_start|>[{calls}]<|tool_call_end|>"


def gemma(call):
    return "<|tool_call>call:" + call.replace("`", '<|"|>') + "<tool_call|>"


def read(form, pieces):
    reader, out = reader_for(form), Sections()
    for piece in pieces:
        reader.push(piece, False, out)
    reader.push("", True, out)
    return out.reasoning, out.text, calls_of(out)


# A family, a reply, and its thinking, text and calls.
REPLIES = [
    ("tagged", f"\n<think>\nHm.\n</think>\nSo <tool_call>{F_JSON}</tool_call>", "Hm.", "So", [F]),
    ("tagged", f"<think>a <tool_call>{F_JSON}", f"a <tool_call>{F_JSON}", "", []),
    ("tagged", f"a <tool_call>{{ <tool_call>{F_JSON}", "", "a <tool_call>{", [F]),
    (
        "tagged",
        r'<tool_call>{"name": "f", "arguments": {"text": "\"</tool_call>\\"}}</tool_call> a ',
        "",
        "a ",
        [("f", {"text": '"</tool_call>\\'})],
    ),
    ("xml", "So\n\n" + xml("f", count=1) + "\n" + xml("g"), "", "So", [F, G]),
    ("xml", xml("f", count=1).removeprefix("<tool_call>"), "", "", [F]),
    (
        "xml",
        xml("f", text="1", flag="True", maybe="2", code="1", list='[1, "a"]', other="{}"),
        "",
        "",
        [
            (
                "f",
                {
                    "text": "1",
                    "flag": True,
                    "maybe": "2",
                    "code": "1",
                    "list": [1, "a"],
                    "other": {},
                },
            )
        ],
    ),
    (
        "xml",
        xml("f", text=' "a</tool_call>\n', maybe="None", code=2, count="many"),
        "",
        "",
        [("f", {"text": ' "a</tool_call>\n', "maybe": None, "code": 2, "count": "many"})],
    ),
    ("xml", xml("f", text='"a"'), "", "", [("f", {"text": '"a"'})]),
    ("granite 3.1", f"<|tool_call|>[{F_JSON}, {G_JSON}]", "", "", [F, G]),
    ("granite 3.1", f"<tool_call>[{G_JSON}]", "", "", [G]),
    ("granite 3.2", "Here is my thought process:\nHm.\nHere is my response:\nSo", "Hm.", "So", []),
    ("granite 3.2", "Here is my cat", "", "Here is my cat", []),
    ("granite 3.3", "<think>Hm.</think><response>So</response>", "Hm.", "So", []),
    ("granite 3.3", "a <response></response>", "", "a <response></response>", []),
    ("mixtral", f"[TOOL_CALLS] [{F_JSON}]\n\nSo", "", "So", [F]),
    (
        "ministral",
        '[THINK]Hm.[/THINK]So[TOOL_CALLS]f[ARGS]{"count": 1}[TOOL_CALLS]g[CALL_ID]a1[ARGS]{}',
        "Hm.",
        "So",
        [F, G],
    ),
    ("lfm2", python("f(count=1), g()") + "So", "", "So", [F, G]),
    ("lfm2", python(F_JSON), "", "", [F]),
    ("lfm2", python("f(count='1', text=2)"), "", "", [("f", {"count": 1, "text": "2"})]),
    ("lfm2", python("f(text='it's')") + " So", "", "So", [("f", {"text": "it's"})]),
    (
        "lfm2",
        python(
            r"""a.b-c(from="\ud83d\ude42\n\d)]", x=(-1.5e2, None,), y={'a': true}, z='''"''')"""
        ),
        "",
        "",
        [("a.b-c", {"from": "🙂\n\\d)]", "x": [-150.0, None], "y": {"a": True}, "z": '"'})],
    ),
    ("gemma 3", f"<tool_call>{F_JSON}</tool_call>", "", "", [F]),
    (
        "gemma 4",
        "<|channel>thought\nHm.\n<channel|>" + gemma("f{count:1}") + gemma("g{}"),
        "Hm.",
        "",
        [F, G],
    ),
    ("gemma 4", "<|channel>thought\nHm. " + gemma("g{}"), "Hm.", "", [G]),
    ("gemma 4", "So<|channel>thought\n<channel|><channel|>", "", "So", []),
    (
        "gemma 4",
        gemma('f{text:`a"\\n},<tool_call|>`,list:[{a b:false,`c:`:[]},2.5]}'),
        "",
        "",
        [("f", {"text": 'a"\\n},<tool_call|>', "list": [{"a b": False, "c:": []}, 2.5]})],
    ),
    ("harmony", THOUGHT + "<|channel|>final<|message|>So", "Hm.", "So", []),
    ("harmony", THOUGHT * 2 + "<|channel|>fin", "Hm.\n\nHm.", "", []),
    ("harmony", THOUGHT + " to=functions.g<|channel|>commentary json<|message|>{}", "Hm.", "", [G]),
    (
        "harmony",
        "<|channel|>commentary<|message|>So<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"count":1}',
        "",
        "So",
        [F],
    ),
    ("harmony", "<|channel|>commentary to=functions.f<|message|>{oops", "", "{oops", []),
    ("harmony", "<|channel|>analysis to=python<|message|>1 + 1", "1 + 1", "", []),
    ("harmony", "So", "", "So", []),
]
NO_CALLS = [
    ("xml", xml("f", count=1)[:-30]),
    ("xml", xml("f", count=1).replace("<parameter", "and <parameter")),
    ("ministral", "[TOOL_CALLS]f[ARGS][1]"),
    ("lfm2", python("f(count=1 + 1)")),
    ("lfm2", python("f(text=open('a').read())")),
    ("lfm2", python("f(1)")),
    ("lfm2", python("f(count=1e999)")),
    ("gemma 4", gemma("f{text:`a}")),
]


@pytest.mark.parametrize(
    ("family", "reply", "thinking", "text", "calls"),
    REPLIES + [(family, f"So {reply}", "", f"So {reply}", []) for family, reply in NO_CALLS],
)
def test_a_reply_reads_alike_in_any_pieces(seeded, family, reply, thinking, text, calls):
    prompt = seeded[family].prompter.chat("hi", 1, {"tools": TOOLS})
    halves = [[reply[:cut], reply[cut:]] for cut in range(len(reply))]
    for pieces in [reply, *halves]:
        assert read(prompt.form, pieces) == (thinking, text, calls), pieces
    tokens = prompt.tokenizer.encode(reply)  # Now the marks are special tokens.
    update = SimpleNamespace(
        tokens=tokens, finish="stop", error=None, usage=None, logprobs=[], prompt_logprobs=[]
    )
    whole = prompt.start()[1].read(update)
    assert (whole.reasoning, whole.text, calls_of(whole)) == (thinking, text, calls)


@pytest.mark.parametrize(
    ("family", "start", "part"),
    [
        ("tagged", "", " "),
        ("tagged", "", "<tool_call>{</tool_call>"),
        ("tagged", '<tool_call>{"a": "', "</tool_call>"),
        ("xml", "<tool_call><function=f>", "<parameter=a>"),
        ("lfm2", "<|tool_call_start|>[f(a=", "["),
        ("lfm2", "<|tool_call_start|>[f(a=", "'a"),
        ("gemma 4", "<|tool_call>call:f{", "a "),
        ("harmony", "", "a "),
    ],
)
def test_a_reply_that_repeats_itself_is_read_once(seeded, family, start, part):
    """To read it again for each piece would take hours."""
    form = seeded[family].prompter.chat("hi", 1, {"tools": TOOLS}).form
    reader, texts = reader_for(form), []
    for place, piece in enumerate([start, *[part] * 50_000]):
        reader.push(piece, place == 50_000, out := Sections())
        texts.append(out.text)
    assert "".join(texts) == start + part * 50_000


@pytest.mark.parametrize(
    ("family", "script", "thinking"),
    [
        ("gemma 3", ["So", "<end_of_turn>"], ""),
        ("gemma 4", ["So", "<turn|>"], ""),
        ("gemma 4", ["So", "<|tool_response>"], ""),
        # The model's configuration names <|end|> as its end.
        (
            "harmony",
            [THOUGHT[:33], "<|end|>", "<|channel|>final<|message|>So", "<|return|>"],
            "Hm.",
        ),
        ("harmony", ["<|channel|>", "final", "<|message|>", "So", "<|call|>"], ""),
    ],
)
def test_a_reply_ends_where_its_turn_does(tmp_path, family, script, thinking):
    reply = FAMILIES[family].generator(tmp_path, *script, " and on").chat("hi", 20)
    assert (reply.reasoning, reply.text, reply.finish) == (thinking, "So", "stop")
    assert len(reply.tokens) == len(script)


def test_the_prompt_may_begin_the_thinking(tmp_path):
    generator = FAMILIES["xml"].generator(tmp_path, "Hm.", "\n</think>\n\n", xml("g"))
    options = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}}
    for choice in ("auto", "required"):
        reply = Reply.joined(generator.stream_chat("hi", tool_choice=choice, **options))
        assert (reply.reasoning, reply.text, calls_of(reply)) == ("Hm.", "", [G])


def allows(prompter, reply, **options):
    """Whether the grammar lets a model write this reply, and end there."""
    grammar, tokens = prompter.chat("hi", 1, options).grammar, prompter.tokenizer.encode(reply)
    steps = enumerate([*tokens, prompter.end_tokens[0]])
    return all(grammar(tokens[:place])[token] for place, token in steps)


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("xml", xml("weather", city="Oslo", days=2) + "\n" + xml("weather", city="Oslo")),
        ("granite 3.1", '<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]'),
        (
            "mixtral",
            '[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}, "id": "abcdefghi"}]',
        ),
        ("ministral", '[THINK]Hm.[/THINK][TOOL_CALLS]weather[ARGS]{"city": "Oslo"}'),
        ("lfm2", python("""weather(city="Oslo", days=2), weather(city='Oslo')""")),
        ("gemma 4", "<|channel>thought\nHm.<channel|>" + gemma("weather{city:`Oslo`,days:2}")),
        ("harmony", ' to=functions.weather<|channel|>commentary json<|message|>{"city": "Oslo"}'),
        (
            "harmony",
            THOUGHT + "<|channel|>commentary to=functions.weather <|constrain|>json"
            '<|message|>{"city":"Oslo"}',
        ),
    ],
)
def test_a_grammar_takes_the_models_own_calls_if_they_fit(seeded, family, reply):
    strict = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
    for options in ({"tools": [WEATHER], "tool_choice": "required"}, {"tools": [strict]}):
        assert allows(seeded[family].prompter, reply, **options)
        for right, wrong in [("Oslo", "Kristiania"), ("city", "town"), ("weather", "wet")]:
            assert not allows(seeded[family].prompter, reply.replace(right, wrong), **options)


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("granite 3.2", "Here is my thought process: Hm. Here is my response: 7"),
        ("granite 3.3", "<think>Hm.</think><response>7</response>"),
        ("ministral", "[THINK]Hm.[/THINK]7"),
        ("gemma 4", "<|channel>thought\nHm.<channel|>7"),
        ("harmony", THOUGHT + "<|channel|>final<|message|>7"),
    ],
)
def test_a_schema_holds_the_answer_and_not_the_thinking(seeded, family, reply):
    prompter, schema = seeded[family].prompter, {"type": "integer"}
    assert allows(prompter, reply, schema=schema)
    assert not allows(prompter, reply.replace("7", "So"), schema=schema)


def test_a_schema_allows_no_thinking_once_the_prompt_has_ended_it(tmp_path):
    family = FAMILIES["tagged"]
    folder = family._replace(template=family.template + "{{ end }}").write(tmp_path)
    prompter = Prompter(folder, 263, None, [260])
    for end in ("", "<think></think>\n"):
        options = {"schema": {}, "chat_template_kwargs": {"end": end}}
        assert allows(prompter, "<think>Hm.</think>7", **options) == (not end)


@pytest.mark.parametrize("family", ["xml", "ministral", "lfm2", "gemma 4", "harmony"])
def test_sampled_calls_follow_their_schemas(seeded, family):
    rng, finished = random.Random(0), 0
    lists = {"list": {"type": "array", "items": {"$ref": "#/$defs/list"}, "maxItems": 1}}
    for seed in range(60):
        properties = {
            key: random_schema(rng, rng.choice([1, 3])) for key in ["b", "a a", "c=", "d"]
        }
        schema = {"type": "object", "properties": properties, "$defs": lists}
        schema["required"] = rng.sample(list(properties), rng.randrange(4))
        named = tool("f", schema, strict=True)
        reply = seeded[family].chat(
            "hi", 300, tools=[named], tool_choice=named, temperature=1.0, seed=seed
        )
        if reply.finish != "length":
            assert (reply.text, len(reply.tool_calls)) == ("", 1)
            jsonschema.validate(calls_of(reply)[0][1], schema | {"additionalProperties": False})
            finished += 1
    assert finished > 20


@pytest.mark.parametrize(
    ("family", "call", "quote"),
    [
        ("xml", xml("f", a="@"), ""),
        ("lfm2", python("f(a=@)"), "'"),
        ("gemma 4", gemma("f{a:@}"), '<|"|>'),
    ],
)
@pytest.mark.parametrize(("least", "most"), [(32, None), (0, 600), (3, 600), (600, None)])
def test_a_string_keeps_to_its_lengths(seeded, family, call, quote, least, most):
    schema = {"type": "string", "minLength": least} | ({"maxLength": most} if most else {})
    options = {"tools": [tool("f", {"properties": {"a": schema}})], "tool_choice": "required"}
    quote = quote if (least, most) in [(32, None), (0, 600)] else '"'
    prompter = seeded[family].prompter
    for length in (0, 2, 3, 31, 32, 600, 601):
        text = ("<|é" * 400)[:length]
        reply = call.replace("@", quote + text + quote)
        assert allows(prompter, reply, **options) == (least <= length <= (most or length))
        assert read(prompter.chat("hi", 1, options).form, [reply])[2] == [("f", {"a": text})]


def test_gemma_4_keeps_its_notation_inside_values(seeded):
    children = {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}
    tree = {"type": "object", "properties": {"name": TYPES["text"], "children": children}}
    options = {"tools": [tool("f", tree)], "tool_choice": "required"}
    prompter = seeded["gemma 4"].prompter
    assert allows(prompter, gemma("f{children:[{name:`a`},{children:[]}],name:`b`}"), **options)
    assert not allows(prompter, gemma("f{children:[{},{},{}]}"), **options)


@pytest.mark.parametrize("family", ["xml", "lfm2", "gemma 4"])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (tool("a b", {}), "cannot write the name 'a b'"),
        (tool("f", {"properties": {"a": {"type": "thing"}}}), "schema cannot be followed"),
        (tool("f", {"properties": {"a": {"maxLength": "x"}}}), "schema cannot be followed"),
        (tool("f", {"properties": {"a": {"uniqueItems": True}}}, strict=True), "uniqueItems"),
        (tool("f", {"patternProperties": {"a": {}}}, strict=True), "a plain list of properties"),
    ],
)
def test_refusals(seeded, family, given, message):
    with pytest.raises(Error, match=message):
        seeded[family].chat("hi", tools=[given], tool_choice="required")


def call(key, name, arguments):
    return {"id": key, "function": {"name": name, "arguments": json.dumps(arguments)}}


HISTORY = [
    {"role": "user", "content": "hi"},
    {
        "role": "assistant",
        "content": "So",
        "reasoning_content": "Hm.",
        "tool_calls": [call("call_1", *F), call("call_2", *G)],
    },
    {"role": "tool", "content": "two", "tool_call_id": "call_2"},
    {"role": "tool", "content": "one", "tool_call_id": "call_1"},
]


@pytest.mark.parametrize(
    ("family", "shown"),
    [
        ("tagged", f"(assistant)So\n<tool_call>\n{F_JSON}\n</tool_call>\n<tool_call>"),
        ("granite 3.0", "}}](tool_response)two(tool_response)one"),
        (
            "granite 3.1",
            f'So\n<|tool_call|>[{F_JSON}, {{"name": "g", "arguments": {{}}}}](tool)two',
        ),
        ("mixtral", f"(assistant)So[TOOL_CALLS][{F_JSON}]"),
        ("ministral", '(assistant)[THINK]Hm.[/THINK]So[TOOL_CALLS]f[ARGS]{"count": 1}'),
        ("lfm2", "(assistant)So\n" + python("f(count=1), g()") + "(tool)two"),
        ("gemma 3", f"assistant:So\n<tool_call>{F_JSON}</tool_call>"),
        ("gemma 4", "(assistant)[Hm.\nSo]<|tool_call>call:f"),
        (
            "harmony",
            "(user)hi<|channel|>analysis<|message|>Hm.\nSo<|end|>"
            " to=functions.g<|message|>{}<|call|>(g)two"
            ' to=functions.f<|message|>{"count": 1}<|call|>(f)one',
        ),
    ],
)
def test_earlier_calls_reach_the_template_in_its_format(seeded, family, shown):
    prompt = seeded[family].prompter.chat(HISTORY, 1, {"tools": TOOLS})
    assert shown in prompt.tokenizer.decode(prompt.tokens, skip_special_tokens=False)


def test_earlier_arguments_need_names_to_be_written_as_python(seeded):
    with pytest.raises(Error, match="must be a JSON object"):
        seeded["lfm2"].chat([{"role": "assistant", "tool_calls": [call("a", "f", [1])]}])
