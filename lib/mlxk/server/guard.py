"""What every request passes through: who may ask, how much may be sent, its id and its log line."""

import hmac
import ipaddress
import secrets
import time
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlxk.core.errors import Failure, as_failure
from mlxk.server.errors import Refusal, error_response
from mlxk.server.log import log

_GONE = 499  # nginx's status for a client that left


@dataclass(frozen=True)
class Access:
    """`public` says that the server listens beyond loopback."""

    key: str | None
    public: bool
    hosts: frozenset[str]
    origins: frozenset[str]
    max_body: int
    max_audio: int

    def knows(self, host: str) -> bool:
        """A web page can point a name of its own at this machine, but not an address."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name.lower() in self.hosts:
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or self.public
        except ValueError:
            return False

    def trusts(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return not self.key or (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode("latin-1"), self.key.encode())
        )

    def check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not self.knows(headers.get("host", "")):
            message = "the Host header names another machine; see mlxk-serve --allow-host"
            raise Refusal(403, "access_denied", message)
        if "origin" in headers and not self.origins & {headers["origin"], "*"}:
            message = "requests from web pages are refused; see mlxk-serve --cors"
            raise Refusal(403, "access_denied", message)
        if scope["path"] != "/health" and not self.trusts(headers):
            message = "the key is missing or wrong; send the server's MLXK_API_KEY as Bearer token"
            raise Refusal(401, "access_denied", message)


class Guard:
    """Routes leave fields for the log line in `scope["state"]["log"]`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, id = time.perf_counter(), secrets.token_hex(12)
        line: dict[str, Any] = {"request_id": id, "method": scope["method"]}
        line |= {"path": scope["path"][:100], "status": _GONE}
        scope.setdefault("state", {})["log"] = line
        status = None

        async def labelled(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-ID"] = id
            elif not message.get("more_body"):
                line["status"] = status
            await send(message)

        try:
            self._access.check(scope)
            await self._app(scope, self._limited(scope, receive), labelled)
        except ClientDisconnect:
            pass
        except Exception as error:
            failure = as_failure(error)
            line["error"] = failure.type
            if status is None:
                await error_response(failure)(scope, receive, labelled)
        finally:
            log("request", **line, seconds=round(time.perf_counter() - started, 4))

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        # Starlette has such a limit, but answers in plain text, which API clients cannot show.
        audio = "/audio/" in scope["path"] or scope["path"].endswith("/transcribe")
        limit = self._access.max_audio if audio else self._access.max_body
        received = 0

        def too_large() -> Failure:
            flag = "--max-audio" if audio else "--max-body"
            message = f"the request is larger than {limit:,} bytes; see mlxk-serve {flag}"
            return Refusal(413, "invalid_input", message)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise too_large()
            return message

        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            raise too_large()
        return counted
