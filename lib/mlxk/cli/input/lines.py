"""Turns bytes into numbered lines and into text, within the size limit."""

import codecs
import os
import re
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain

from mlxk.core.errors import Failure

MAX_BYTES = 64 * 2**20

Line = tuple[int, bytes]

_BY_PATH = "pipe in its path with --input files, or cut it into passages with mlxk-split"
_NOT_TEXT = {
    rb"%PDF-\d": f"a PDF file; {_BY_PATH}",
    rb"PK\x03\x04": f"a DOCX, XLSX or ZIP file; save a sheet as CSV, and for DOCX {_BY_PATH}",
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|\0...ftyp(?:hei|mif|avif)": (
        "an image; show it to a vision model with mlxk-gen --image FILE"
    ),
    rb"RIFF....WAVE|ID3[\2-\4]|OggS\0|fLaC[\0\x80]|\0...ftyp|\x1aE\xdf\xa3|\xff[\xf2\xf3\xfb]": (
        "a recording; turn it into text with mlxk-transcribe"
    ),
    rb"\x1f\x8b": "compressed; unpack it with gzip -dc",
    rb"\xff\xfe|\xfe\xff": "UTF-16, not UTF-8; convert it with iconv -f UTF-16 -t UTF-8",
}


def open_stdin(hint: str) -> BufferedReader:
    """Open piped input. A terminal would look like a hang, so it is a usage error with `hint`."""
    if os.isatty(0):
        raise Failure("usage", f"nothing to read; {hint}")
    try:
        os.read(0, 0)
    except OSError as error:  # It is closed, as under nohup, or is a folder.
        raise Failure("io_error", f"stdin cannot be read ({error.strerror}); {hint}") from error
    return open(0, "rb", closefd=False)


def require_text(start: bytes) -> None:
    """Refuse a well-known kind of file as a whole, before some of its lines pass for text."""
    if start.startswith(b"{"):
        return  # Records are the usual input, and compiling the patterns takes a millisecond.
    for pattern, what in _NOT_TEXT.items():
        if re.match(pattern, start, re.DOTALL):
            raise Failure("invalid_input", f"the input is {what}")


def numbered_lines(stream: BufferedReader, head: bytes = b"") -> Iterator[Line]:
    """Yield lines as they arrive. `head` is what was already read from `stream`.

    A line ends in LF, CRLF or CR. One that is over the limit is cut just beyond it, for its reader
    to refuse.
    """
    return enumerate(chain.from_iterable(map(_bare, _up_to_line_feeds(stream, head))), 1)


def _up_to_line_feeds(stream: BufferedReader, head: bytes) -> Iterator[bytes]:
    require_text(head or stream.peek())
    *ready, partial = head.split(b"\n")
    yield from ready
    while line := partial + stream.readline(MAX_BYTES + 8):
        partial = b""
        yield line
        while len(line) > MAX_BYTES and not line.endswith(b"\n"):
            line = stream.readline(MAX_BYTES + 8)


def _bare(line: bytes) -> list[bytes]:
    # Concatenated files bring a byte order mark each, so any line may start with one.
    line = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    return line.split(b"\r") if b"\r" in line and len(line) <= MAX_BYTES else [line]


def too_large(what: str, **details: object) -> Failure:
    return Failure("invalid_input", f"{what} is larger than 64 MiB; split it", **details)


def decode(data: bytes, what: str, **details: object) -> str:
    """Decode UTF-8 text. A failure calls the data `what`."""
    if len(data) > MAX_BYTES:
        raise too_large(what, **details)
    try:
        text = data.decode("utf-8-sig")
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
        first = text.partition("\0")[0]  # In UTF-16, this is one letter.
        if len(first) > 1 and os.path.exists(first):
            message = f"{what} is file names that NUL separates; read them with --input files"
            raise Failure("invalid_input", message, **details)
        cause = "it holds NUL bytes, as UTF-16 and binary files do"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start + 1} is 0x{error.object[error.start]:02x}"
    message = f"{what} is not UTF-8 text ({cause}); if it is text, convert it with iconv -t UTF-8"
    raise Failure("invalid_input", message, **details)
