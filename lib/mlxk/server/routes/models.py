"""/v1/models and /health."""

import asyncio
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from mlxk import __version__
from mlxk.core.errors import Failure
from mlxk.core.models.description import Model
from mlxk.server.errors import json_response
from mlxk.server.request_queue import queue_of

routes = APIRouter()


def _entry(model: Model) -> dict[str, Any]:
    modified = model.last_modified
    return {
        "id": model.name,
        "object": "model",
        "created": int(datetime.fromisoformat(modified).timestamp()) if modified else 0,
        "owned_by": model.name.partition("/")[0] if model.location == "cache" else "local",
        "context_length": model.context_length,
        "capabilities": model.capabilities,
    }


@routes.get("/v1/models")
async def models(http: Request) -> Response:
    runnable = await asyncio.to_thread(queue_of(http).registry.runnable)
    return json_response({"object": "list", "data": list(map(_entry, runnable))})


@routes.get("/v1/models/{name:path}")
async def model(http: Request, name: str) -> Response:
    request_queue = queue_of(http)
    found = await request_queue.model(http, name, ("text", "vision", "embedding", "speech"))
    for candidate in await asyncio.to_thread(request_queue.registry.runnable):
        if candidate.name == found.name:
            return json_response(_entry(candidate))
    raise Failure("model_not_found", f"{found.name} cannot run; mlxk-show says why")


@routes.get("/health")
async def health(http: Request) -> Response:
    """It needs no key, and says more with one."""
    request_queue = queue_of(http)
    if not request_queue.host.is_alive:
        return json_response({"status": "unhealthy"}, 503)
    body: dict[str, Any] = {"status": "healthy"}
    if http.app.state.access.trusts(http.headers):
        body |= {"version": __version__, "requests": len(request_queue.open)}
        body["loaded"] = request_queue.host.loaded()
    return json_response(body)
