"""The envelope of four keys around every record, and its JSON."""

import dataclasses
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple, Protocol, TypeGuard

import orjson

Record = dict[str, Any]
"""An envelope or its data as raw JSON, which jq may have reshaped."""
_RESULT_FIELDS = {
    *("id", "model", "hash", "text", "input", "fingerprint", "finish_reason", "usage", "timing"),
    *("reasoning", "json", "tool_calls", "images", "probability", "probabilities", "logprobs"),
    *("file", "language", "duration", "segments", "start", "end", "words", "output", "outputs"),
    *("warnings", "embedding", "truncated", "unreadable", "score", "rank"),
}


class Relayed(NamedTuple):
    """A finished record that is written as it is, such as an error from upstream."""

    record: Record


class Result(Protocol):
    """Any dataclass. Its fields become the data of a success record."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]


_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATACLASS


def success(command: str, result: object) -> Record:
    return {"status": "success", "command": command, "data": fields_of(result), "error": None}


def error(command: str, fields: Record) -> Record:
    return {"status": "error", "command": command, "data": None, "error": fields}


def is_envelope(value: object) -> TypeGuard[Record]:
    return (
        isinstance(value, dict)
        and value.get("status") in ("success", "error")
        and "command" in value
        and ("data" in value or "error" in value)
    )


def is_result(data: Mapping[str, object]) -> bool:
    """Whether this is what a tool that runs a model wrote for a job."""
    return data.keys() >= {"model", "hash", "text", "input"} and not isinstance(data["input"], str)


def first_input(fields: Mapping[str, object]) -> Mapping[str, object]:
    """The job with which a chain of results began."""
    while is_result(fields) and isinstance(inner := fields["input"], dict):
        fields = inner
    return fields


def added_fields(result: Mapping[str, object]) -> dict[str, object]:
    """The fields that no tool of ours writes, which the user has added to a result."""
    return {name: value for name, value in result.items() if name not in _RESULT_FIELDS}


def is_bad_news(record: Record) -> bool:
    """Whether this record makes the exit status 1."""
    data = record.get("data")
    # The fields of a ranked record are the user's.
    if record["status"] == "error" or record["command"] == "rank" or not isinstance(data, dict):
        return bool(record["status"] == "error")
    failed = data.get("verdict") == "fail" and "action" not in data  # not one that was imported
    return failed or data.get("health") == "unhealthy"


def fields_of(result: object) -> object:
    """A dataclass as a record's data. A field that holds its default is left out."""
    if not dataclasses.is_dataclass(result):
        return result
    return {
        name: value
        for name, default in _defaults(result.__class__)
        if (value := getattr(result, name)) is not default
    }


@cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in dataclasses.fields(kind)]


def parse_json(text: bytes | str) -> Any:
    """Parse JSON. Integers stay exact, though orjson reads those above 64 bits as floats."""
    value = orjson.loads(text)
    if _has_huge_float(value):
        import json

        return json.loads(text)
    return value


def _has_huge_float(value: object) -> bool:
    if type(value) is dict:  # Looking through a vector would take longer than parsing it.
        return any(_has_huge_float(item) for key, item in value.items() if key != "embedding")
    if type(value) is list:
        return any(map(_has_huge_float, value))
    return type(value) is float and abs(value) >= 2**63


def encode(value: object, *, sort_keys: bool = False) -> bytes:
    """Write one line of JSON. NaN and Infinity become null."""
    options = _OPTIONS | orjson.OPT_SORT_KEYS * sort_keys
    try:
        return orjson.dumps(value, default=_plain, option=options)
    except orjson.JSONEncodeError:
        return orjson.dumps(_encodable(value), default=_plain, option=options)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return fields_of(value)
    if hasattr(value, "dtype"):  # with this option always on, orjson would import NumPy in ls
        return orjson.Fragment(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    raise TypeError(f"{type(value).__name__} has no JSON form")


def undecoded_name(value: object) -> str | None:
    """Find a file name that is not UTF-8, which `encode` cannot write exactly."""
    value = fields_of(value)
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(undecoded_name, items)), None)
    if isinstance(value, str | os.PathLike) and _encodable(value) != os.fspath(value):
        return os.fsencode(value).decode("utf-8", "backslashreplace")
    return None


def _encodable(value: object) -> object:
    """Mend what orjson refuses: file names that are not UTF-8, and integers above 64 bits."""
    value = fields_of(value)
    if isinstance(value, str | os.PathLike):
        return os.fsencode(value).decode("utf-8", "replace")
    if type(value) is int:
        return orjson.Fragment(str(value))
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value
