"""Shows and stops the private servers that MLXK_SERVER=auto has started."""

import fcntl
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import orjson

from mlxk.core.errors import Failure
from mlxk.engine.remote import auto
from mlxk.engine.remote.endpoints import post_on
from mlxk.engine.wire import ROUTES, made

_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class ServerStatus:
    """What a private server says about itself. `cache` is the Hugging Face cache that it serves."""

    state: Literal["running", "stopped"]
    pid: int
    version: str
    socket: str
    log: str
    cache: str
    requests: int
    models: list[str]


def statuses() -> Iterator[ServerStatus]:
    for path in sorted(auto.folder().glob("*.sock")):
        if status := _ask(path, "status"):
            yield status


def stop(server: ServerStatus) -> ServerStatus:
    """Let a server finish its requests, and wait until it has exited."""
    with open(server.log, "rb") as log:
        _ask(Path(server.socket), "stop")
        fcntl.flock(log, fcntl.LOCK_SH)
    return replace(server, state="stopped")


def _ask(path: Path, route: str) -> ServerStatus | None:
    """None means that the server has exited, or is about to."""
    if not (connection := auto.connect(path)):
        return None
    try:
        if not (response := post_on(connection, f"{ROUTES}/{route}", timeout=_ANSWER_SECONDS)):
            return None
        with response.body as body:
            return made(ServerStatus, orjson.loads(body.read()))
    except TimeoutError:
        message = f"the server at {path} does not answer; see {path.with_suffix('.log')}"
        raise Failure("network_error", message) from None
