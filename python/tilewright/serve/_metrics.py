"""What /metrics tells Prometheus."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ._engine import Lane

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    """No label takes its value from a request, so a client cannot make them grow."""

    def __init__(self, lanes: Mapping[str, Lane]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "tilewright", registry=registry)

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(
                name, text, ["model"], "tilewright", registry=registry, buckets=_SECONDS
            )

        self.requests = counter(
            "requests", "Requests that have ended. Status 499 is a disconnect.", "route", "status"
        )
        self.prompt_tokens = counter("prompt_tokens", "Tokens in prompts and texts.", "model")
        self.cached_tokens = counter(
            "cached_tokens", "Prompt tokens that came from the cache.", "model"
        )
        self.completion_tokens = counter(
            "completion_tokens", "Tokens that were generated.", "model"
        )
        self.first_token_seconds = histogram(
            "first_token_seconds", "From a request to its first token."
        )
        self.request_seconds = histogram("request_seconds", "From a request to its whole reply.")
        self.open_requests = Gauge(
            "tilewright_open_requests", "Requests that are running or waiting.", registry=registry
        )
        unfinished = Gauge(
            "tilewright_unfinished",
            "Replies or batches that a model has yet to finish.",
            ["model"],
            registry=registry,
        )
        for name, lane in lanes.items():
            unfinished.labels(name).set_function(lambda lane=lane: len(lane.jobs))  # type: ignore[misc]
