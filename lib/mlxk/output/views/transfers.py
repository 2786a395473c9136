"""Models that were made or moved: convert, clone, pack, unpack and push."""

from typing import Any

from mlxk.output.wording import size


def made(data: dict[str, Any]) -> str:
    return f"{data['action']} {data['name']} ({size(data['size_bytes'])})"


def pushed(data: dict[str, Any]) -> str:
    files = [f"{how:7} {name}" for how in ("added", "changed", "ignored") for name in data[how]]
    place = f"{data['name']}@{data['branch']}"
    if data["action"] == "unchanged":
        return f"unchanged {place}"
    verb = "would push" if data.get("dry_run") else "pushed"
    facts = [size(data["upload_bytes"]), "private" if data["private"] else "public"]
    facts += ["new"] * data["created"]
    return "\n".join([*files, f"{verb} {data['source']} to {place} ({', '.join(facts)})"])
