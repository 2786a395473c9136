"""A locked file of records that survives a kill at any moment."""

import codecs
import fcntl
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.output.envelope import Record, is_envelope, parse_json
from mlxk.output.streams import OutputStream

_RECORD_START = b'{"status":"'


class Span(NamedTuple):
    """Where one line is in the file."""

    offset: int
    length: int


class RecordFile:
    def __init__(self, path: str, command: str) -> None:
        self.path, self._command = path, command
        self.damaged: list[Span] = []
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise Failure("usage", f"--resume needs a regular file, and {path} is none", file=path)
        if os.path.samestat(status, os.fstat(0)):
            message = f"{path} is also the input; --resume takes another file, for the results"
            raise Failure("invalid_input", message, file=path)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(status, os.stat(path))  # Another run may have replaced it.
        except BlockingIOError:
            is_ours = False
        if not is_ours:
            message = f"another run is writing {path}; wait for it, or resume into another file"
            raise Failure("io_error", message, file=path)

    def scan(self) -> Iterator[tuple[Span, Record]]:
        """Yield every record, and cut off a last line that a kill left unfinished."""
        end, line = 0, b"\n"
        with open(self._descriptor, "rb", closefd=False) as file:
            for number, line in enumerate(file, 1):
                text = line.removeprefix(codecs.BOM_UTF8).strip()
                if record := _record(text):
                    yield Span(end + line.index(b"{"), len(text)), record
                elif text and not _is_torn(line):
                    raise _no_record(self.path, number, self._command)
                elif not line.endswith(b"\n"):
                    if text:
                        notices.warning(
                            f"the last line of {self.path} is not a whole record, as after a kill; "
                            "it is dropped, and its job runs again if it is in this input"
                        )
                    os.ftruncate(self._descriptor, end)
                    return
                elif text:
                    self.damaged.append(Span(end, len(line) - 1))
                    notices.warning(
                        f"line {number} of {self.path} is not one whole record, so it counts as "
                        f"no result; at the end of the run it moves to {self.path}.old"
                    )
                end += len(line)
        if not line.endswith(b"\n"):
            self.append(b"\n")

    def set_aside(self) -> Iterator[Record]:
        """Yield the records of FILE.old, which the user may have deleted or cut."""
        with suppress(FileNotFoundError), open(f"{self.path}.old", "rb") as file:
            yield from filter(None, map(_record, file))

    def read(self, span: Span) -> bytes:
        return os.pread(self._descriptor, span.length, span.offset) + b"\n"

    def append(self, line: bytes) -> Span:
        OutputStream(self._descriptor).write(line)
        return Span(os.lseek(self._descriptor, 0, os.SEEK_CUR) - len(line), len(line) - 1)

    def rewrite(self, kept: Iterable[Span], set_aside: list[Span]) -> None:
        """Append some lines to FILE.old, and then replace the file by others in one step."""
        target = os.path.realpath(self.path)
        if set_aside := self.damaged + set_aside:
            self._copy(set_aside, f"{self.path}.old", os.O_APPEND)
        # The lock makes the name ours, and a draft that a kill left is simply overwritten.
        draft = os.path.join(os.path.dirname(target), f".{os.path.basename(target)}.draft")
        try:
            self._copy(kept, draft, os.O_TRUNC | os.O_NOFOLLOW)
            os.chmod(draft, stat.S_IMODE(os.fstat(self._descriptor).st_mode))
            os.replace(draft, target)
        finally:
            if os.path.lexists(draft):
                os.unlink(draft)

    def _copy(self, spans: Iterable[Span], path: str, flags: int) -> None:
        mode = stat.S_IMODE(os.fstat(self._descriptor).st_mode)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | flags, mode)
        with open(descriptor, "wb") as file:
            size = os.fstat(descriptor).st_size
            if size and os.pread(descriptor, 1, size - 1) != b"\n":
                file.write(b"\n")
            file.writelines(map(self.read, spans))
            file.flush()
            os.fsync(descriptor)


def _no_record(path: str, line: int, command: str) -> Failure:
    message = (
        f"line {line} of {path} is no record of mlxk-{command}; each line must be one whole "
        "record, as jq -c writes it, and --resume takes the file for the results, not the input"
    )
    return Failure("invalid_input", message, file=path, line=line)


def _record(text: bytes) -> Record | None:
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if is_envelope(value) else None


def _is_torn(line: bytes) -> bool:
    """Whole JSON was not cut off, however it begins, so it is somebody's data."""
    try:
        parse_json(line)
    except ValueError:
        return line.startswith(_RECORD_START[: len(line)])
    return False
