"""The views of answers and vectors, and of data that is no record of ours."""

from collections.abc import Callable
from functools import partial

from mlxk.output.envelope import Record, encode
from mlxk.output.table import Column
from mlxk.output.wording import age, one_line, short_hash, size

_READABLE: dict[str, Callable[[object], str]] = {
    "hash": short_hash,
    "last_modified": age,
    "last_used": age,
}


def text(data: Record) -> str:
    calls = [_scalar(call) for call in data.get("tool_calls") or ()]
    return "\n".join(filter(None, [data["text"], *calls]))


def label(data: Record) -> str | None:
    """Name an answer by its id, or a transcript by its file. A segment has no name of its own."""
    id = data.get("id")
    if id is None or "start" in data:
        return None
    return one_line(_scalar(data["file"] if type(id) is int and data.get("file") else id))


def vector(data: Record) -> str:
    values = data["embedding"]
    start = " ".join(f"{value:+.4f}" for value in values[:4])
    return f"[{start} …] ({len(values)})  {one_line(data['text'])[:32]}"


def plain_view(data: object) -> list[Column] | Callable[[Record], str]:
    """An object becomes a row under its keys; anything else, a line."""
    if isinstance(data, dict) and data:
        return [Column(one_line(key).upper(), partial(_cell, key)) for key in data]
    return _scalar


def _cell(key: str, data: Record) -> str | None:
    value = data[key]
    if value is None:
        return None
    try:
        return size(value) if key.endswith("_bytes") else _READABLE.get(key, _scalar)(value)
    except (TypeError, ValueError):
        return _scalar(value)


def _scalar(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode().rstrip()
