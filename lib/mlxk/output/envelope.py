"""The four keys around every record."""

import dataclasses
import os
from functools import cache
from typing import Any, ClassVar, Protocol

import orjson

Record = dict[str, Any]
"""An envelope or its data as raw JSON, which jq may have reshaped."""


class Result(Protocol):
    """Any dataclass. Its fields become the data of a success record."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]


_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATACLASS


def success(command: str, result: Any) -> Record:
    return {"status": "success", "command": command, "data": fields_of(result), "error": None}


def error(command: str, fields: dict[str, Any]) -> Record:
    return {"status": "error", "command": command, "data": None, "error": fields}


def is_envelope(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.get("status") in ("success", "error")
        and "command" in value
        and ("data" in value or "error" in value)
    )


def is_result(data: dict[str, Any]) -> bool:
    """Whether this is what a tool that runs a model wrote for a job."""
    return data.keys() >= {"model", "hash", "text", "input"}


def is_bad_news(record: Record) -> bool:
    """Whether this record makes the exit status 1."""
    data = record.get("data")
    if record["status"] == "error" or not isinstance(data, dict):
        return bool(record["status"] == "error")
    failed = data.get("verdict") == "fail" and "action" not in data  # not one that was imported
    return failed or data.get("health") == "unhealthy"


def fields_of(result: Any) -> Any:
    """A dataclass as a record's data. A field that holds its default is left out."""
    if not dataclasses.is_dataclass(result):
        return result
    return {
        name: value
        for name, default in _defaults(result.__class__)
        if (value := getattr(result, name)) is not default
    }


@cache
def _defaults(kind: Any) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in dataclasses.fields(kind)]


def encode(value: Any) -> bytes:
    """One line of JSON. NaN and Infinity become null."""
    try:
        return orjson.dumps(value, default=_plain, option=_OPTIONS)
    except orjson.JSONEncodeError:
        # File names and operands need not be UTF-8; JSON must be.
        return orjson.dumps(_valid_unicode(value), default=_plain, option=_OPTIONS)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return fields_of(value)
    if hasattr(value, "dtype"):  # with this option always on, orjson would import NumPy in ls
        return orjson.Fragment(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _valid_unicode(value: Any) -> Any:
    value = fields_of(value)
    if isinstance(value, str | os.PathLike):
        return os.fsencode(value).decode("utf-8", "replace")
    if isinstance(value, dict):
        return {_valid_unicode(key): _valid_unicode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_valid_unicode(item) for item in value]
    return value
