"""Models that were made or moved: convert, clone, pack, unpack and push."""

from typing import Any

from mlxk.output.wording import size


def made(data: dict[str, Any]) -> str:
    return f"{data['action']} {data['name']} ({size(data['size_bytes'])})"
