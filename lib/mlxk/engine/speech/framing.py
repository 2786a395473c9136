"""Follows the chunks, pages and boxes of audio files, to tell where their content ends."""

import os
import re
import sys
from typing import IO

_PEEK = 16
_ASF = bytes.fromhex("3026b2758e66cf11")
"""This starts a WMA or WMV file."""
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf11")
# An MP3's first frame, where it holds the numbers of frames and of bytes.
_XING = re.compile(
    rb"\xff[\xe0-\xff].{11,36}?(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.S
)
_SEGMENT = re.compile(rb"\x1a\x45\xdf\xa3.{,80}?\x18\x53\x80\x67\x01(.{7})", re.S)
LEEWAY = 512
"""Bytes by which writers miscount, by including a header or a tag."""


def tag_size(head: bytes) -> int:
    """The length of the ID3 tag at the start, which may hold a large picture."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    return 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[9:5:-1]))


def has_unknown_length(head: bytes) -> bool:
    """Whether this is WAV whose writer could not go back to fill in the length."""
    if not head.startswith(b"RIFF") or head[8:12] != b"WAVE":
        return False
    place = 12
    while header := head[place : place + 8]:
        size = _little(header[4:])
        if header.startswith(b"data"):
            return size == 0 or 0x7FFF0000 <= size <= 0x80000000 or size >= 0xFFFF0000
        place += 8 + size + size % 2
    return False


def is_unfinished(head: bytes) -> bool:
    """Whether this was written to a pipe, so that any length in its header is a guess."""
    if head.startswith(_ASF) and (properties := head.find(_ASF_PROPERTIES)) > 0:
        return bool(int.from_bytes(head[properties + 88 : properties + 89]) & 1)
    return has_unknown_length(head) or (head[8:12] == b"AVI " and _little(head[4:8]) >= 0xFFFF0000)


def end_tag_size(tail: bytes) -> int:
    """The length of the ID3 and APE tags with which a file ends."""
    if tail[-128:].startswith(b"TAG"):
        return 128 + end_tag_size(tail[:-128])
    if tail[-32:].startswith(b"APETAGEX"):
        return 32 + _little(tail[-20:-16])
    return 10 + tag_size(b"ID3" + tail[-7:]) if tail[-10:].startswith(b"3DI") else 0


def overrun_end(head: bytes) -> int:
    """The stated end of a Matroska or AU file, past which FFmpeg reads on as if it were one."""
    if head.startswith(b".snd") and head[8:12] not in (b"\xff" * 4, bytes(4)):
        return int.from_bytes(head[4:8]) + int.from_bytes(head[8:12])
    segment = _SEGMENT.match(head)
    return segment.end() + int.from_bytes(segment[1]) if segment else 0


def stated_size(head: bytes) -> int:
    """The size of a file that is read from front to back, as its header states it, or 0."""
    if head.startswith(b"RIFF") and not is_unfinished(head):
        return _little(head[4:8])
    if head.startswith(b"RF64"):
        return _little(head[20:28])
    if head.startswith(b"riff") and not head[23:24].strip(b"\0"):
        return _little(head[16:24])
    start = tag_size(head)
    xing = _XING.match(head, start)
    return start + int.from_bytes(xing[1]) if xing else 0


def surplus_bytes(file: IO[bytes]) -> int:
    """Count the bytes of a second file that was joined to this one, or, below 0, those cut off.

    This is for the formats that are read by seeking, where FFmpeg notices neither.
    """
    size = file.seek(0, os.SEEK_END)
    head = _read_at(file, 0, 4096)
    if is_unfinished(head):
        return 0
    if head.startswith(b"caff"):
        end = _caf_end(file, size)
    elif head.startswith(_ASF) and (properties := head.find(_ASF_PROPERTIES)) > 0:
        end = _little(head[properties + 40 : properties + 48]) or size
    elif head[8:12] == b"AVI ":
        end = max(size, 8 + _little(head[4:8]))  # A large file goes on in further chunks.
    else:
        return size - _boxes_end(file, size)
    is_joined = end < size and _read_at(file, end, 4) == head[:4]
    return size - end if is_joined or end > size + LEEWAY else 0


def _read_at(file: IO[bytes], place: int, length: int = _PEEK) -> bytes:
    file.seek(place)
    return file.read(length)


def _little(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _caf_end(file: IO[bytes], size: int) -> int:
    place = 8
    while place < size and re.match(rb"(?!caff)[ -~]{4}", header := _read_at(file, place)):
        if (length := int.from_bytes(header[4:12], signed=True)) < 0:  # It was written to a pipe.
            return size
        place += 12 + length
    return place


def _boxes_end(file: IO[bytes], size: int) -> int:
    """Find where a second file begins after an MP4 or AIFF file, or else return the size."""
    place = 0
    while place < size:
        header = _read_at(file, place)
        is_aiff = header.startswith(b"FORM")
        if place and re.match(rb"RIFF....WAVE|OggS|fLaC", header, re.S):
            return place
        if (is_aiff or header[4:8] == b"ftyp") == bool(place):
            return place or size
        length = 8 + int.from_bytes(header[4:8]) if is_aiff else int.from_bytes(header[:4])
        if (length := int.from_bytes(header[8:]) if length == 1 else length) < 8:
            break
        place += length + (length % 2 if is_aiff else 0)
    return size


def _last_page(tail: bytes) -> bytes:
    return tail[tail.rfind(b"OggS\0") :]


def last_granule(tail: bytes) -> int:
    """The count of samples at which an Ogg's last page says that it ends."""
    return int.from_bytes(_last_page(tail)[6:14], "little", signed=True)


def lacks_last_page(tail: bytes) -> bool:
    page = _last_page(tail)
    if len(page) < 27 or not page[5] & 4:
        return True
    body = 27 + page[26]
    return len(page) < body + sum(page[27:body])


class WavChunks:
    """Follows a WAV's chunks and tags as its bytes pass, to find where they stop making sense."""

    def __init__(self, head: bytes) -> None:
        self._long_size = _little(head[28:36]) if head[:4] == b"RF64" else 0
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
                size = self._long_size or _little(header[4:8]) or sys.maxsize
                self._known = self._next = self._next + 8 + size
            elif header.startswith(b"APETAGEX"):
                self._next += 32 + _little(header[12:16])
            elif re.match(rb"ID3[\2-\4]", header):
                self._next += tag_size(header)
            elif re.match(rb"(?!RIFF|RF64)[ -~]{4}", header):
                self._next += 8 + _little(header[4:8])
            else:
                return

    def excess(self) -> int:
        """A chunk that runs past the end counts, since samples may look like a chunk's header."""
        known = self._next if self._next <= self._count + LEEWAY else self._known
        return self._count - known if self._last_nonzero > known + LEEWAY else 0
