"""Follows the chunks, pages and boxes of audio files, to tell where their content ends."""

import os
import re
import sys
from typing import IO

_PEEK = 16
LEEWAY = 512
"""Bytes by which writers miscount, by including a header or a tag."""


def tag_size(head: bytes) -> int:
    """The length of the ID3 tag at the start, which may hold a large picture."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    return 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[9:5:-1]))


def joined_bytes(file: IO[bytes]) -> int:
    """Count the bytes from where a second MP4 or AIFF file begins inside this one."""
    size, place = file.seek(0, os.SEEK_END), 0
    while place < size and file.seek(place) == place:
        header = file.read(_PEEK)
        is_aiff = header.startswith(b"FORM")
        if (is_aiff or header[4:8] == b"ftyp") == bool(place):
            return size - place if place else 0
        length = 8 + int.from_bytes(header[4:8]) if is_aiff else int.from_bytes(header[:4])
        if (length := int.from_bytes(header[8:]) if length == 1 else length) < 8:
            break
        place += length + (length % 2 if is_aiff else 0)
    return 0


def lacks_last_page(tail: bytes) -> bool:
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or not page[5] & 4:
        return True
    body = 27 + page[26]
    return len(page) < body + sum(page[27:body])


class WavChunks:
    """Follows a WAV's chunks and tags as its bytes pass, to find where they stop making sense."""

    def __init__(self, head: bytes) -> None:
        self._long_size = int.from_bytes(head[28:36], "little") if head[:4] == b"RF64" else 0
        self._known = self._next = 12
        self._count = self._last_nonzero = 0
        self._recent = b""

    def feed(self, data: bytes) -> None:
        if filled := len(data.rstrip(b"\0")):
            self._last_nonzero = self._count + filled
        self._count, self._recent = self._count + len(data), self._recent[-_PEEK:] + data
        while _PEEK <= (left := self._count - self._next) <= len(self._recent):
            self._known, header = self._next, self._recent[-left:][:_PEEK]
            if self._next % 2 and not header[0]:  # Not every writer pads a chunk of odd length.
                self._next += 1
            elif header.startswith(b"data"):
                size = self._long_size or int.from_bytes(header[4:8], "little") or sys.maxsize
                self._known = self._next = self._next + 8 + size
            elif header.startswith(b"APETAGEX"):
                self._next += 32 + int.from_bytes(header[12:16], "little")
            elif re.match(rb"ID3[\2-\4]", header):
                self._next += tag_size(header)
            elif re.match(rb"(?!RIFF|RF64)[ -~]{4}", header):
                self._next += 8 + int.from_bytes(header[4:8], "little")
            else:
                return

    def excess(self) -> int:
        """A chunk that runs past the end counts, since samples may look like a chunk's header."""
        known = self._next if self._next <= self._count + LEEWAY else self._known
        return self._count - known if self._last_nonzero > known + LEEWAY else 0
