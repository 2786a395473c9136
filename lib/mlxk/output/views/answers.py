"""What engines produce, and data that is no record of ours."""

from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from mlxk.output.table import Column
from mlxk.output.wording import age, one_line, short_hash, size

_READABLE: dict[str, Callable[[Any], str]] = {
    "hash": short_hash,
    "last_modified": age,
    "last_used": age,
}


def text(data: dict[str, Any]) -> str:
    calls = [orjson.dumps(call).decode() for call in data.get("tool_calls") or ()]
    return "\n".join(filter(None, [data["text"], *calls]))


def vector(data: dict[str, Any]) -> str:
    values = data["embedding"]
    start = " ".join(f"{value:+.4f}" for value in values[:4])
    return f"[{start} …] ({len(values)})  {one_line(data['text'])[:32]}"


def plain_view(data: Any) -> list[Column] | Callable[[Any], str]:
    """An object becomes a row under its keys; anything else, a line."""
    if isinstance(data, dict) and data:
        return [Column(one_line(key).upper(), partial(_cell, key)) for key in data]
    return _scalar


def _cell(key: str, data: dict[str, Any]) -> str | None:
    value = data[key]
    if value is None:
        return None
    try:
        return size(value) if key.endswith("_bytes") else _READABLE.get(key, _scalar)(value)
    except (TypeError, ValueError):
        return _scalar(value)


def _scalar(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
