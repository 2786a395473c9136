"""The process's real stdout and stderr, kept away from libraries that print."""

import contextlib
import os
import sys

from mlxk.output.wording import one_line


class ReaderGone(BaseException):
    """Nobody reads stdout any more. Not an `Exception`, so no item's handler swallows it."""


class OutputStream:
    """An unbuffered, binary stdout."""

    def __init__(self, descriptor: int = 1) -> None:
        self.descriptor = descriptor

    def write(self, data: bytes | memoryview) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._write_some(rest) :]
        except BrokenPipeError:
            raise ReaderGone from None
        return len(data)

    def _write_some(self, data: memoryview) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:  # a parent, often Node, left the pipe non-blocking
            import select

            select.select([], [self.descriptor], [])
            return 0

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)


def claim_stdout(*, quiet: bool) -> OutputStream:
    """Keep stdout for records. What libraries print is dropped, or goes to stderr."""
    stream = OutputStream(os.dup(1))
    os.dup2(2, 1)
    if quiet:
        sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    return stream


def complain(program: str, message: str) -> None:
    """One line on stderr, over any progress bar."""
    start = "\r\x1b[K" if os.isatty(2) and os.environ.get("TERM") != "dumb" else ""
    with contextlib.suppress(OSError):
        os.write(2, f"{start}{program}: {one_line(message)}\n".encode(errors="replace"))
