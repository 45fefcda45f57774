"""Who may call the server, how much, and how work ends."""

import copy
import json
import random
import subprocess

import pytest

from encoders import write_encoder
from servers import COMMAND, ENVIRONMENT, serving
from texts import CHATML, WEATHER, write_chat_model

CHAT = "/v1/chat/completions"
SHORT = {"model": "seeded", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 2}
# It would take many minutes.
ENDLESS = SHORT | {"max_tokens": 900_000, "ignore_eos": True, "temperature": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_chat_model(folder / "seeded", context=1_000_000)
    write_chat_model(folder / "short", template="{{ documents }}" + CHATML, context=900)
    write_encoder(folder / "embedder")
    write_encoder(folder / "reranker", "Bert ranks")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "seeded", "short", "embedder", "reranker", "--max-requests=3") as running:
        yield running


def test_a_web_page_cannot_call_it(server):
    page = {"Origin": "http://page.example"}
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        assert server.call(CHAT, SHORT, Content_Type=kind, **page).status == 415
    asking = server.call(CHAT, method="OPTIONS", Access_Control_Request_Method="POST", **page)
    assert asking.status == 405 and "Access-Control-Allow-Origin" not in asking.headers
    for host in ("page.example", "localhost.page.example:80", "127.0.0.1.page.example", ""):
        assert server.call("/v1/models", Host=host).status == 403
    for host in ("localhost:80", "[::1]:80"):
        assert (
            server.call(
                CHAT, SHORT, Host=host, Content_Type="application/json; charset=utf-8"
            ).status
            == 200
        )


def test_a_key_a_host_and_an_origin(folder):
    flags = ["--allow-host=api.example", "--allow-origin=http://page.example"]
    with serving(
        folder, "seeded", *flags, key="secret", env=ENVIRONMENT | {"TILEWRIGHT_API_KEY": "secret"}
    ) as server:
        assert [each.id for each in server.client.models.list()] == ["seeded"]
        assert server.call("/health", Host="api.example:443").status == 200
        assert server.call("/metrics").status == 401
        for given in ("", "secret", "Bearer secre", "Bearer \xe9"):
            assert server.call(CHAT, SHORT, Authorization=given).status == 401
        for origin, status in (("http://page.example", 200), ("http://other.example", 400)):
            assert (
                server.call(
                    CHAT, method="OPTIONS", Origin=origin, Access_Control_Request_Method="POST"
                ).status
                == status
            )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["seeded", "--host=0.0.0.0"], "give --api-key"),
        (["seeded", "--host=", "--api-key="], "give --api-key"),
        (["seeded", "--port=70000"], "no such port"),
        (["./absent", "--port=0"], "no file or folder './absent'"),
    ],
)
def test_it_refuses_to_start(folder, flags, message):
    done = subprocess.run(
        [*COMMAND, *flags], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_a_large_body_is_refused_before_it_is_sent(server):
    assert server.call(CHAT, b"{", Content_Length=str(9 << 20)).status == 413
    assert server.call(CHAT, b"[" * 100_000).status == 400


def test_a_full_server_refuses_and_a_disconnect_cancels(server):
    dropped = server.metric("requests_total", status="499")
    connections = [
        server.send(CHAT, ENDLESS | {"stream": stream, "n": 2}) for stream in (True, False)
    ]
    server.wait_for("unfinished", 4, model="seeded")
    # Another model gets its share of the cores meanwhile.
    assert server.call("/v1/embeddings", {"model": "embedder", "input": "w1"}).status == 200
    connections.append(server.send(CHAT, b"{", Content_Length="100"))
    server.wait_for("open_requests", 3)
    assert server.call(CHAT, SHORT).status == 429
    for connection in connections:
        connection.close()
    server.wait_for("unfinished", 0)
    server.wait_for("requests_total", dropped + 3, status="499")
    assert server.call(CHAT, SHORT).status == 200


def test_sigterm_finishes_running_requests(folder):
    with serving(folder, "seeded") as server:
        stream = server.send(CHAT, ENDLESS | {"max_tokens": 5000, "stream": True}).getresponse()
        server.process.terminate()
        text = stream.read().decode()
        assert '"finish_reason":"length"' in text and text.endswith("data: [DONE]\n\n")
        assert server.process.wait(60) == 0


CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
SAMPLING = {"model": "short", "max_tokens": 3, "n": 1, "stop": ["a"], "seed": 1, "stream": False}
SAMPLING |= {"temperature": 1, "top_p": 0.5, "top_k": 3, "min_p": 0.1, "repetition_penalty": 1.1}
SAMPLING |= {"logit_bias": {"5": 1}, "stream_options": {"include_usage": True}}
BODIES = [
    (
        "chat/completions",
        SAMPLING
        | {
            "messages": [
                {"role": "assistant", "tool_calls": [CALL]},
                {"role": "tool", "content": "a"},
            ]
        }
        | {"tools": [WEATHER], "tool_choice": {"function": {"name": "weather"}}, "logprobs": True}
        | {"documents": [{"text": "a"}], "chat_template_kwargs": {"documents": [], "self": 1}},
    ),
    (
        "chat/completions",
        SAMPLING
        | {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]}
        | {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"schema": WEATHER["function"]["parameters"]},
            }
        },
    ),
    ("completions", SAMPLING | {"prompt": ["a", [1, 2]], "echo": True, "logprobs": 2}),
    (
        "embeddings",
        {"model": "embedder", "input": ["w1", [0, 5, 2]], "dimensions": 3, "prompt_name": "query"},
    ),
    (
        "rerank",
        {"model": "reranker", "query": "w1", "documents": ["w2", {"text": "w3"}], "top_n": 1},
    ),
]
ODD = [
    None,
    True,
    0,
    -1,
    2**31,
    10**400,
    1e308,
    1e-320,
    "",
    "\0é",
    "<|end|>",
    [],
    [[]],
    [None],
    {},
    {"": {}},
]


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@pytest.mark.parametrize(("path", "body"), BODIES)
def test_no_value_in_any_field_is_a_fault_of_the_server(server, path, body):
    assert server.call(f"/v1/{path}", body).status == 200
    body, rng = copy.deepcopy(body), random.Random(0)
    for holder, key in list(places_in(body)):
        usual = holder[key]
        for holder[key] in ODD:
            reply = server.call(f"/v1/{path}", body | {"stream": rng.random() < 0.3})
            assert reply.status in (200, 400, 404) and "server_error" not in reply.text, json.dumps(
                body
            )
        holder[key] = usual
