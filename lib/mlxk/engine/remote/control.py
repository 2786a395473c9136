"""Shows and stops the private servers that MLXK_SERVER=auto has started."""

import fcntl
import http.client
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import orjson

from mlxk.core.errors import Failure
from mlxk.engine.remote import auto
from mlxk.engine.wire import ROUTES, ServerStatus

_ANSWER_SECONDS = 30


def statuses() -> Iterator[ServerStatus]:
    for path in sorted(auto.folder().glob("*.sock")):
        if status := _ask(path, "GET", "status"):
            yield status


def stop(server: ServerStatus) -> ServerStatus:
    """Let a server finish its requests, and wait until it has exited."""
    with open(server.log, "rb") as log:
        _ask(Path(server.socket), "POST", "stop")
        fcntl.flock(log, fcntl.LOCK_SH)
    return replace(server, state="stopped")


def _ask(path: Path, method: str, route: str) -> ServerStatus | None:
    if not (connected := auto.connect(path)):
        return None
    connected.settimeout(_ANSWER_SECONDS)
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = connected
        try:
            connection.request(method, f"{ROUTES}/{route}")
            return ServerStatus.of(orjson.loads(connection.getresponse().read()))
        except ConnectionError:  # It was about to exit.
            return None
        except TimeoutError:
            message = f"the server at {path} does not answer; see {path.with_suffix('.log')}"
            raise Failure("network_error", message) from None
