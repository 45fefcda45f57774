"""The protocol, through OpenAI's own client."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pydantic
import pytest

from encoders import QUERY, TEXTS, recorded, write_encoder
from formats import FAMILIES
from servers import serving
from texts import WEATHER, write_chat_model
from tilewright import Generator

HI = [{"role": "user", "content": "hi"}]
CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_chat_model(folder / "seeded")
    write_chat_model(
        folder / "caller",
        ["<think>Hm.</think>", "Well.", "<tool_call>", CALL, f"</tool_call><tool_call>{CALL}"],
    )
    with (folder / "caller/chat_template.jinja").open("a") as template:
        template.write("{# </think> #}")
    thought = "<|channel|>analysis<|message|>Hm."
    call = ["<|start|>", "assistant to=functions.weather", "<|message|>", '{"city": "Oslo"}']
    FAMILIES["harmony"].write(folder / "channels", thought, "<|end|>", *call, "<|call|>")
    write_encoder(folder / "embedder", "MPNet embeds")
    write_encoder(folder / "reranker", "Bert ranks")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "seeded", "caller", "embedder", "reranker") as running:
        yield running


@pytest.fixture(scope="module")
def generator(folder):
    return Generator(folder / "seeded", threads=1)


def chat(server, model="seeded", messages=HI, **fields):
    return server.client.chat.completions.create(model=model, messages=messages, **fields)


def complete(server, **fields):
    body = {"model": "seeded"} | fields
    return server.client.post("/completions", body=body, cast_to=openai.types.Completion)


def events(server, path, body):
    reply = server.call(path, body | {"stream": True})
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    *chunks, done, end = reply.text.split("\n\n")
    assert (done, end) == ("data: [DONE]", "")
    return [json.loads(chunk.removeprefix("data: ")) for chunk in chunks]


def test_models_and_health(server):
    assert [each.id for each in server.client.models.list()] == [
        "seeded",
        "caller",
        "embedder",
        "reranker",
    ]
    assert server.client.models.retrieve("caller").object == "model"
    assert server.call("/health").status == 200


def test_a_chat_whole_and_streamed(server, generator):
    fields = {"max_completion_tokens": 40, "temperature": 0.8, "seed": 3, "n": 2}
    fields |= {
        "logprobs": True,
        "top_logprobs": 3,
        "extra_body": {"ignore_eos": True, "unknown": 1},
    }
    whole = chat(server, **fields)
    chunks = list(chat(server, **fields, stream=True, stream_options={"include_usage": True}))
    for choice in whole.choices:
        wanted = generator.chat(HI, 40, temperature=0.8, seed=3 + choice.index, ignore_eos=True)
        assert (choice.message.content, choice.finish_reason) == (wanted.text, "length")
        own = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
        assert own[0].delta.role == "assistant"
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + ["length"]
        assert "".join(each.delta.content or "" for each in own) == wanted.text
        scores = choice.logprobs.content
        assert [score for each in own if each.logprobs for score in each.logprobs.content] == scores
        assert [bytes(each.bytes) for each in scores] == list(
            map(generator.tokenizer.bytes_of, wanted.tokens)
        )
        assert {len(each.top_logprobs) for each in scores} == {3}
    assert len({chunk.id for chunk in chunks}) == 1
    assert [chunk.usage is None for chunk in chunks] == [True] * (len(chunks) - 1) + [False]
    usage, length = chunks[-1].usage, len(generator.tokenizer.encode_chat(HI))
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (
        length,
        80,
        length + 80,
    )
    assert usage.prompt_tokens_details.cached_tokens == length - 1
    for timings in (whole.timings, chunks[-1].timings):
        parts = [
            timings[f"{part}_seconds"] for part in ("preparing", "waiting", "prompt", "decoding")
        ]
        assert min(parts) >= 0 and 0 < sum(parts) <= timings["total_seconds"]


def test_a_seeded_request_gives_one_text_alone_and_among_fifteen_others(server):
    def text(seed):
        messages = [{"role": "user", "content": f"hi {seed} " * (1 + seed)}]
        return (
            chat(server, messages=messages, seed=seed, temperature=1, max_tokens=300)
            .choices[0]
            .message.content
        )

    alone = list(map(text, range(16)))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(text, range(16))) == alone
    assert len(set(alone)) == 16


def test_tool_calls_and_thinking(server):
    choice = chat(server, "caller", tools=[WEATHER]).choices[0]
    with server.client.chat.completions.stream(
        model="caller", messages=HI, extra_body={"tools": [WEATHER]}
    ) as stream:
        streamed = stream.get_final_completion().choices[0]
    for each in (choice, streamed):
        message = each.message
        assert (each.finish_reason, message.content) == ("tool_calls", "Well.")
        assert message.reasoning == message.reasoning_content == "Hm."
        assert [(call.function.name, call.function.arguments) for call in message.tool_calls] == [
            ("weather", '{"city": "Oslo"}')
        ] * 2
        assert len({call.id for call in message.tool_calls}) == 2
    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "snow"}
    assert chat(server, "caller", [*HI, choice.message, result]).choices[0].finish_reason == "stop"


def test_channels_become_thinking_and_calls(folder):
    with serving(folder, "channels") as server:
        whole = chat(server, "channels", tools=[WEATHER])
        with server.client.chat.completions.stream(
            model="channels", messages=HI, extra_body={"tools": [WEATHER]}
        ) as stream:
            streamed = stream.get_final_completion()
    for choice in (whole.choices[0], streamed.choices[0]):
        message, function = choice.message, choice.message.tool_calls[0].function
        assert (choice.finish_reason, message.reasoning_content) == ("tool_calls", "Hm.")
        assert (function.name, function.arguments) == ("weather", '{"city": "Oslo"}')
        assert not message.content


def test_a_response_format(server):
    class Answer(pydantic.BaseModel):
        sure: bool
        count: int = pydantic.Field(ge=3, le=9)

    reply = server.client.chat.completions.parse(
        model="seeded", messages=HI, response_format=Answer, temperature=1
    )
    assert 3 <= reply.choices[0].message.parsed.count <= 9
    assert (
        chat(server, response_format={"type": "json_object"}, max_tokens=1)
        .choices[0]
        .message.content
        == "{"
    )


def test_special_tokens_in_a_message_stay_text(server):
    def length(role, text):
        return chat(
            server, messages=[{"role": role, "content": text}], max_tokens=1
        ).usage.prompt_tokens

    assert length("user", "<|end|>") == length("tool", "<|end|>") == length("user", "1234567")


def test_completions_echo_the_logits_of_the_model(server, generator):
    prompt = "héllo " * 60  # Past one step's rows.
    tokens = generator.tokenizer.encode(prompt)
    tokens += generator.generate([tokens], 2)[0]
    logits = generator.logits(tokens).astype(float)
    wanted = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    fields = {"echo": True, "logprobs": 1, "max_tokens": 2}
    for given in (prompt, [tokens[:-2]]):
        (choice,) = complete(server, prompt=given, **fields).choices
        found = choice.logprobs
        assert choice.text == generator.tokenizer.decode(tokens)
        assert found.token_logprobs[0] is None and found.top_logprobs[0] is None
        np.testing.assert_allclose(
            found.token_logprobs[1:], wanted[range(len(tokens) - 1), tokens[1:]], atol=1e-4
        )
        np.testing.assert_allclose(
            [max(each.values()) for each in found.top_logprobs[1:]],
            wanted[:-1].max(axis=1),
            atol=1e-4,
        )
        assert found.tokens[:4] == ["h", "bytes:\\xc3", "bytes:\\xa9", "l"]
        assert found.text_offset[:4] == [0, 1, 1, 2] and found.text_offset[-2] == len(prompt)
    chunks = [
        each["choices"][0]
        for each in events(
            server, "/v1/completions", {"model": "seeded", "prompt": prompt} | fields
        )
    ]
    assert "".join(each["text"] for each in chunks) == choice.text
    assert [
        score for each in chunks for score in each["logprobs"]["token_logprobs"]
    ] == found.token_logprobs
    assert (
        len(
            complete(server, prompt="ab", echo=True, logprobs=0, max_tokens=0)
            .choices[0]
            .logprobs.tokens
        )
        == 2
    )


def test_several_prompts_a_bias_and_a_stop(server, generator):
    reply = complete(server, prompt=["a", "bc"], n=2, ignore_eos=True)
    wanted = [generator.complete(text, 16, ignore_eos=True).text for text in ("a", "a", "bc", "bc")]
    assert [(each.index, each.text) for each in reply.choices] == list(enumerate(wanted))
    assert reply.usage.prompt_tokens == 3
    (x,) = generator.tokenizer.encode("x")
    reply = complete(server, prompt="a", logit_bias={x: 100}, stop="xxx", top_p=0)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("", "stop")
    assert reply.usage.completion_tokens == 3


def test_embeddings(server):
    def embed(texts, **fields):
        reply = server.client.embeddings.create(model="embedder", input=texts, **fields)
        return np.array([each.embedding for each in reply.data])

    wanted = np.array(recorded("MPNet embeds")["results"])
    np.testing.assert_allclose(embed(TEXTS[:3]), wanted[:3], atol=5e-5)
    np.testing.assert_allclose(embed(TEXTS, extra_body={"truncate": True}), wanted, atol=5e-5)
    np.testing.assert_array_equal(embed(TEXTS[1], encoding_format="float"), embed([0, 3, 1, 9, 2]))
    short = wanted[1:2, :4] / np.linalg.norm(wanted[1, :4])
    np.testing.assert_allclose(embed(TEXTS[1], dimensions=4), short, atol=5e-5)
    batches = [TEXTS[i % 3 : 3] * i for i in range(1, 13)]
    with ThreadPoolExecutor(12) as pool:
        for batch, found in zip(batches, pool.map(embed, batches), strict=True):
            np.testing.assert_allclose(found, wanted[list(map(TEXTS.index, batch))], atol=5e-5)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length"):
        embed([[15, 22]])
    with pytest.raises(openai.BadRequestError, match="40"):
        embed([[0, 40, 2]])


def test_reranking(server):
    body = {"model": "reranker", "query": QUERY, "documents": [*TEXTS[:3], {"text": TEXTS[3]}]}
    body |= {"top_n": 3, "truncate": True, "return_documents": True}
    results = server.client.post("/rerank", body=body, cast_to=object)["results"]
    wanted = recorded("Bert ranks")["results"]
    best = np.argsort(wanted)[::-1][:3]
    assert [(each["index"], each["document"]["text"]) for each in results] == [
        (i, TEXTS[i]) for i in best
    ]
    np.testing.assert_allclose(
        [each["relevance_score"] for each in results], np.take(wanted, best), atol=5e-5
    )


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "chat/completions",
            {"model": "seeded", "messages": [{"role": "user", "content": "a" * 2000}]},
        ),
        (
            "chat/completions",
            {"model": "seeded", "messages": HI, "max_tokens": 2000, "stream": True},
        ),
        ("completions", {"model": "seeded", "prompt": "a" * 4_000_000}),
        ("embeddings", {"model": "embedder", "input": TEXTS}),
        ("rerank", {"model": "reranker", "query": QUERY, "documents": TEXTS}),
    ],
)
def test_text_that_is_too_long_is_refused(server, path, body):
    reply = server.call(f"/v1/{path}", body)
    assert (reply.status, json.loads(reply.text)["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"model": "absent"}, 404, "model_not_found"),
        ({"model": "embedder"}, 400, "is a model for embeddings"),
        ({"n": 129}, 400, "less than or equal to 128"),
        ({"temperature": "hot"}, 400, "temperature: Input should be a valid number"),
        ({"top_logprobs": 2}, 400, "needs logprobs"),
        ({"logit_bias": {"9999": 1}, "stream": True}, 400, "outside the vocabulary"),
        ({"modalities": ["audio"]}, 400, "'modalities' is not supported"),
        ({"reasoning_effort": "high"}, 400, "has no reasoning_effort"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "should be 'text'",
        ),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, 400, "not JSON"),
    ],
)
def test_refusals(server, fields, status, message):
    reply = server.call("/v1/chat/completions", {"model": "seeded", "messages": HI} | fields)
    assert reply.status == status and message in reply.text
    assert json.loads(reply.text)["error"].keys() == {"message", "type", "param", "code"}
