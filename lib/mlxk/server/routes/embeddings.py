"""The routes of encoder models: /v1/embeddings and /v1/rerank."""

import base64
import struct
from collections.abc import Mapping
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from mlxk.engine.embedding.request import Embedding, EmbeddingRequest, RerankRequest
from mlxk.engine.tasks import EMBED, RERANK
from mlxk.server.errors import bad, json_response
from mlxk.server.parameters import json_body, one_of, refuse_others
from mlxk.server.request_queue import queue_of

routes = APIRouter()

MOST_TEXTS = 2048
_EMBEDDING_PARAMETERS = (
    "model",
    "input",
    "encoding_format",
    "dimensions",
    "input_type",
    "instruct",
)
_RERANK_PARAMETERS = ("model", "query", "documents", "top_n", "return_documents")


def _count(body: Mapping[str, object], name: str) -> int | None:
    if (value := body.get(name)) is None:
        return None
    if type(value) is not int or value < 1:
        raise bad(name, "must be a whole number, 1 or more")
    return value


def _are_tokens(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _embedding_requests(body: dict[str, object]) -> list[EmbeddingRequest]:
    given = body.get("input")
    inputs = given if isinstance(given, list) and not _are_tokens(given) else [given]
    if not 0 < len(inputs) <= MOST_TEXTS or not all(_is_text(i) or _are_tokens(i) for i in inputs):
        kinds = f"a string or an array of tokens, or a list of 1 to {MOST_TEXTS} of them"
        raise bad("input", f"must be {kinds}, and none may be empty")
    query = one_of(body, "input_type", "document", "query") == "query"
    if (query or "instruct" in body) and any(map(_are_tokens, inputs)):
        raise bad("input", "must be text for input_type query and instruct, which add a prefix")
    requests = [
        EmbeddingRequest("", tokens=item)
        if isinstance(item, list)
        else EmbeddingRequest.of(body | {"text": item, "query": query})
        for item in inputs
    ]
    return [replace(request, dimensions=_count(body, "dimensions")) for request in requests]


def _entry(index: int, vector: Embedding, format: str) -> dict[str, object]:
    values: object = vector.values
    if format == "base64":
        values = base64.b64encode(struct.pack(f"<{len(vector.values)}f", *vector.values)).decode()
    entry = {"object": "embedding", "index": index, "embedding": values}
    return entry | {"truncated": vector.truncated} | _if_unreadable(vector.unreadable)


def _if_unreadable(is_unreadable: bool) -> dict[str, bool]:
    return {"unreadable": True} if is_unreadable else {}


@routes.post("/v1/embeddings")
async def embeddings(http: Request) -> Response:
    body, request_queue = await json_body(http), queue_of(http)
    refuse_others(body, _EMBEDDING_PARAMETERS, {})
    format, jobs = one_of(body, "encoding_format", "float", "base64"), _embedding_requests(body)
    model = await request_queue.model(http, body.get("model"), EMBED)
    vectors = await request_queue.submit(http, EMBED, model, jobs).results()
    tokens = sum(vector.tokens for vector in vectors)
    return json_response(
        {
            "object": "list",
            "data": [_entry(index, vector, format) for index, vector in enumerate(vectors)],
            "model": model.name,
            "system_fingerprint": model.hash,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
    )


def _rerank_requests(body: Mapping[str, object]) -> list[RerankRequest]:
    if not _is_text(query := body.get("query")):
        raise bad("query", "must be a string that is not empty")
    documents = body.get("documents")
    listed = documents if isinstance(documents, list) else []
    texts = [item.get("text") if isinstance(item, dict) else item for item in listed]
    if not 0 < len(texts) <= MOST_TEXTS or not all(map(_is_text, texts)):
        problem = f"must be a list of up to {MOST_TEXTS} strings or objects with text, none empty"
        raise bad("documents", problem)
    return [RerankRequest(str(query), str(text)) for text in texts]


@routes.post("/v1/rerank")
async def rerank(http: Request) -> Response:
    """The request and the response have the shape that Cohere, Jina and vLLM share."""
    body, request_queue = await json_body(http), queue_of(http)
    refuse_others(body, _RERANK_PARAMETERS, {})
    jobs, top_n = _rerank_requests(body), _count(body, "top_n")
    with_documents = one_of(body, "return_documents", True, False)
    model = await request_queue.model(http, body.get("model"), RERANK)
    scores = await request_queue.submit(http, RERANK, model, jobs).results()
    results = [
        {"index": index, "relevance_score": score.probability, "truncated": score.truncated}
        | _if_unreadable(score.unreadable)
        | ({"document": {"text": jobs[index].text}} if with_documents else {})
        for index, score in sorted(enumerate(scores), key=lambda pair: -pair[1].logit)[:top_n]
    ]
    tokens = sum(score.tokens for score in scores)
    return json_response(
        {
            "id": f"rerank-{http.state.log['request_id']}",
            "model": model.name,
            "results": results,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
    )
