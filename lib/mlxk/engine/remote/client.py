"""Calls one model on one route of mlxk-serve.

It uses http.client, because the import of any other client would be most of a warm call's time.
"""

import http.client
import os
import time
from collections.abc import Generator
from contextlib import closing, suppress
from typing import IO
from urllib.parse import urlencode, urlsplit

import orjson

from mlxk.core.errors import Failure
from mlxk.core.models.names import is_path
from mlxk.engine import wire
from mlxk.engine.base import is_partial
from mlxk.engine.remote import auto

Events = Generator[tuple[int, object], None, None]

_CONNECT_SECONDS = 10
_STARTING_SECONDS = 1.5
"""How long a refused connection is tried again, since the server may have just been started."""
_SILENT_SECONDS = 600
"""A server at work sends blank lines. Only one that is still preloading is silent for long."""


class UrlEndpoint:
    """A server that somebody started."""

    attempts = 1

    def __init__(self, url: str) -> None:
        self.name, self.remedy = url, "start mlxk-serve, or use --server ''"
        try:
            parts = urlsplit(url)
            self._address = parts.hostname or "", parts.port
        except ValueError:
            self._address = "", None
        if not self._address[0] or parts.scheme not in ("http", "https"):
            wanted = "auto or a URL like http://127.0.0.1:8000"
            raise Failure("usage", f"--server (or MLXK_SERVER) is {wanted}, not {url}")
        self.base = parts.path.rstrip("/").removesuffix("/v1")
        self._is_secure = parts.scheme == "https"
        self._retry_until = time.monotonic() + _STARTING_SECONDS

    def connect(self) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if self._is_secure else http.client.HTTPConnection
        connection = kind(*self._address, timeout=_CONNECT_SECONDS, blocksize=2**18)
        while True:
            try:
                connection.connect()
                return connection
            except ConnectionRefusedError:
                if time.monotonic() > self._retry_until:
                    raise
                time.sleep(0.05)


class AutoEndpoint:
    """This user's private server. It may exit just as a call arrives, so a call is tried again."""

    attempts = 3
    base = ""

    def __init__(self) -> None:
        self._path = auto.socket_path()
        self.name = "the server of MLXK_SERVER=auto"
        self.remedy = f"see {self._path.with_suffix('.log')}, or use --server ''"

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("localhost", blocksize=2**18)
        connection.sock = auto.connect_or_start(self._path)
        return connection


class Client:
    """Without a model's name, the server chooses the model."""

    def __init__(
        self,
        endpoint: UrlEndpoint | AutoEndpoint,
        route: str,
        name: str | None,
        *,
        partials: bool = False,
    ) -> None:
        self.route, self.protocol = route, 1
        self._endpoint, self._partials = endpoint, partials
        self._name = os.path.abspath(name) if name and is_path(name) else name

    def open(self, *, load: bool = True) -> wire.Ready:
        """Have the server find the model, and keep to that revision from now on."""
        ((_, ready),) = self._events(b"", 0, {} if load else {"identify": "1"})
        assert isinstance(ready, wire.Ready)
        self._name, self.protocol = ready.exact, ready.protocol
        return ready

    def call(self, body: bytes | IO[bytes], jobs: int, **query: str) -> Events:
        """Yield the events of `jobs` jobs, by index. Closing the generator cancels the jobs."""
        with closing(self._events(body, jobs, query)) as events:
            yield from (pair for pair in events if not isinstance(pair[1], wire.Ready))

    def _events(self, body: bytes | IO[bytes], jobs: int, query: dict[str, str]) -> Events:
        unfinished, server = jobs + 1, self._endpoint  # `Ready` comes first.
        try:
            with closing(self._response(body, query)) as response:
                for index, event in (wire.decode(line) for line in response if line.strip()):
                    if index < 0 and isinstance(event, Failure):
                        raise event
                    unfinished -= not is_partial(event)
                    yield index, event
            if unfinished:
                raise ConnectionError("it stopped in the middle of an answer")
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or error
            message = f"no answer from {server.name} ({cause}); {server.remedy}"
            raise Failure("network_error", message) from error
        except (ValueError, KeyError, TypeError) as error:
            raise Failure("network_error", f"{server.name} is no mlxk-serve") from error

    def _response(self, body: bytes | IO[bytes], query: dict[str, str]) -> http.client.HTTPResponse:
        query = query | ({} if self._name is None else {"model": self._name})
        query |= {"partials": "1"} if self._partials else {}
        target = f"{wire.ROUTES}/{self.route}?{urlencode(query, errors='replace')}"
        while (response := self._post(target, body)).status == 429:
            response.close()
            time.sleep(int(response.getheader("Retry-After", "1")))
        if response.status == 200:
            return response
        error = orjson.loads(response.read())["error"]
        if response.status == 404 and error["code"] == "invalid_input":
            message = f"{self._endpoint.name} has no route to {self.route}"
            raise Failure("network_error", f"{message}; check the URL, or upgrade that server")
        raise Failure(error["code"], error["message"], **error["details"])

    def _post(self, target: str, body: bytes | IO[bytes]) -> http.client.HTTPResponse:
        headers: dict[str, str | bytes] = {"Connection": "close"}
        if key := os.environ.get("MLXK_API_KEY"):
            headers["Authorization"] = os.fsencode(f"Bearer {key.strip()}")
        attempts = self._endpoint.attempts
        while True:
            connection = self._endpoint.connect()
            connection.sock.settimeout(_SILENT_SECONDS)
            if not isinstance(body, bytes):
                headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
                body.seek(0)
            # If the server refuses before it has read the body, its response says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", self._endpoint.base + target, body, headers)
            try:
                return connection.getresponse()
            except ConnectionError:
                if not (attempts := attempts - 1):
                    raise
