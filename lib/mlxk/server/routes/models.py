"""The routes that describe the server: /v1/models, /health and /metrics."""

import asyncio
from datetime import datetime

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from mlxk import __version__
from mlxk.core.errors import Failure
from mlxk.operations.describe import Model
from mlxk.server import metrics
from mlxk.server.errors import json_response
from mlxk.server.request_queue import queue_of

routes = APIRouter()


def _entry(id: str, model: Model) -> dict[str, object]:
    """This has the fields of OpenAI's entries and of Anthropic's, which share the route."""
    modified = model.last_modified or "1970-01-01T00:00:00Z"
    return {
        "id": id,
        "object": "model",
        "created": int(datetime.fromisoformat(modified).timestamp()),
        "owned_by": model.name.partition("/")[0] if model.location == "cache" else "local",
        "type": "model",
        "display_name": model.name,
        "created_at": modified,
        "context_length": model.context_length,
        "capabilities": model.capabilities,
    }


@routes.get("/v1/models")
async def models(http: Request) -> Response:
    runnable = await asyncio.to_thread(queue_of(http).registry.runnable)
    return json_response({"object": "list", "data": [_entry(*pair) for pair in runnable.items()]})


@routes.get("/v1/models/{name:path}")
async def model(http: Request, name: str) -> Response:
    registry = queue_of(http).registry
    found = await asyncio.to_thread(registry.find, name)
    runnable = await asyncio.to_thread(registry.runnable)
    if (id := name if name in runnable else found.name) not in runnable:
        raise Failure("model_not_found", f"{found.name} cannot run; mlxk-show there says why")
    return json_response(_entry(id, runnable[id]))


@routes.get("/health")
async def health(http: Request) -> Response:
    """This needs no key, and says more with one."""
    request_queue = queue_of(http)
    if not request_queue.pool.is_alive:
        return json_response({"status": "unhealthy"}, 503)
    body: dict[str, object] = {"status": "healthy"}
    if http.app.state.access.trusts(http.headers):
        body |= {"version": __version__, "requests": len(request_queue.open)}
        body["loaded"] = [
            {"name": worker.model.name, "jobs": worker.running + worker.waiting}
            for worker in request_queue.pool.loaded()
        ]
    return json_response(body)


@routes.get("/metrics")
async def prometheus(http: Request) -> Response:
    request_queue = queue_of(http)
    text = metrics.exposition(len(request_queue.open), request_queue.pool.loaded())
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
