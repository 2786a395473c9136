"""The two ways to reach a server: by its URL, or on the Unix socket of MLXK_SERVER=auto."""

import io
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from mlxk.core.errors import Failure
from mlxk.engine.remote import auto

if TYPE_CHECKING:
    from http.client import HTTPConnection

Body = bytes | IO[bytes]

_CONNECT_SECONDS = 10
_STARTING_SECONDS = 1.5
"""How long a refused connection is tried again, since the server may have just been started."""
_SILENT_SECONDS = 600
"""A server at work sends blank lines. Only one that is still preloading is silent for long."""
_AUTO_ATTEMPTS = 3


class Response(NamedTuple):
    status: int
    body: io.BufferedIOBase


def _rewind(body: Body) -> int:
    """Go back to the start of a body, and return its length."""
    if isinstance(body, bytes):
        return len(body)
    length = body.seek(0, os.SEEK_END)
    body.seek(0)
    return length


class UrlEndpoint:
    """Uses http.client, because the import of any other would be most of a warm call's time."""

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
        self._base = parts.path.rstrip("/").removesuffix("/v1")
        self._is_secure = parts.scheme == "https"
        self._retry_until = time.monotonic() + _STARTING_SECONDS

    @contextmanager
    def post(self, target: str, body: Body) -> Iterator[Response]:
        from http.client import HTTPException

        headers: dict[str, str | bytes] = {"Connection": "close"}
        headers["Content-Length"] = str(_rewind(body))
        if key := os.environ.get("MLXK_API_KEY"):
            headers["Authorization"] = os.fsencode(f"Bearer {key.strip()}")
        try:
            connection = self._connect()
            # If the server refuses before it has read the body, its response says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", self._base + target, body, headers)
            with connection.getresponse() as response:
                yield Response(response.status, response)
        except HTTPException as error:
            raise ConnectionError(str(error)) from error

    def _connect(self) -> "HTTPConnection":
        from http.client import HTTPConnection, HTTPSConnection

        kind = HTTPSConnection if self._is_secure else HTTPConnection
        connection = kind(*self._address, timeout=_CONNECT_SECONDS, blocksize=2**18)
        while True:
            try:
                connection.connect()
                connection.sock.settimeout(_SILENT_SECONDS)
                return connection
            except ConnectionRefusedError:
                if time.monotonic() > self._retry_until:
                    raise
                time.sleep(0.05)


class AutoEndpoint:
    """This user's private server. It may exit just as a call arrives, so a call is tried again."""

    def __init__(self) -> None:
        self._path = auto.socket_path()
        self.name = "the server of MLXK_SERVER=auto"
        self.remedy = f"see {self._path.with_suffix('.log')}, or use --server ''"

    @contextmanager
    def post(self, target: str, body: Body) -> Iterator[Response]:
        for _ in range(_AUTO_ATTEMPTS):
            if response := post_on(auto.connect_or_start(self._path), target, body):
                with response.body:
                    yield response
                return
        raise ConnectionError("it exits before it answers")


def post_on(
    connection: socket.socket, target: str, body: Body = b"", timeout: float = _SILENT_SECONDS
) -> Response | None:
    """Make one request to a private server. None means that it hung up without an answer.

    Importing http.client would add a fifth to a warm call, and this peer is our own code. In
    HTTP/1.0 the body of a response is all that follows its head, so there is nothing to decode.
    """
    head = f"POST {target} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {_rewind(body)}\r\n\r\n"
    with connection, suppress(ConnectionError):  # The reader keeps the socket open.
        connection.settimeout(timeout)
        with suppress(ConnectionError):  # A refusal may come before the body has been read.
            connection.sendall(head.encode() + (body if isinstance(body, bytes) else b""))
            if not isinstance(body, bytes):
                connection.sendfile(body)
        reader = connection.makefile("rb")
        if status_line := reader.readline():
            while reader.readline().strip():
                pass
            return Response(int(status_line.split()[1]), reader)
    return None
