"""--resume FILE: the records of earlier runs, and which jobs they make needless."""

import fcntl
import os
import stat
from collections import Counter
from typing import Any

import orjson

from mlxk.core.errors import Failure
from mlxk.output.envelope import is_envelope, is_result
from mlxk.output.streams import OutputStream

_RECORD_START = b'{"status":"'
# The job field that a tool's result carries itself, and not under `input`.
_CARRIED = {"embed": "text", "transcribe": "file"}


class ResumeFile:
    """A file of plain records, locked for the run. Only digests of it are kept in memory."""

    def __init__(self, path: str, command: str) -> None:
        self._path, self._command = path, command
        self._done = Counter[bytes]()
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            raise Failure("usage", f"--resume needs a regular file, and {path} is none", file=path)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another run is writing {path}; wait for it, or resume into another file"
            raise Failure("io_error", message, file=path) from None
        self._read()

    def has(self, id: Any, fields: dict[str, Any], *, named: bool) -> bool:
        """A job with an id of its own is known by that. A position proves nothing by itself.

        Each success stands for one job, so a second job with the same id still runs.
        """
        key = _digest(id) if named and not is_result(fields) else self._content(id, fields)
        if done := self._done[key] > 0:
            self._done[key] -= 1
        return done

    def append(self, line: bytes) -> None:
        OutputStream(self._descriptor).write(line)

    def _content(self, position: Any, fields: dict[str, Any]) -> bytes:
        if is_result(fields):  # its id may be a position upstream, and its timing always differs
            return _digest([fields.get(name) for name in ("text", "file", "start")])
        # `find` lists files in any order, so a recording is known by its name alone.
        return _digest([None if self._command == "transcribe" else position, fields])

    def _read(self) -> None:
        end, line = 0, b"\n"
        with open(self._descriptor, "rb", closefd=False) as file:
            for number, line in enumerate(file, 1):
                if self._note(line.removeprefix(b"\xef\xbb\xbf").strip()):
                    end += len(line)
                elif not line.startswith(_RECORD_START[: len(line)]):
                    message = (
                        f"line {number} of {self._path} is no record of mlxk-{self._command}; "
                        "--resume takes the file for the results, not the input"
                    )
                    raise Failure("invalid_input", message, file=self._path, line=number)
                elif line.endswith(b"\n"):
                    end += len(line)  # torn long ago: its job runs again
                else:
                    os.ftruncate(self._descriptor, end)
                    return
        if not line.endswith(b"\n"):
            self.append(b"\n")

    def _note(self, line: bytes) -> bool:
        """Remember a success. False if the line is neither a record nor blank."""
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError:
            return not line
        if not is_envelope(record):
            return False
        data = record.get("data")
        if record["command"] == self._command and isinstance(data, dict) and "id" in data:
            fields = dict(data.get("input") or {})
            if carried := _CARRIED.get(self._command):
                fields[carried] = data.get(carried)
            self._done.update([_digest(data["id"]), self._content(data["id"], fields)])
        return True


def _digest(value: Any) -> bytes:
    from hashlib import blake2b

    return blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=16).digest()
