"""The routes, and the application that holds them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .._generator import Generator
from .._native import Error
from ._chat import ChatResponder
from ._completions import CompletionResponder
from ._encoding import embeddings, rerank
from ._engine import EncodingLane, Engine, GenerationLane
from ._exchange import Exchange, Service
from ._generation import Responder
from ._guard import Guard
from ._metrics import Metrics
from ._models import Model
from ._replies import Refusal, json_response

MAX_REQUESTS = 256

_Handler = Callable[[Request], Awaitable[Response]]


def _generating(kind: Callable[[Exchange], Responder]) -> _Handler:
    async def handle(request: Request) -> Response:
        # On the event loop, tokenising would hold up every stream.
        responder = await asyncio.to_thread(kind, Exchange(request))
        return await responder.respond()

    return handle


def _route(method: str, path: str, handler: _Handler) -> Route:
    async def handle(request: Request) -> Response:
        try:
            return await handler(request)
        except Exception as error:
            return Refusal.of(error).response()

    return Route(path, handle, methods=[method])


def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return Refusal(f"{request.method} is not served at this path", error.status_code).response()


def _informing_routes(service: Service) -> list[Route]:
    created = int(time.time())

    def described(name: str) -> dict[str, object]:
        service.model_named(name)
        return {"id": name, "object": "model", "created": created, "owned_by": "tilewright"}

    async def models(request: Request) -> Response:
        return json_response({"object": "list", "data": list(map(described, service.models))})

    async def model(request: Request) -> Response:
        return json_response(described(request.path_params["name"]))

    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def metrics(request: Request) -> Response:
        text = prometheus_client.generate_latest(service.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    paths = {
        "/v1/models": models,
        "/v1/models/{name:path}": model,
        "/health": health,
        "/metrics": metrics,
    }
    return [_route("GET", path, handler) for path, handler in paths.items()]


def create_app(
    models: Mapping[str, Model],
    *,
    api_key: str | None = None,
    allowed_hosts: Collection[str] = (),
    allowed_origins: Collection[str] = (),
    max_requests: int = MAX_REQUESTS,
) -> Starlette:
    """An ASGI application that serves these models, each under its name.

    Args:
        models: Nothing else may call `step` on a generator among them.
        api_key: What a client must send. Without one, it answers only on loopback.
        allowed_hosts: Names that the Host header may have, beside this machine's own. "*" is any.
        allowed_origins: Web pages that may call it, such as "http://localhost:3000".
        max_requests: How many may be running or waiting. Later ones get status 429.
    """
    if api_key == "" or max_requests < 1:
        raise Error(
            "the API key must not be empty" if api_key == "" else "max_requests must be at least 1"
        )
    # A model with two names has one lane.
    by_model = {
        model: GenerationLane(model) if isinstance(model, Generator) else EncodingLane(model)
        for model in models.values()
    }
    lanes = {name: by_model[model] for name, model in models.items()}
    for model in by_model:
        _ = model.tokenizer  # A fault in its files should stop the start, and not each request.
    service = Service(dict(models), lanes, Engine(list(by_model.values())), Metrics(lanes))
    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(allowed_origins),
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
    )
    guard = Middleware(
        Guard,
        api_key=api_key,
        allowed_hosts=allowed_hosts,
        max_requests=max_requests,
        metrics=service.metrics,
    )
    app = Starlette(
        routes=[
            _route("POST", "/v1/chat/completions", _generating(ChatResponder)),
            _route("POST", "/v1/completions", _generating(CompletionResponder)),
            _route("POST", "/v1/embeddings", embeddings),
            _route("POST", "/v1/rerank", rerank),
            *_informing_routes(service),
        ],
        middleware=[cors, guard] if allowed_origins else [guard],
        exception_handlers={HTTPException: _no_such_route},
    )
    app.state.service = service
    return app
