"""Writes a pack's files to the disk, and checks each against its hashes."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.hashing import matches
from mlxk.core.pack.manifest import PackedFile, PackedModel
from mlxk.core.pack.reader import PackReader
from mlxk.core.progress import Progress


def receive(
    reader: PackReader, model: PackedModel, places: dict[PackedFile, Path], progress: Progress
) -> None:
    """Write the files that have a place, and pass over the model's others."""
    for file in reader.files(model):
        if path := places.get(file):
            sha256 = _write(reader.chunks(), path, progress)
            # Later downloads trust a blob's name, so it too must be a hash of the content.
            if sha256 != file.sha256 or not matches(path, file.blob or sha256, sha256=sha256):
                cause = f"{file.path} of {model.name} does not have the hash in the pack's manifest"
                message = f"{cause}; copy or make the pack again"
                raise Failure("invalid_input", message, file=file.path)
        else:
            for chunk in reader.chunks():
                progress.advance(len(chunk))


def _write(chunks: Iterable[bytes], path: Path, progress: Progress) -> str:
    """Write a file and return its SHA-256, which a second thread computes meanwhile."""
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file, ThreadPoolExecutor(1) as hasher:
        hashing = None
        for chunk in chunks:
            if hashing:
                hashing.result()
            hashing = hasher.submit(digest.update, chunk)
            progress.advance(file.write(chunk))
    return digest.hexdigest()
