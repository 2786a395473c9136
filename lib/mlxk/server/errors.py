"""Turns failures into responses of OpenAI's shape, with our error types as their `code`."""

import re

from fastapi import Response
from starlette.types import Scope

from mlxk.core.errors import ErrorType, Failure
from mlxk.engine.wire import ROUTES
from mlxk.output.envelope import encode

_STATUS = {
    "model_not_found": 404,
    "hash_not_found": 404,
    "model_unhealthy": 422,
    "io_error": 500,
    "internal_error": 500,
    "insufficient_memory": 507,
    "insufficient_disk": 507,
}
_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

_LOADING_FLAG = re.compile(r"--(?:force|memory-limit|trust-remote-code|debug)\b")
_FILTER_REMEDY = re.compile(r"^(?!.*mlxk-[a-z]+ --).*(?<!\S)--[a-z]|^use mlxk-[a-z]+$")
_SERVER_REMEDIES = {
    "remote_code_refused": "a server never runs a model's code",
    "insufficient_memory": "use a smaller model, or give the server more memory",
    "context_overflow": "shorten the prompt",
}


class Refusal(Failure):
    """A failure whose HTTP status does not follow from its type."""

    def __init__(self, status: int, type: ErrorType, message: str) -> None:
        super().__init__(type, message)
        self.status = status


def bad(param: str, problem: str) -> Failure:
    return Failure("invalid_input", f"{param:.80} {problem}", param=param[:80])


def for_client(failure: Failure, scope: Scope) -> Failure:
    """Leave out the remedies that this client cannot use. They follow the cause after a semicolon.

    The filters have their flags, except those about loading. Other clients have none.
    """
    if isinstance(failure, Refusal) or scope["app"].state.access.private:
        return failure
    useless = _LOADING_FLAG if scope["path"].startswith(ROUTES) else _FILTER_REMEDY
    cause, *remedies = failure.message.removesuffix(" (--debug shows the traceback)").split("; ")
    kept = [remedy for remedy in remedies if not useless.search(remedy)]
    if kept != remedies and failure.type in _SERVER_REMEDIES:
        kept.append(_SERVER_REMEDIES[failure.type])
    return Failure(failure.type, "; ".join([cause, *kept]), **failure.details)


def status_of(failure: Failure) -> int:
    return failure.status if isinstance(failure, Refusal) else _STATUS.get(failure.type, 400)


def error_body(failure: Failure) -> dict[str, object]:
    status, details = status_of(failure), dict(failure.details)
    kind = _KINDS.get(status, "invalid_request_error" if status < 500 else "server_error")
    error = {"message": failure.message, "type": kind, "param": details.pop("param", None)}
    return {"error": error | {"code": failure.type, "details": details}}


def error_response(failure: Failure, scope: Scope) -> Response:
    status, body = status_of(failure), error_body(for_client(failure, scope))
    if scope["path"].startswith("/v1/messages"):  # With this, it has Anthropic's shape as well.
        body["type"] = "error"
    return json_response(body, status, _HEADERS.get(status))


def server_sent_event(body: object) -> bytes:
    return b"data: " + encode(body) + b"\n"


def json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(encode(body), status, headers, "application/json")
