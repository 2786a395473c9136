"""Reads a table as spreadsheets save it, one row at a time."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from mlxk.cli.input.lines import MAX_BYTES
from mlxk.cli.input.table_layout import ONE_COLUMN, Layout, find_layout, is_plain
from mlxk.core.errors import Failure
from mlxk.core.progress import notices

_SAMPLE_LINES = 50
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:')
_NAME = re.compile(r"[^\W\d].{0,60}")
_SAVE_AS = 'save the table as "CSV UTF-8"'


@dataclass(frozen=True)
class Row:
    """The cells under their columns' names, in order, and the line on which the row starts."""

    cells: dict[str, str]
    line: int


def read_rows(stream: BinaryIO, wanted: Collection[str] = ()) -> Iterator[Row | Failure]:
    """Yield each row that is not empty. A bad row fails alone, and a bad header ends the table."""
    csv.field_size_limit(MAX_BYTES)
    text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
    lines = iter(lambda: text.readline().removeprefix("\ufeff"), "")
    sample = list(itertools.islice(lines, 2))
    if not is_plain(sample):
        sample += itertools.islice(lines, _SAMPLE_LINES)
    try:
        if sample and "\0" in sample[0]:
            kind = "a workbook" if sample[0].startswith(("PK", "\udcd0")) else "UTF-16 or binary"
            raise Failure("invalid_input", f"the table is {kind}, not UTF-8 text; {_SAVE_AS}")
        if sample and _JSON.match("".join(sample)):
            raise Failure("invalid_input", "stdin holds JSON, not a table; say --input records")
        layout = find_layout(sample, wanted)
        yield from _rows(_parse(itertools.chain(sample, lines), layout), layout)
    except Failure as failure:
        yield failure


def _parse(lines: Iterable[str], layout: Layout) -> Iterator[tuple[int, list[str] | Failure]]:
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
            cause = str(error).replace(f"'{ONE_COLUMN}'", "the row's end").replace("'\t'", "a tab")
            message = f"the row on {span} is not CSV ({cause}); {remedy}"
            yield line, Failure("invalid_input", message, line=line)


def _rows(
    parsed: Iterator[tuple[int, list[str] | Failure]], layout: Layout
) -> Iterator[Row | Failure]:
    above = [cells for _, cells in itertools.islice(parsed, layout.header)]
    line, header = next(parsed, (1, []))
    if isinstance(header, Failure):
        raise header
    names = _names(header, line)
    if any(isinstance(cells, Failure) or "".join(cells).strip() for cells in above):
        notices.warning(f"the table's header is taken to be line {line}; what is above is skipped")
    has_warned, folded, header_line, suspects = False, _folded(header), line, set[str]()
    spellings, sorted_header = dict(zip(folded, names, strict=True)), sorted(folded)
    for line, cells in parsed:
        if isinstance(cells, Failure):
            yield cells
            continue
        found = _folded(cells)
        if len(header) > 1 and sorted(found) == sorted_header:
            # Each of several concatenated files brings its header.
            own = [spellings[name] for name in found]
            earlier, names = names, _names(cells if sorted(cells) == sorted(header) else own, line)
            if names != earlier:
                notices.warning(f"line {line} is taken as a header that reorders the columns")
        elif "".join(cells).strip() not in ("", "```"):  # A pasted table may end in a fence.
            _warn_of_merged_rows(cells, layout.delimiter, len(names), line)
            _warn_of_header(found, folded, line, suspects)
            if any(names[len(cells) :]) and not has_warned:
                has_warned = True
                notices.warning(f"line {line} has too few cells, so its last columns are empty")
            row = _row(names, cells, line)
            # Only the first cell of a bad row is sure to be under its name.
            has_id = names[0] == "id" and cells[0].strip() and not _UNDECODED.search(cells[0])
            yield row.about(id=cells[0]) if has_id and isinstance(row, Failure) else row
    if header and line == header_line:
        notices.warning("the table has no rows, since its only line is taken for the header")


def _folded(cells: list[str]) -> list[str]:
    return [cell[:200].strip().casefold() for cell in cells]


def _warn_of_header(found: list[str], header: list[str], line: int, suspects: set[str]) -> None:
    """A row that is partly the header probably begins a table with other columns.

    One name of a later column may be a common value, so `suspects` has it told only once.
    """
    if found == header:
        notices.warning(f"line {line} repeats the column's name, and is taken as a row")
        return
    if len(found) == 1:  # The other table may have another delimiter.
        found = [cell.strip(' "') for cell in re.split("[,;\t]", found[0])]
    shared = set(filter(None, found)).intersection(header)
    is_likely = len(shared) > 1 or header[0] in shared
    if is_likely or (shared - suspects and all(map(_NAME.fullmatch, filter(None, found)))):
        suspects.update(shared)
        notices.warning(
            f"line {line} looks like a header with other columns; it is taken as a row, and "
            "the rows below keep the earlier columns, so run each table by itself"
        )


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
    if any(cell and not name for name, cell in zip(names[1:], cells[1:], strict=False)):
        effect = "they are kept as column_N, and are no part of the cell before them"
        notices.warning_once(f"the table has cells in a column without a name; {effect}")
    pairs = enumerate(itertools.zip_longest(names, cells[: len(names)], fillvalue=""), 1)
    return Row({name or f"column_{n}": cell for n, (name, cell) in pairs if name or cell}, line)


def _undecoded(cells: list[str], line: int) -> Failure | None:
    if found := _UNDECODED.search("".join(cells)):
        message = f"line {line} is not UTF-8 text (it has the byte 0x{ord(found[0]) & 255:02x}); "
        return Failure("invalid_input", message + _SAVE_AS, line=line)
    return None
