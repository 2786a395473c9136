"""Calls to one model on one route of mlxk-serve.

This is http.client because the import of any other would be most of a warm call's time.
"""

import http.client
import os
import time
from collections.abc import Generator
from contextlib import closing, suppress
from typing import IO, Any
from urllib.parse import urlencode, urlsplit

import orjson

from mlxk.core.errors import Failure
from mlxk.core.models.names import is_path
from mlxk.engine import wire
from mlxk.engine.base import is_partial

Events = Generator[tuple[int, Any], None, None]

_CONNECT_SECONDS = 10
_STARTING_SECONDS = 1.5
"""How long a refused connection is tried again: the server may have been started just now."""
_SILENT_SECONDS = 600
"""A server at work sends blank lines. Only one that is still preloading is silent for long."""


class Client:
    """Making one has the server load the model, which without a name it chooses itself."""

    def __init__(self, url: str, route: str, name: str | None, *, partials: bool = False):
        self._url, self.route, self._partials = url, route, partials
        try:
            self._parts = urlsplit(url)
            self._address = self._parts.hostname or "", self._parts.port
        except ValueError:
            self._address = "", None
        if not self._address[0] or self._parts.scheme not in ("http", "https"):
            message = f"--server (or MLXK_SERVER) is a URL like http://127.0.0.1:8000, not {url}"
            raise Failure("usage", message)
        self._patient_until = time.monotonic() + _STARTING_SECONDS
        self._name = os.path.abspath(name) if name and is_path(name) else name
        ((_, self.model),) = self._events(b"", 0, {})
        self._name = self.model.exact

    def call(self, body: bytes | IO[bytes], jobs: int, **query: str) -> Events:
        """The events of `jobs` jobs, by index. Closing the generator cancels them."""
        with closing(self._events(body, jobs, query)) as events:
            yield from (pair for pair in events if not isinstance(pair[1], wire.Ready))

    def _events(self, body: bytes | IO[bytes], jobs: int, query: dict[str, str]) -> Events:
        unfinished = jobs + 1  # `Ready` comes first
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
            message = f"no answer from {self._url} ({cause}); start mlxk-serve, or use --server ''"
            raise Failure("network_error", message) from error
        except (ValueError, KeyError, TypeError) as error:
            raise Failure("network_error", f"{self._url} is no mlxk-serve") from error

    def _response(self, body: bytes | IO[bytes], query: dict[str, str]) -> http.client.HTTPResponse:
        query = query | ({} if self._name is None else {"model": self._name})
        query |= {"partials": "1"} if self._partials else {}
        base = self._parts.path.rstrip("/").removesuffix("/v1")
        target = f"{base}{wire.ROUTES}/{self.route}?{urlencode(query, errors='replace')}"
        headers: dict[str, str | bytes] = {"Connection": "close"}
        if key := os.environ.get("MLXK_API_KEY"):
            headers["Authorization"] = os.fsencode(f"Bearer {key.strip()}")
        while True:
            connection = self._connected()
            if not isinstance(body, bytes):
                headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
                body.seek(0)
            # If it is refused before the body is read, the response says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", target, body, headers)
            response = connection.getresponse()
            if response.status == 200:
                return response
            if response.status != 429:
                error = orjson.loads(response.read())["error"]
                raise Failure(error["code"], error["message"], **error["details"])
            response.close()
            time.sleep(int(response.getheader("Retry-After", "1")))

    def _connected(self) -> http.client.HTTPConnection:
        secure = self._parts.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = kind(*self._address, timeout=_CONNECT_SECONDS, blocksize=2**18)
        while True:
            try:
                connection.connect()
                connection.sock.settimeout(_SILENT_SECONDS)
                return connection
            except ConnectionRefusedError:
                if time.monotonic() > self._patient_until:
                    raise
                time.sleep(0.05)
