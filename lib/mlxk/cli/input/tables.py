"""Reads a table as spreadsheets save it, one row at a time."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from mlxk.cli.input.lines import MAX_BYTES
from mlxk.core.errors import Failure
from mlxk.core.progress import notices

# If two delimiters fit equally well, the earlier wins: commas are the likeliest to be mere text.
_DELIMITERS = "\t;,"
_ONE_COLUMN = "\x1f"
_SAMPLE_LINES = 50
_MOST = 2 / 3
_PLAIN_HEADER = re.compile(r"\w+([\t;,])\w+(?:\1\w+)*\s*")
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_SAVE_AS = 'save the table as "CSV UTF-8"'


@dataclass(frozen=True)
class Row:
    """The cells under their columns' names, in order, and the line on which the row starts."""

    cells: dict[str, str]
    line: int


@dataclass(frozen=True)
class _Layout:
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


def read_rows(stream: BinaryIO) -> Iterator[Row | Failure]:
    """Yield each row that is not empty. A bad row fails alone, and a bad header ends the table."""
    csv.field_size_limit(MAX_BYTES)
    text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
    lines = iter(lambda: text.readline().removeprefix("\ufeff"), "")
    sample = list(itertools.islice(lines, 2))
    if not _is_plain(sample):
        sample += itertools.islice(lines, _SAMPLE_LINES)
    try:
        if sample and "\0" in sample[0]:
            kind = "a workbook" if sample[0].startswith(("PK", "\udcd0")) else "UTF-16 or binary"
            raise Failure("invalid_input", f"the table is {kind}, not UTF-8 text; {_SAVE_AS}")
        layout = _layout(sample)
        yield from _rows(_parse(itertools.chain(sample, lines), layout), layout)
    except Failure as failure:
        yield failure


def _is_plain(sample: list[str]) -> bool:
    """Whether two lines settle the layout, so that a slow writer's first row need not wait."""
    header = _PLAIN_HEADER.fullmatch(sample[0]) if len(sample) == 2 else None
    return header is not None and sample[0].count(header[1]) == sample[1].count(header[1])


def _layout(sample: list[str]) -> _Layout:
    """Find the delimiter and the header. Python's `csv.Sniffer` fails on titles and on prose."""
    first = next((n for n, line in enumerate(sample) if line.strip(' \n"' + _DELIMITERS)), 0)
    single = _Layout(_ONE_COLUMN, first)
    if not sample or sample[first].strip(' \n"') in ("text", "prompt"):
        return single
    layouts = filter(None, (_try_delimiter(sample, delimiter) for delimiter in _DELIMITERS))
    return max(layouts, key=lambda layout: layout.merit, default=single)


def _try_delimiter(sample: list[str], delimiter: str) -> _Layout | None:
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
            return _Layout(delimiter, index, fit, clean, spaced)
        return None
    return None


def _is_title(row: list[str], below: list[str], used: list[int]) -> bool:
    """A title stops short of the last column, and is sparse or has an empty row under it."""
    if not used or any(row[used[-1] :]) or {"id", "prompt", "text"} & set(row):
        return False
    return sum(map(bool, row)) <= len(used) / 2 or not any(below)


def _parse(lines: Iterable[str], layout: _Layout) -> Iterator[tuple[int, list[str] | Failure]]:
    reader = csv.reader(
        lines, delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True
    )
    while True:
        line = reader.line_num + 1
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            span = f"line {line}" if reader.line_num == line else f"lines {line}-{reader.line_num}"
            remedy = 'a cell that opens with " must end with one, and doubles those inside it'
            cause = str(error).replace(f"'{_ONE_COLUMN}'", "the row's end").replace("'\t'", "a tab")
            message = f"the row on {span} is not CSV ({cause}); {remedy}"
            yield line, Failure("invalid_input", message, line=line)


def _rows(
    parsed: Iterator[tuple[int, list[str] | Failure]], layout: _Layout
) -> Iterator[Row | Failure]:
    above = [cells for _, cells in itertools.islice(parsed, layout.header)]
    line, header = next(parsed, (1, []))
    if isinstance(header, Failure):
        raise header
    names = _names(header, line)
    if any(isinstance(cells, Failure) or "".join(cells).strip() for cells in above):
        notices.warning(f"the table's header is taken to be line {line}; what is above is skipped")
    has_warned, sorted_header, header_line = False, sorted(header), line
    for line, cells in parsed:
        if isinstance(cells, Failure):
            yield cells
        elif len(header) > 1 and sorted(cells) == sorted_header:
            names = _names(cells, line)  # Each of several concatenated files brings its header.
        elif "".join(cells).strip() not in ("", "```"):  # A pasted table may end in a fence.
            _warn_of_merged_rows(cells, layout.delimiter, len(names), line)
            if cells == header:
                notices.warning(f"line {line} repeats the column's name, and is taken as a row")
            if any(names[len(cells) :]) and not has_warned:
                has_warned = True
                notices.warning(f"line {line} has too few cells, so its last columns are empty")
            yield _row(names, cells, line)
    if header and line == header_line:
        notices.warning("the table has no rows, since its only line is taken for the header")


def _warn_of_merged_rows(cells: list[str], delimiter: str, width: int, line: int) -> None:
    """Two stray quotes can enclose whole rows. In prose, a space follows a comma."""
    if not (breaks := (text := "".join(cells)).count("\n")):
        return
    inner = text.count(delimiter) - (delimiter != "\t") * text.count(f"{delimiter} ")
    if width > 1 and inner + len(cells) - 1 == (breaks + 1) * (width - 1):
        notices.warning(
            f"lines {line}-{line + breaks} look like separate rows, but quotes make them one; "
            'if a " there is only text, put its cell in quotes and double it'
        )


def _names(header: list[str], line: int) -> list[str]:
    if failure := _undecoded(header, line):
        raise failure
    names = [cell.strip() for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            message = f"the header on line {line} has {count} columns named {name!r:.80}; "
            raise Failure("invalid_input", message + "give each a name of its own", line=line)
    return names


def _row(names: list[str], cells: list[str], line: int) -> Row | Failure:
    if failure := _undecoded(cells, line):
        return failure
    if "".join(cells[len(names) :]).strip():
        message = f"line {line} has {len(cells)} cells and the header has {len(names)}; "
        return Failure("invalid_input", message + "quote cells that hold the delimiter", line=line)
    pairs = enumerate(itertools.zip_longest(names, cells[: len(names)], fillvalue=""), 1)
    return Row({name or f"column_{n}": cell for n, (name, cell) in pairs if name or cell}, line)


def _undecoded(cells: list[str], line: int) -> Failure | None:
    if found := _UNDECODED.search("".join(cells)):
        message = f"line {line} is not UTF-8 text (it has the byte 0x{ord(found[0]) & 255:02x}); "
        return Failure("invalid_input", message + _SAVE_AS, line=line)
    return None
