"""The middleware that checks each request's sender and size, gives it an id, and logs it."""

import hmac
import ipaddress
import secrets
import time
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlxk.core.errors import Failure, as_failure
from mlxk.server import metrics
from mlxk.server.errors import Refusal, error_response
from mlxk.server.log import log

_GONE = 499  # nginx's status for a client that left


@dataclass(frozen=True)
class Access:
    """A `public` server listens beyond loopback. Only its owner can reach a `private` one."""

    key: str | None
    public: bool
    hosts: frozenset[str]
    origins: frozenset[str]
    max_body: int
    max_audio: int
    private: bool = False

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
        """OpenAI's clients send the key as a bearer token, and Anthropic's as x-api-key."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        return not self.key or any(
            hmac.compare_digest(key.strip().encode("latin-1"), self.key.encode()) for key in given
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
        line: dict[str, object] = {"request_id": id, "method": scope["method"]}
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
                await error_response(failure, scope)(scope, receive, labelled)
        finally:
            seconds, route = time.perf_counter() - started, scope.get("route")
            metrics.count_request(route.path if route else "other", str(line["status"]), seconds)
            if "error" in line or not self._access.private:  # Nobody trims a private server's log.
                log("request", **line, seconds=round(seconds, 4))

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
