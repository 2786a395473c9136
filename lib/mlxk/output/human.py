"""The one renderer behind terminals, --text and mlxk-fmt."""

import os
from collections.abc import Callable, Sequence

from mlxk.output import table
from mlxk.output.envelope import Record, encode, parse_json
from mlxk.output.streams import OutputStream
from mlxk.output.table import Column
from mlxk.output.views import actions, answers, models, passages, reports
from mlxk.output.wording import printable

View = Sequence[Column] | Callable[[Record], str]
"""A view is the columns of a table, which waits for its last row, or a function that gives text."""

_SERVE = [
    Column("PID", lambda data: data.get("pid"), right=True),
    Column("STATE", lambda data: data["state"]),
    Column("REQUESTS", lambda data: data.get("requests"), right=True),
    Column("MODELS", lambda data: ", ".join(data.get("models") or ()) or None),
    Column("CACHE", lambda data: data.get("cache"), spare=True),
]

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
    "split": passages.passage,
    "rank": passages.ranked,
    "bench": reports.BENCH,
    "serve": _SERVE,
    "search": reports.SEARCH,
}


class HumanView:
    """With `with_ids`, the answers of a batch are labelled. A lone answer is always bare."""

    def __init__(self, stream: OutputStream, *, with_ids: bool = False) -> None:
        self._stream, self._with_ids = stream, with_ids
        self._columns: Sequence[Column] = ()
        self._rows: list[list[str]] = []
        self._streamed = self._printed = ""
        self._is_batch = False
        self._first: tuple[str, str] | None = None

    def stream(self, text: str) -> None:
        """Show the next part of the text of the record to come."""
        self._streamed += text
        self._print(text)

    def show(self, record: Record) -> None:
        data = parse_json(encode(record.get("data")))
        try:
            view = _VIEWS[record["command"]]
            if self._with_ids and view is answers.text and (label := answers.label(data)):
                self._show_answer(label, answers.text(data))
            else:
                self._show(view, data)
        except (KeyError, TypeError, ValueError, AttributeError):
            # jq reshaped this record, or it is not ours.
            self._show(answers.plain_view(data), data)

    def _show_answer(self, label: str, text: str) -> None:
        self._is_batch |= self._first is not None
        self.flush()
        self._first = label, text  # It waits until it is known whether it is alone.
        if self._is_batch:
            self.flush()

    def _show(self, view: View, data: Record) -> None:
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

    def note_error(self) -> None:
        self._is_batch = True
        self._end_answer()

    def _end_answer(self) -> None:
        """Close streamed text whose record will not come, and show an answer that waits."""
        if self._streamed:
            self._streamed = ""
            self._print("\n")
        if self._first:
            (label, text), self._first = self._first, None
            text = text.removesuffix("\n")
            text = label + "\t" + text.replace("\n", "\n\t") if self._is_batch else text
            self._print(text + "\n")

    def flush(self) -> None:
        self._end_answer()
        rows, self._rows = self._rows, []
        if rows:
            terminal = self._stream.isatty()
            width = os.get_terminal_size(self._stream.descriptor).columns if terminal else None
            plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
            self._stream.write(
                table.render(self._columns, rows, width, terminal and not plain).encode()
            )

    def _print(self, text: str) -> None:
        self._stream.write(printable(text, self._printed).encode(errors="replace"))
        self._printed = text or self._printed
