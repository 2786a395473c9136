"""Reads a request's parameters. One that could change the answer is honoured or refused."""

import codecs
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import orjson
from fastapi import Request

from mlxk.core.errors import Failure
from mlxk.server.errors import bad
from mlxk.server.request_queue import queue_of

# These tell a provider how to bill, keep or schedule a request, and cannot change its answer.
_LABELS = (
    *("user", "metadata", "safety_identifier", "store", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)

_Value = TypeVar("_Value")


async def json_body(http: Request) -> dict[str, Any]:
    """Read the body, without the nulls that clients send for what is not set."""
    queue_of(http).require_room()
    body = json_object((await http.body()).removeprefix(codecs.BOM_UTF8), "the body")
    return {name: value for name, value in body.items() if value is not None}


def json_object(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        value = orjson.loads(text)
        orjson.dumps(value)  # refuses nesting that would overflow the stack further on
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise Failure("invalid_input", f"{what} is not UTF-8 JSON: {error}") from None
    if not isinstance(value, dict):
        raise Failure("invalid_input", f"{what} must be a JSON object")
    return value


def refuse_others(
    given: Mapping[str, object], honoured: Collection[str], neutral: Mapping[str, object]
) -> None:
    """`neutral` has parameters that are accepted only at the value that changes nothing."""
    for name, value in given.items():
        if name in neutral and value != neutral[name]:
            raise bad(name, f"can only be {orjson.dumps(neutral[name]).decode()} on this server")
        if name not in honoured and name not in neutral and name not in _LABELS:
            raise bad(name, "is not supported by this server; leave it out")


def one_of(given: Mapping[str, object], name: str, *values: _Value) -> _Value:
    """Return a parameter that must be one of `values`, of which the first is the default."""
    if (value := given.get(name, values[0])) not in values:
        allowed = ", ".join(orjson.dumps(v).decode() for v in values if v is not None)
        raise bad(name, f"must be one of {allowed} on this server")
    return values[values.index(value)]
