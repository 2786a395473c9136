"""Shows what was done to models: pulled, removed, converted, cloned, packed or pushed."""

from mlxk.output.envelope import Record
from mlxk.output.wording import one_line, short_hash, size

_WOULD = {"downloaded": "download", "updated": "update", "repaired": "repair", "deleted": "delete"}


def _verb(data: Record) -> str:
    action = str(data["action"])
    return f"would {_WOULD[action]}" if data.get("dry_run") and action in _WOULD else action


def pulled(data: Record) -> str:
    if data["action"] == "skipped":
        return one_line(f"skipped {data['name']} (a workspace)")
    notes = [size(data["download_bytes"])] if data["download_bytes"] else []
    notes += ["no room on the disk"] * (data.get("fits_disk") is False)
    notes += ["too large for memory"] * (data.get("fits_memory") is False)
    if data.get("dry_run") and not data["runtime_compatible"]:
        notes.append(f"would not run: {data['reason']}")
    rest = f" ({', '.join(notes)})" if notes else ""
    return one_line(f"{_verb(data)} {data['name']}@{short_hash(data['hash'])}{rest}")


def leftover(kind: str, path: object) -> str:
    """Records call the remains of a killed clone, conversion or pack a partial download too."""
    if kind == "partial_download" and not str(path).endswith(".incomplete"):
        return "half-built result"
    return {"revision": "old revision"}.get(kind, kind.replace("_", " "))


def removed(data: Record) -> str:
    kind, what = data.get("kind") or data.get("scope"), data["name"]
    if kind == "revision":
        what = f"{what}@{short_hash(data['hash'])}"
    elif kind in ("partial_download", "partial_removal", "orphan_blob"):
        where = f"of {what}" if what else f"at {data['path']}"
        what = f"{leftover(kind, data['path'])} {where}"
    outcome = "kept" if data["action"] == "skipped" else size(data["freed_bytes"])
    return one_line(f"{_verb(data)} {what} ({outcome})")


def made(data: Record) -> str:
    return f"{data['action']} {data['name']} ({size(data['size_bytes'])})"


def pushed(data: Record) -> str:
    files = [f"{how:7} {name}" for how in ("added", "changed", "ignored") for name in data[how]]
    place = f"{data['name']}@{data['branch']}"
    if data["action"] == "unchanged":
        return f"unchanged {place}"
    verb = "would push" if data.get("dry_run") else "pushed"
    facts = [size(data["upload_bytes"]), "private" if data["private"] else "public"]
    facts += ["new"] * data["created"]
    return "\n".join([*files, f"{verb} {data['source']} to {place} ({', '.join(facts)})"])
