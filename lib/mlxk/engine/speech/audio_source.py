"""Presents a file or a pipe to FFmpeg's libraries, and checks the length that its header states."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO

from mlxk.core.errors import Failure
from mlxk.engine.speech.framing import (
    LEEWAY,
    WavChunks,
    end_tag_size,
    has_unknown_length,
    lacks_last_page,
    last_granule,
    overrun_end,
    stated_size,
    surplus_bytes,
    tag_size,
)

_HEAD = 4096
_CHUNK = 65_536
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1a\x1c-\x1f]*|(?:\xff\xfe|\xfe\xff)(?:.\0|\0.){16}.*", re.S)
_NAMES = re.compile(rb"(?:[^\0-\x1f]+\.\w+\0)+[^\0-\x1f]*")
"""This is what find -print0 writes."""
# Formats that can be read from front to back: WAV, FLAC, Ogg, MP3, ADTS, Matroska, FLV, AU, AMR,
# Wave64, AC-3, NUT, MPEG's program and transport streams, and fragmented MP4.
_STREAMS = re.compile(
    rb"(?:RIFF|RF64)....WAVE|fLaC|OggS|ID3|\xff[\xe0-\xff]|\x1a\x45\xdf\xa3|FLV|\.snd|#!AMR"
    rb"|riff\x2e\x91|\x0b\x77|nut/|\0\0\x01\xba|(?:G.{187}){3}|....ftyp.*moov.*mvex",
    re.S,
)
# The signatures that are too long for raw samples to start with them by chance.
_HEADERS = re.compile(
    rb"RIFF|RF64|FORM|caff|fLaC|OggS|ID3|\x1a\x45\xdf\xa3|FLV\x01|\.snd|#!AMR|wvpk|....ftyp", re.S
)
_NEXT_WAV = re.compile(rb"RIFF....WAVE", re.S)


class AudioSource:
    """The same bytes give the same audio, from a file or a pipe.

    A format that can be streamed is never sought in, so a pipe is followed as it is written. For
    any other, such as MP4 with its index at the end, a pipe is first copied to a temporary file.
    """

    def __init__(self, file: IO[bytes], *, is_raw: bool) -> None:
        self._file, self.is_raw = file, is_raw
        self._read = getattr(file, "read1", file.read)
        self._tail = b""
        self.is_file = file.seekable() and file.tell() == 0
        self._count, self._surplus, self._ended = 0, 0, False
        self.head = b""
        while more := self._read(tag_size(self.head) + _HEAD - len(self.head)):
            self.head += more
        self._unread = self.head
        is_sized_wav = self.head[8:12] == b"WAVE" and not has_unknown_length(self.head)
        self._is_endless, self._has_second_wav = has_unknown_length(self.head), False
        self._chunks = WavChunks(self.head) if is_sized_wav and _STREAMS.match(self.head) else None
        if not self.head:
            raise Failure("invalid_input", "it is empty; check the command that made it")
        if is_raw and _HEADERS.match(self.head):
            raise Failure("invalid_input", "it has a header of its own; leave out --raw-rate")
        if not is_raw and (_TEXT.fullmatch(self.head) or _NAMES.fullmatch(self.head)):
            raise Failure("invalid_input", "it is text, not audio")

    @contextlib.contextmanager
    def reader(self) -> Iterator["AudioSource | _Seekable"]:
        if self.is_raw or _STREAMS.match(self.head):
            yield self
        elif self.is_file:
            self._measure(self._file)
            with self.rewound() as file:
                yield file
        else:
            with tempfile.TemporaryFile(prefix="mlxk-audio-") as spool:
                while chunk := self.read(_CHUNK):
                    spool.write(chunk)
                self._measure(spool)
                spool.seek(0)
                yield _Seekable(spool)

    def _measure(self, file: IO[bytes]) -> None:
        self._surplus, self._ended = surplus_bytes(file), True
        self._count = file.seek(0, os.SEEK_END)
        file.seek(max(0, self._count - _HEAD))
        self._tail = file.read()

    @contextlib.contextmanager
    def rewound(self) -> Iterator["_Seekable"]:
        """Give access to the whole of a file. Afterwards `read` goes on where it was."""
        self._file.seek(0)
        try:
            yield _Seekable(self._file)
        finally:
            self._file.seek(len(self.head))

    def read(self, size: int) -> bytes:
        """Return what has arrived, without waiting for `size` bytes."""
        data, self._unread = self._unread[:size], self._unread[size:]
        data = data or self._read(size)
        if self._is_endless and _NEXT_WAV.search(self._tail[-12:] + data, 1):
            self._has_second_wav = True  # FFmpeg plays it at the rate of the first.
        self._tail = (self._tail + data)[-_CHUNK:]
        self._count, self._ended = self._count + len(data), not data
        if self._chunks:
            self._chunks.feed(data)
        return data

    def read_rest(self) -> None:
        """Read what FFmpeg has left, which the methods below need to have seen."""
        while not self._ended:
            self.read(_CHUNK)

    @property
    def untagged_size(self) -> int:
        return self._count - end_tag_size(self._tail)

    def excess_bytes(self) -> int:
        """Count the bytes that are neither stated sound nor tags."""
        if self.head.startswith(b"riff") and (stated := stated_size(self.head)):  # This is Wave64.
            return self._count - stated if self._count > stated + LEEWAY else 0
        return self._chunks.excess() if self._chunks else max(0, self._surplus)

    def is_overlong(self) -> bool:
        return self._has_second_wav or 0 < overrun_end(self.head) < self.untagged_size - LEEWAY

    def is_pcm_wav(self) -> bool:
        """Whether this is plain WAV, as recorders write it, whose header says all there is."""
        return self.head[8:16] == b"WAVEfmt " and self.head[20:22] in (b"\1\0", b"\3\0")

    def last_granule(self) -> int:
        return last_granule(self._tail) if self.head.startswith(b"OggS") else 0

    def is_cut_off(self) -> bool:
        """Whether the file ends early, in a format whose duration FFmpeg finds only by seeking."""
        if self.head.startswith(b"OggS"):
            return lacks_last_page(self._tail)
        return self._surplus < 0 or self._count < stated_size(self.head) - LEEWAY


class _Seekable:
    """A file without its name, so that only the content decides what format it is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.read, self.tell = file.read, file.tell

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):  # a damaged index can point before the start
            return -1
