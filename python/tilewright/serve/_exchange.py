"""One request on its way through the server."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import Request

from .._generator import Generator
from ..encoders import Embedder, Reranker
from ._bodies import ModelBody
from ._engine import Engine, Job, Lane
from ._metrics import Metrics
from ._models import Model
from ._replies import Refusal

_Kind = TypeVar("_Kind", Generator, Embedder, Reranker)


def kind_of(model: Model) -> str:
    if isinstance(model, Generator):
        return "chat and completions"
    return "embeddings" if isinstance(model, Embedder) else "reranking"


@dataclass(frozen=True)
class Service:
    """What all requests share."""

    models: Mapping[str, Model]
    lanes: Mapping[str, Lane]
    engine: Engine
    metrics: Metrics

    def model_named(self, name: str) -> Model:
        if name not in self.models:
            message = f"there is no model '{name[:200]}'; there is {', '.join(self.models)}"
            raise Refusal(message, 404, param="model", code="model_not_found")
        return self.models[name]


class Exchange:
    def __init__(self, request: Request) -> None:
        self.arrived = time.perf_counter()
        self._request = request
        self._service: Service = request.app.state.service
        self.metrics = self._service.metrics
        self.body: bytes = request.state.body
        self.model_name = ""

    def model(self, body: ModelBody, kind: type[_Kind]) -> _Kind:
        model = self._service.model_named(body.model)
        if not isinstance(model, kind):
            raise Refusal(f"'{body.model}' is a model for {kind_of(model)}", param="model")
        self.model_name = body.model
        return model

    def submit(self, job: Job[Any]) -> None:
        self._request.state.cleanup.callback(job.cancel)
        self._service.engine.submit(self._service.lanes[self.model_name], job)

    def heading(self, prefix: str, kind: str) -> dict[str, Any]:
        return {
            "id": f"{prefix}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": self.model_name,
        }

    def finish(self, job: Job[Any], prompt_tokens: int) -> dict[str, float]:
        """Counts the request, and gives the timings that every kind has."""
        seconds = time.perf_counter() - self.arrived
        self.metrics.prompt_tokens.labels(self.model_name).inc(prompt_tokens)
        self.metrics.request_seconds.labels(self.model_name).observe(seconds)
        return {
            "total_seconds": seconds,
            "preparing_seconds": job.submitted - self.arrived,
            "waiting_seconds": job.started - job.submitted,
        }
