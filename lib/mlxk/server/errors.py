"""Failures in OpenAI's shape, with our types as their `code`."""

from typing import Any

from fastapi import Response

from mlxk.core.errors import ErrorType, Failure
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


class Refusal(Failure):
    """A failure whose HTTP status does not follow from its type."""

    def __init__(self, status: int, type: ErrorType, message: str) -> None:
        super().__init__(type, message)
        self.status = status


def bad(param: str, problem: str) -> Failure:
    return Failure("invalid_input", f"{param:.80} {problem}", param=param[:80])


def status_of(failure: Failure) -> int:
    return failure.status if isinstance(failure, Refusal) else _STATUS.get(failure.type, 400)


def error_body(failure: Failure) -> dict[str, Any]:
    status, details = status_of(failure), dict(failure.details)
    kind = _KINDS.get(status, "invalid_request_error" if status < 500 else "server_error")
    error = {"message": failure.message, "type": kind, "param": details.pop("param", None)}
    return {"error": error | {"code": failure.type, "details": details}}


def error_response(failure: Failure) -> Response:
    status = status_of(failure)
    return json_response(error_body(failure), status, _HEADERS.get(status))


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(body), status, headers, "application/json")
