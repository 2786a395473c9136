"""Writes values as people read them."""

import re
from datetime import UTC, datetime

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_AGES = (("year", 31_536_000), ("month", 2_592_000), ("day", 86_400), ("hour", 3600), ("min", 60))


def printable(text: str, after: str = "") -> str:
    """Replace what could steer a terminal. Tabs stay, and any line end becomes a line feed.

    In a stream, `after` is the piece before this one.
    """
    text = text.removeprefix("\n") if after.endswith("\r") else text
    return _CONTROL.sub("\ufffd", re.sub(r"\r\n?", "\n", text))


def one_line(text: str) -> str:
    return re.sub(r"\s*[\n\t]\s*", " ", printable(text)).strip()


def size(count: object) -> str:
    """Use decimal units, as the hub does."""
    if not isinstance(count, int | float):
        return "-"
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def age(time: object) -> str:
    if not isinstance(time, str):
        return "-"
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    for unit, length in _AGES:
        if (count := int(seconds // length)) >= 1:
            return f"{count} {unit}{'s' if count > 1 and unit != 'min' else ''} ago"
    return "just now"


def short_hash(commit: object) -> str:
    return str(commit)[:8] if commit else "-"
