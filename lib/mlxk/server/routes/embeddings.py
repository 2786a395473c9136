"""/v1/embeddings."""

import base64
from typing import Any

from fastapi import APIRouter, Request, Response

from mlxk.engine.embedding.request import Embedding, EmbeddingRequest
from mlxk.engine.tasks import EMBED
from mlxk.server.errors import bad, json_response
from mlxk.server.parameters import json_body, one_of, refuse_others
from mlxk.server.request_queue import queue_of

routes = APIRouter()

MOST_TEXTS = 2048
_HONOURED = ("model", "input", "encoding_format", "dimensions", "input_type", "instruct")


def _passages(body: dict[str, Any]) -> list[EmbeddingRequest]:
    texts = [body["input"]] if isinstance(body.get("input"), str) else body.get("input")
    valid = isinstance(texts, list) and all(isinstance(t, str) and t.strip() for t in texts)
    if not (valid and texts and len(texts) <= MOST_TEXTS):
        problem = (
            f"must be a string or up to {MOST_TEXTS} of them, none empty; tokens are not taken"
        )
        raise bad("input", problem)
    query = one_of(body, "input_type", "document", "query") == "query"
    return [EmbeddingRequest.of(body | {"text": text, "query": query}) for text in texts]


def _entry(index: int, vector: Embedding, format: str) -> dict[str, Any]:
    values = vector.values
    if format == "base64":
        values = base64.b64encode(values.astype("<f4").tobytes()).decode()
    entry = {"object": "embedding", "index": index, "embedding": values}
    return entry | {"truncated": vector.truncated}


@routes.post("/v1/embeddings")
async def embeddings(http: Request) -> Response:
    body, request_queue = await json_body(http), queue_of(http)
    refuse_others(body, _HONOURED, {})
    format, passages = one_of(body, "encoding_format", "float", "base64"), _passages(body)
    model = await request_queue.model(http, body.get("model"), EMBED.kinds)
    vectors = await request_queue.order(http, model, passages).results()
    one_of(body, "dimensions", len(vectors[0].values))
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
