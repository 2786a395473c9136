"""Writes models as a tar stream that depends on nothing but their names and content."""

import hashlib
import os
import tarfile
from collections.abc import Iterator

from mlxk.core.errors import Failure
from mlxk.core.fs.folders import stamp
from mlxk.core.models.folder import ModelFolder
from mlxk.core.pack import manifest
from mlxk.core.pack.manifest import PackedFile, PackedModel
from mlxk.core.progress import UNWATCHED, Progress

PackSources = dict[PackedModel, ModelFolder]

_CHUNK = 1 << 20
_END = bytes(2 * tarfile.BLOCKSIZE)


def stream(sources: PackSources, progress: Progress = UNWATCHED) -> Iterator[bytes]:
    yield _opening(sources)
    for model, folder in sources.items():
        for file in model.files:
            yield _header(model.entry(file), file.size)
            for chunk in _content(folder, file):
                yield chunk
                progress.advance(len(chunk))
            yield _padding(file.size)
    yield _END


def stream_size(sources: PackSources) -> int:
    members = (
        len(_header(model.entry(file), file.size)) + file.size + len(_padding(file.size))
        for model in sources
        for file in model.files
    )
    return len(_opening(sources)) + sum(members) + len(_END)


def _opening(sources: PackSources) -> bytes:
    encoded = manifest.encode(list(sources))
    if len(encoded) > manifest.LARGEST_MANIFEST:
        raise Failure("invalid_input", "too many files for one pack; pack fewer models at a time")
    seal = {"comment": f"sha256:{hashlib.sha256(encoded).hexdigest()}"}
    return _header(manifest.MANIFEST, len(encoded), seal) + encoded + _padding(len(encoded))


def _header(name: str, size: int, extended: dict[str, str] | None = None) -> bytes:
    member = tarfile.TarInfo(name)  # mode 644, owner 0, time 0
    member.size, member.pax_headers = size, extended or {}
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _content(folder: ModelFolder, file: PackedFile) -> Iterator[bytes]:
    """Yield a file's bytes, and raise if it has changed since it was listed and hashed."""
    rest, listed = file.size, folder.files[file.path]
    with open(folder.path / file.path, "rb") as source:
        while rest and (chunk := source.read(min(rest, _CHUNK))):
            rest -= len(chunk)
            yield chunk
        now = os.fstat(source.fileno())
    if rest or not listed or stamp(now) != stamp(listed):
        message = f"{file.path} of {folder.name} changed while it was packed; pack it again"
        raise Failure("io_error", message, name=folder.name, file=file.path)
