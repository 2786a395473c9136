"""The server that MLXK_SERVER=auto starts. Its standard input is the socket to listen on."""

import os
import resource
import signal
import socket
import sys

from fastapi import APIRouter, Request, Response

from mlxk import __version__
from mlxk.core.cache.repository import cache_root
from mlxk.engine.remote.control import ServerStatus
from mlxk.engine.wire import ROUTES
from mlxk.server.app import create_app, serve
from mlxk.server.errors import json_response
from mlxk.server.guard import Access
from mlxk.server.log import log, log_warnings
from mlxk.server.model_pool import ModelPool, PoolOptions
from mlxk.server.model_registry import ModelRegistry
from mlxk.server.request_queue import RequestQueue, queue_of

routes = APIRouter(prefix=ROUTES)

_MOST_REQUESTS = 1024
_DESCRIPTORS = 4 * _MOST_REQUESTS


@routes.post("/status")
async def status(http: Request) -> Response:
    request_queue, path = queue_of(http), http.app.state.socket
    file = path.removesuffix(".sock") + ".log"
    models = [worker.model.name for worker in request_queue.pool.loaded()]
    cache, requests = str(cache_root()), len(request_queue.open)
    return json_response(
        ServerStatus("running", os.getpid(), __version__, path, file, cache, requests, models)
    )


@routes.post("/stop")
async def stop(http: Request) -> Response:
    signal.raise_signal(signal.SIGTERM)
    return await status(http)


def _allow_descriptors() -> None:
    """Raise the inherited limit, which at macOS's 256 would not hold a few batches' connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:  # No limit is -1 on Linux.
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def main(idle_seconds: int) -> None:
    """Only its owner can reach this server, so it takes any folder and a request of any size."""
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _allow_descriptors()
    log_warnings()
    hosts = frozenset({"localhost"})
    access = Access(None, False, hosts, frozenset(), sys.maxsize, sys.maxsize, private=True)
    pool = ModelPool(PoolOptions(idle_seconds))
    request_queue = RequestQueue(pool, ModelRegistry([], {}, any_folder=True), _MOST_REQUESTS)
    app = create_app(request_queue, access)
    app.state.socket = listener.getsockname()
    app.include_router(routes)
    log("listening", socket=app.state.socket)
    serve(app, listener, exit_when_idle=idle_seconds)
    log("stopped")


if __name__ == "__main__":
    main(int(sys.argv[1]))
    os._exit(0)  # A model's thread may be inside MLX, which aborts if Python shuts down around it.
