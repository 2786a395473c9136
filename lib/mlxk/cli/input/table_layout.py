"""Finds the delimiter and the header of a table from its first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

# If two delimiters fit equally well, the earlier wins: commas are the likeliest to be mere text.
_DELIMITERS = "\t;,"
ONE_COLUMN = "\x1f"
_MOST = 2 / 3
_PLAIN_HEADER = re.compile(r"\w+([\t;,])\w+(?:\1\w+)*\s*")


@dataclass(frozen=True)
class Layout:
    """`header` counts rows from 0, and `fit` is the share of sampled rows that are as wide.

    A header is `clean` if no name holds a quote or another delimiter, and `spaced` if a space
    follows each of its delimiters.
    """

    delimiter: str
    header: int
    fit: float = 0
    clean: bool = True
    spaced: bool = False

    @property
    def merit(self) -> tuple[bool, bool, float, int]:
        return self.fit >= _MOST, self.clean, self.fit, -self.header


def is_plain(sample: list[str]) -> bool:
    """Whether two lines settle the layout, so that a slow writer's first row need not wait."""
    header = _PLAIN_HEADER.fullmatch(sample[0]) if len(sample) == 2 else None
    return header is not None and sample[0].count(header[1]) == sample[1].count(header[1])


def find_layout(sample: list[str], wanted: Collection[str]) -> Layout:
    """Python's `csv.Sniffer` fails on titles and on prose. A `wanted` column is no title."""
    first = next((n for n, line in enumerate(sample) if line.strip(' \n"' + _DELIMITERS)), 0)
    single = Layout(ONE_COLUMN, first)
    if not sample or sample[first].strip(' \n"') in ("text", "prompt", *wanted):
        return single
    layouts = filter(None, (_try_delimiter(sample, delimiter) for delimiter in _DELIMITERS))
    return max(layouts, key=lambda layout: layout.merit, default=single)


def _try_delimiter(sample: list[str], delimiter: str) -> Layout | None:
    spaced = all(0 < line.count(delimiter) <= line.count(f"{delimiter} ") for line in sample[:2])
    reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=spaced)
    rows = [[cell.strip() for cell in row] for row in reader]
    filled = [row for row in rows if any(row)]
    widths = Counter(len(row) for row in filled if len(row) > 1)
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    used = sorted({n for row in filled for n, cell in enumerate(row[:width]) if cell})
    for index, (row, below) in enumerate(itertools.zip_longest(rows, rows[1:], fillvalue=[""])):
        if not any(row) or len(row) < 2 or _is_title(row, below, used):
            continue
        table = [other for other in rows[index:] if any(other)]
        fit = sum(len(other) == len(row) for other in table) / len(table)
        # Under a title the rows must bear the header out, or it may be one column of prose.
        if row is filled[0] or (len(table) > 1 and fit >= _MOST):
            clean = set("".join(row)).isdisjoint(_DELIMITERS + '"')
            return Layout(delimiter, index, fit, clean, spaced)
        return None
    return None


def _is_title(row: list[str], below: list[str], used: list[int]) -> bool:
    """A title stops short of the last column, and is sparse or has an empty row under it."""
    if not used or any(row[used[-1] :]) or {"id", "prompt", "text"} & set(row):
        return False
    return sum(map(bool, row)) <= len(used) / 2 or not any(below)
