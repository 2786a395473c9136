"""The application, and uvicorn around it."""

import signal
import socket

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from mlxk.cli.server import audio, catalogue, completions, embeddings, filters
from mlxk.cli.server.desk import Desk
from mlxk.cli.server.errors import Refusal, error_response
from mlxk.cli.server.guard import Access, Guard

_DRAIN_SECONDS = 60


async def _unrouted(http: Request, error: HTTPException) -> Response:
    message = f"{http.method} {http.url.path:.100}: {error.detail}; see mlxk-serve(1)"
    return error_response(Refusal(error.status_code, "invalid_input", message))


def serve(listener: socket.socket, desk: Desk, access: Access) -> None:
    """Until SIGTERM or SIGINT, and then until the requests in progress are answered."""
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _unrouted})
    app.state.desk, app.state.access = desk, access
    for module in (completions, embeddings, audio, catalogue, filters):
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
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has drained, but nothing was interrupted by then.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    server.run([listener])
