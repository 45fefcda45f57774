"""POST /v1/embeddings and /v1/rerank"""

import asyncio
import base64
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from ..encoders import Embedder, Item, Reranker
from ..encoders._modules import Floats
from ..text import TooLong
from ._bodies import EmbeddingBody, RerankBody
from ._engine import Encoding
from ._exchange import Exchange
from ._replies import Refusal, json_response

# The query is tokenised again with each document.
MOST_QUERY_CHARACTERS = 8 << 20


async def _run(exchange: Exchange, items: Sequence[Item]) -> tuple[Floats, dict[str, Any]]:
    """A row for each item, and what the reply says beside them."""
    job = Encoding(items)
    exchange.submit(job)
    rows = np.stack(await job.next())
    if not np.isfinite(rows).all():
        raise Refusal("the model's result is not finite; its weights may be damaged")
    tokens = sum(len(item.tokens) for item in items)
    running = {"running_seconds": time.perf_counter() - job.started}
    return rows, {
        "model": exchange.model_name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "timings": exchange.finish(job, tokens) | running,
    }


def _item_of_tokens(tokens: list[int], embedder: Embedder) -> Item:
    """Another tokenizer's ids would give a wrong vector. Only the special ones can tell."""
    frame = embedder.tokenizer.encode("")
    if not frame or tokens[: len(frame) - 1] + tokens[-1:] != frame:
        raise Refusal(
            "token ids must be this model's own, with the special tokens that its tokenizer adds; "
            "send text instead, in LangChain with check_embedding_ctx_length=False",
            param="input",
        )
    if len(tokens) > embedder.max_tokens:
        raise TooLong(
            f"an input has {len(tokens)} tokens, but the model takes {embedder.max_tokens}"
        )
    return Item(tokens, [0] * len(tokens))


def _read_embedding(exchange: Exchange) -> tuple[EmbeddingBody, list[Item]]:
    body = EmbeddingBody.parse(exchange.body)
    embedder = exchange.model(body, Embedder)
    embedder.require_dimensions(body.dimensions)
    texts = [each for each in body.input if isinstance(each, str)]
    of_texts = iter(embedder.items(texts, embedder.prompt_named(body.prompt_name), body.truncate))
    return body, [
        next(of_texts) if isinstance(each, str) else _item_of_tokens(each, embedder)
        for each in body.input
    ]


def _write_embedding(body: EmbeddingBody, vectors: Floats, summary: dict[str, Any]) -> Response:
    def spelled(vector: Floats) -> Any:
        if body.encoding_format == "float":
            return vector.tolist()
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()

    data = [
        {"object": "embedding", "index": index, "embedding": spelled(vector)}
        for index, vector in enumerate(Embedder.shortened(vectors, body.dimensions))
    ]
    return json_response({"object": "list", "data": data} | summary)


async def embeddings(request: Request) -> Response:
    exchange = Exchange(request)
    body, items = await asyncio.to_thread(_read_embedding, exchange)
    return await asyncio.to_thread(_write_embedding, body, *await _run(exchange, items))


def _read_rerank(exchange: Exchange) -> tuple[RerankBody, list[Item]]:
    body = RerankBody.parse(exchange.body)
    reranker = exchange.model(body, Reranker)
    if reranker.width != 1:
        raise Refusal(f"'{body.model}' gives {reranker.width} labels, not one score", param="model")
    if len(body.query) * len(body.documents) > MOST_QUERY_CHARACTERS:
        raise Refusal(
            "the query's length times the number of documents is past the limit of "
            f"{MOST_QUERY_CHARACTERS:,}",
            param="query",
        )
    return body, reranker.items(body.query, body.documents, body.truncate)


async def rerank(request: Request) -> Response:
    exchange = Exchange(request)
    body, items = await asyncio.to_thread(_read_rerank, exchange)
    rows, summary = await _run(exchange, items)
    results = [
        {"index": index, "relevance_score": float(rows[index, 0])}
        | ({"document": {"text": body.documents[index]}} if body.return_documents else {})
        for index in np.argsort(-rows[:, 0], kind="stable")[: body.top_n].tolist()
    ]
    return json_response({"results": results} | summary)
