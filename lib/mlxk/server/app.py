"""Builds the application from its routes, and runs it under uvicorn."""

import asyncio
import math
import socket
import time
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from mlxk.server.errors import Refusal, error_response
from mlxk.server.guard import Access, Guard
from mlxk.server.log import log
from mlxk.server.request_queue import RequestQueue
from mlxk.server.routes import audio, completions, embeddings, filters, messages, models, responses

_DRAIN_SECONDS = 60
_KEEP_ALIVE_SECONDS = 120
"""Clients reuse a connection for 5 to 90 seconds, and lose a request if it closes just then."""


async def _unrouted(http: Request, error: HTTPException) -> Response:
    message = f"{http.method} {http.url.path:.100}: {error.detail}; see mlxk-serve(1)"
    return error_response(Refusal(error.status_code, "invalid_input", message), http.scope)


class _Server(uvicorn.Server):
    """A signal starts the drain. After a second signal or the time limit, open requests fail."""

    def __init__(self, config: uvicorn.Config, request_queue: RequestQueue, idle: float) -> None:
        super().__init__(config)
        self.cut_off_by: int | None = None
        self._request_queue, self._idle_seconds = request_queue, idle

    async def on_tick(self, counter: int) -> bool:
        idle_for = time.monotonic() - self._request_queue.last_active
        is_busy = self._request_queue.open or self.server_state.connections
        return await super().on_tick(counter) or (not is_busy and idle_for > self._idle_seconds)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        log("stopping", requests=len(self._request_queue.open))
        loop, wait = asyncio.get_running_loop(), 0 if self.should_exit else _DRAIN_SECONDS
        loop.call_soon_threadsafe(loop.call_later, wait, self._cut_off, sig)
        self.should_exit = True

    def _cut_off(self, number: int) -> None:
        for stream in self._request_queue.open.values():
            self.cut_off_by = number
            stream.fail(Refusal(503, "network_error", "the server was stopped; try again later"))


def create_app(request_queue: RequestQueue, access: Access) -> FastAPI:
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _unrouted})
    app.state.request_queue, app.state.access = request_queue, access
    for module in (completions, responses, messages, embeddings, audio, models, filters):
        app.include_router(module.routes)
    app.add_middleware(Guard, access=access)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=sorted(access.origins),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["X-Request-ID"],
        )
    return app


def serve(app: FastAPI, listener: socket.socket, *, exit_when_idle: float = math.inf) -> int | None:
    """Serve until SIGTERM or SIGINT, and return that signal if it left requests unanswered."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS + 5,  # for clients that neither send nor read
    )
    server = _Server(config, app.state.request_queue, exit_when_idle)
    server.run([listener])
    return server.cut_off_by
