"""Writes outcomes to stdout, stderr and the resume file, and keeps the exit status."""

import os
import stat
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from mlxk.core.errors import Failure
from mlxk.output import envelope
from mlxk.output.envelope import Record, Relayed, Result
from mlxk.output.streams import OutputStream, complain

if TYPE_CHECKING:  # These are imported late, since imports are most of the time of mlxk-ls.
    from mlxk.cli.resume import ResumeFile
    from mlxk.output.human import HumanView

Form = Literal["records", "human", "raw"]

_REPLACEMENT = "\ufffd".encode()


class Streamed(NamedTuple):
    """The next part of the text of the result to come. Only the human view shows it."""

    text: str


Outcome = Result | Mapping[str, object] | Failure | Relayed | Streamed
"""What a tool yields."""


class Sink:
    def __init__(
        self, program: str, command: str, stream: OutputStream, form: Form, debug: bool = False
    ):
        self.program = program
        self.status = 0
        self._command, self._stream, self._form, self._debug = command, stream, form, debug
        self._on_terminal = stream.isatty()
        self._resume_file: ResumeFile | None = None
        self._view: HumanView | None = None
        self._undecoded = self._partial_output = ""
        if form == "human":
            from mlxk.output import human

            self._view = human.HumanView(stream, with_ids=command == "fmt")

    def open_resume_file(self, path: str) -> "ResumeFile":
        from mlxk.cli.resume import ResumeFile

        self._resume_file = ResumeFile(path, self._command)
        output = os.fstat(self._stream.descriptor)
        if os.path.samestat(os.stat(path), output):
            self._form, self._view = "raw", None  # `--resume f >> f` must not write twice.
        elif stat.S_ISFIFO(output.st_mode):
            self._partial_output = "pipe"
        elif stat.S_ISREG(output.st_mode) and not output.st_size:  # A log has the earlier ones.
            self._partial_output = "output file"
        return self._resume_file

    def put(self, outcome: Outcome) -> None:
        if isinstance(outcome, Streamed):
            if self._view:
                self._view.stream(outcome.text)
        elif isinstance(outcome, Relayed):
            # The tool upstream has told stderr, but a person reading this view must see it too.
            self._write(outcome.record, tell=self._form != "records")
        elif isinstance(outcome, Failure):
            if self._debug:
                import traceback

                traceback.print_exception(outcome)
            self._write(envelope.error(self._command, outcome.fields()), tell=True)
            if outcome.type == "usage":
                self.status = 2
        else:
            self._write(envelope.success(self._command, outcome), tell=False)

    def _write(self, record: Record, tell: bool) -> None:
        if envelope.is_bad_news(record):
            self.status = max(self.status, 1)
        line = envelope.encode(record) if self._resume_file or self._form == "records" else b""
        if _REPLACEMENT in line and (name := envelope.undecoded_name(record.get("data"))):
            cause = "a file name that is not UTF-8 cannot be stored exactly in a record"
            self._undecoded = self._undecoded or f"{cause}; rename {name} and any like it"
        if self._resume_file:
            self._resume_file.append(line)
        if self._on_terminal:
            from mlxk.output.progress import Bar

            Bar.make_room()
        if self._form == "records":
            self._stream.write(line)
        if record["status"] == "error":
            if self._view:
                self._view.note_error()
            if tell:
                complain(self.program, _error_line(record.get("error")))
        elif self._view:
            self._view.show(record)

    def close(self) -> None:
        if self._view:
            self._view.flush()
        if self._undecoded:
            complain(self.program, self._undecoded)
        skipped = self._resume_file.skipped if self._resume_file else 0
        if skipped and self._partial_output:
            # The next tool would make a table or a summary of a part, and take it for the whole.
            remedy = "for all results, read the --resume file"
            cause = f"jobs done earlier, and not in this {self._partial_output}: {skipped}"
            complain(self.program, f"{cause}; {remedy}")


def _error_line(error: object) -> str:
    if not isinstance(error, dict):
        return f"an error from upstream: {error}"
    message = str(error.get("message"))
    if "id" in error and not message.startswith(f"{error['id']}: "):
        return f"job {error['id']}: {message}"
    if "line" in error and f"line {error['line']}" not in message:
        return f"line {error['line']}: {message}"
    return message
