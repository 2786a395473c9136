"""What was done to the cache: pull, rm and prune."""

from typing import Any

from mlxk.output.wording import short_hash, size


def pulled(data: dict[str, Any]) -> str:
    revision = f"{data['name']}@{short_hash(data['hash'])}"
    return f"{data['action']} {revision} ({size(data['download_bytes'])})"


def removed(data: dict[str, Any]) -> str:
    return f"{data['action']} {data['name']} ({size(data['freed_bytes'])} freed)"
