"""Aligned columns that fit the terminal."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlxk.output.envelope import Record
from mlxk.output.wording import one_line

_GAP = 2
_NARROWEST = 16
_COLOURS = {"healthy": "32", "pass": "32", "unhealthy": "31", "fail": "31"}


@dataclass(frozen=True)
class Column:
    """`spare` columns are dropped, last first, when the terminal is too narrow."""

    title: str
    cell: Callable[[Record], object]
    right: bool = False
    spare: bool = False


def cells(columns: Sequence[Column], data: Record) -> list[str]:
    values = (column.cell(data) for column in columns)
    return ["-" if value is None else one_line(str(value)) for value in values]


def render(
    columns: Sequence[Column], rows: list[list[str]], width: int | None, colour: bool
) -> str:
    table = [[column.title for column in columns], *rows]
    widths = {i: max(_width(row[i]) for row in table) for i in range(len(columns))}
    if width:
        _fit(columns, widths, width)
    lines = []
    for row in table:
        parts = []
        for i, room in widths.items():
            text = _clip(row[i], room)
            padding = " " * (room - _width(text))
            if colour and (code := "1" if row is table[0] else _COLOURS.get(text)):
                text = f"\x1b[{code}m{text}\x1b[0m"
            parts.append(padding + text if columns[i].right else text + padding)
        lines.append((" " * _GAP).join(parts).rstrip() + "\n")
    return "".join(lines)


def _fit(columns: Sequence[Column], widths: dict[int, int], width: int) -> None:
    def excess() -> int:
        return sum(widths.values()) + _GAP * (len(widths) - 1) - width

    for i in reversed(range(len(columns))):
        if excess() > 0 and columns[i].spare:
            del widths[i]
    # The first column is the name, which people copy: it is cut last.
    for floor in (_NARROWEST, 4):
        for i in reversed(widths):
            widths[i] -= max(0, min(excess(), widths[i] - floor))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in shown)


def _clip(text: str, room: int) -> str:
    if _width(text) <= room:
        return text
    text = text[:room]
    while _width(text) >= room:
        text = text[:-1]
    return text + "…"
