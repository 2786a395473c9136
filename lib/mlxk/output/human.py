"""The one renderer behind terminals, --text and mlxk-fmt."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from mlxk.output import table
from mlxk.output.envelope import Record, encode
from mlxk.output.streams import OutputStream
from mlxk.output.table import Column
from mlxk.output.views import actions, answers, models, reports
from mlxk.output.wording import printable

View = Sequence[Column] | Callable[[dict[str, Any]], str]
"""Columns of a table, which waits for its last row, or a function whose text is shown at once."""

_VIEWS: dict[str, View] = {
    "list": models.LIST,
    "health": models.HEALTH,
    "show": models.show,
    "pull": actions.pulled,
    "rm": actions.removed,
    "prune": actions.removed,
    "convert": actions.made,
    "clone": actions.made,
    "pack": actions.made,
    "unpack": actions.made,
    "push": actions.pushed,
    "gen": answers.text,
    "transcribe": answers.text,
    "embed": answers.vector,
    "bench": reports.BENCH,
    "search": reports.SEARCH,
}


class HumanView:
    def __init__(self, stream: OutputStream) -> None:
        self._stream = stream
        self._columns: Sequence[Column] = ()
        self._rows: list[list[str]] = []
        self._streamed = ""

    def stream(self, text: str) -> None:
        """Show the next part of the text of the record to come."""
        self._streamed += text
        self._print(text)

    def show(self, record: Record) -> None:
        data = orjson.loads(encode(record.get("data")))
        try:
            self._show(_VIEWS[record["command"]], data)
        except (KeyError, TypeError, ValueError, AttributeError):
            # jq reshaped this record, or it is not ours.
            self._show(answers.plain_view(data), data)

    def _show(self, view: View, data: Any) -> None:
        if callable(view):
            text = view(data)
            rest, self._streamed = text.removeprefix(self._streamed), ""
            self.flush()
            self._print(rest if text.endswith("\n") else rest + "\n")
            return
        row = table.cells(view, data)
        if [column.title for column in view] != [column.title for column in self._columns]:
            self.flush()
        self._columns = view
        self._rows.append(row)

    def end_line(self) -> None:
        """Close streamed text whose record will not come."""
        if self._streamed:
            self._streamed = ""
            self._print("\n")

    def flush(self) -> None:
        self.end_line()
        rows, self._rows = self._rows, []
        if rows:
            terminal = self._stream.isatty()
            width = os.get_terminal_size(self._stream.descriptor).columns if terminal else None
            plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
            self._stream.write(
                table.render(self._columns, rows, width, terminal and not plain).encode()
            )

    def _print(self, text: str) -> None:
        self._stream.write(printable(text).encode(errors="replace"))
