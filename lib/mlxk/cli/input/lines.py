"""Bytes to numbered lines and text, within the size limit."""

import codecs
import os
from collections.abc import Iterator
from io import BufferedReader
from typing import Any

from mlxk.core.errors import Failure

MAX_BYTES = 64 * 2**20

Line = tuple[int, bytes]


def open_stdin(hint: str) -> BufferedReader:
    """Piped input. A terminal would look like a hang, so it is a usage error with `hint`."""
    if os.isatty(0):
        raise Failure("usage", f"nothing to read; {hint}")
    return open(0, "rb", closefd=False)


def numbered_lines(stream: BufferedReader, head: bytes = b"") -> Iterator[Line]:
    """Lines as they arrive, split on LF alone. `head` is what was already read from `stream`.

    A line over the limit is cut just beyond it, for its reader to refuse.
    """
    *ready, partial = head.split(b"\n")
    for number, line in enumerate(ready, 1):
        yield number, _bare(line)
    number = len(ready)
    while line := partial + stream.readline(MAX_BYTES + 8):
        number, partial = number + 1, b""
        yield number, _bare(line)
        while len(line) > MAX_BYTES and not line.endswith(b"\n"):
            line = stream.readline(MAX_BYTES + 8)


def _bare(line: bytes) -> bytes:
    # Concatenated files bring a byte order mark each, so any line may start with one.
    return line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")


def too_large(what: str, **details: Any) -> Failure:
    return Failure("invalid_input", f"{what} is larger than 64 MiB; split it", **details)


def decode(data: bytes, what: str, **details: Any) -> str:
    """UTF-8 text, or a failure that names `what` was not."""
    if len(data) > MAX_BYTES:
        raise too_large(what, **details)
    try:
        text = data.decode("utf-8-sig")
        if "\0" not in text:
            return text.replace("\r\n", "\n")
        cause = "it holds NUL bytes, as UTF-16 and binary files do"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start + 1} is 0x{error.object[error.start]:02x}"
    message = f"{what} is not UTF-8 text ({cause}); convert it, for example with iconv -t UTF-8"
    raise Failure("invalid_input", message, **details)
