"""Reads an untrusted tar stream once, in the order that its manifest gives."""

import hashlib
import tarfile
from collections import deque
from collections.abc import Iterator
from io import BufferedReader
from typing import IO, cast

from mlxk.core.errors import Failure
from mlxk.core.pack import manifest
from mlxk.core.pack.manifest import PackedFile, PackedModel

_CHUNK = 1 << 20
_OPENING = b"././@PaxHeader"
_COMPRESSORS = {
    b"\x1f\x8b": "gzip -d",
    b"\x28\xb5\x2f\xfd": "zstd -d",
    b"\xfd7zXZ": "xz -d",
    b"BZh": "bzip2 -d",
    b"PK\x03\x04": "funzip",
}


class BrokenPack(Failure):
    """Nothing more can be read from this stream."""

    def __init__(self, cause: str, remedy: str = "copy or make the pack again") -> None:
        super().__init__("invalid_input", f"{cause}; {remedy}")


class _PipeFile:
    """Lets `tarfile` read headers from a pipe. It refuses large reads and never returns short."""

    def __init__(self, source: BufferedReader) -> None:
        self._source, self._position = source, 0
        self.last = b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK:
            raise BrokenPack("the pack has an oversized header")
        parts, end = [], self._position + size
        while self._position < end:  # `read` would sleep through a signal that came between parts
            if not (part := self._source.read1(end - self._position)):
                raise BrokenPack(f"the pack is cut short after {self._position} bytes")
            parts.append(part)
            self._position += len(part)
        self.last = b"".join(parts)
        return self.last

    def seek(self, position: int) -> None:
        while self._position < position:
            self.read(min(position - self._position, _CHUNK))


class PackReader:
    """Reads one pack. Iterate over the `files` of each model, and read `chunks` where wanted."""

    def __init__(self, source: BufferedReader) -> None:
        start = source.peek(8)
        self._stream = _PipeFile(source)
        try:
            self._tar = tarfile.TarFile(fileobj=cast(IO[bytes], self._stream), encoding="utf-8")
            self._member = self._tar.next()
        except (tarfile.TarError, ValueError, RecursionError, BrokenPack) as error:
            raise _not_a_pack(start, error) from error
        self.models = manifest.decode(self._manifest())
        self._listed = deque((model, file) for model in self.models for file in model.files)
        self._begun = False

    def _manifest(self) -> bytes:
        member = self._member
        if not member or member.name != manifest.MANIFEST or not _is_plain(member):
            cause = f"this tar archive is no pack: it does not start with {manifest.MANIFEST}"
            raise BrokenPack(cause, "make one with mlxk-pack")
        if member.size > manifest.LARGEST_MANIFEST:
            raise BrokenPack("the pack's manifest is too large")
        text = b"".join(self.chunks())
        seal = member.pax_headers.get("comment", "")
        if seal.startswith("sha256:") and seal != f"sha256:{hashlib.sha256(text).hexdigest()}":
            raise BrokenPack("the pack's manifest is damaged")
        return text

    def files(self, model: PackedModel) -> Iterator[PackedFile]:
        """Yield the model's remaining files, checking each following header on the way."""
        if not self._begun:
            self._begun = True
            self._advance()
        while self._listed and self._listed[0][0] is model:
            yield self._listed[0][1]
            self._listed.popleft()
            self._advance()

    def _advance(self) -> None:
        member = self._next()
        if not self._listed:
            if member:
                raise BrokenPack(f"the pack has {member.name!r}, which its manifest does not list")
            if any(self._stream.read(tarfile.BLOCKSIZE)):
                raise BrokenPack("the pack's end mark is damaged")
            return
        model, file = self._listed[0]
        wanted = model.entry(file)
        if member is None:
            raise BrokenPack(f"the pack ends without {wanted}")
        if member.name != wanted:
            raise BrokenPack(f"the pack has {member.name!r} where its manifest lists {wanted}")
        if not _is_plain(member):
            raise BrokenPack(f"{wanted} in the pack is a link or special file")
        if member.size != file.size:
            raise BrokenPack(f"{wanted} in the pack has {member.size} bytes, not {file.size}")

    def chunks(self) -> Iterator[bytes]:
        """Yield the content of the current entry."""
        size = self._member.size if self._member else 0
        for start in range(0, size, _CHUNK):
            yield self._stream.read(min(size - start, _CHUNK))

    def _next(self) -> tarfile.TarInfo | None:
        try:
            self._member = self._tar.next()
        except (tarfile.TarError, ValueError, RecursionError) as error:
            raise BrokenPack("the pack has a damaged header") from error
        if self._member is None and any(self._stream.last):  # tarfile takes damage for the end
            raise BrokenPack("the pack has a damaged header")
        return self._member


def has_more(source: BufferedReader) -> bool:
    """Skip the zeros with which tar pads an archive, and tell whether anything follows."""
    while ahead := source.peek(1):
        rest = ahead.lstrip(b"\0")
        source.read(len(ahead) - len(rest))
        if rest:
            return True
    return False


def _is_plain(member: tarfile.TarInfo) -> bool:
    return member.type in (tarfile.REGTYPE, tarfile.AREGTYPE) and not member.issparse()


def _not_a_pack(start: bytes, error: Exception) -> BrokenPack:
    for magic, command in _COMPRESSORS.items():
        if start.startswith(magic):
            return BrokenPack("the input is compressed", f"pipe it through {command} first")
    if start.startswith(b"{"):
        return BrokenPack("the input is records, not a pack", "put mlxk-pack in between")
    if isinstance(error, BrokenPack) and _OPENING.startswith(start[: len(_OPENING)]):
        return error
    return BrokenPack("the input is no pack, or its start is damaged", "make one with mlxk-pack")
