"""Writes a pack's files to the disk, and checks each against its hashes."""

import hashlib
import os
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
    """Write the files that have a place. All are checked, since the pack may be a backup."""
    for file in reader.files(model):
        path = places.get(file)
        sha256 = _write(reader.chunks(), path, progress)
        # Later downloads trust a blob's name, so it too must be a hash of the content.
        if sha256 != file.sha256 or (
            path and not matches(path, file.blob or sha256, sha256=sha256)
        ):
            cause = f"{file.path} of {model.name} does not have the hash in the pack's manifest"
            raise Failure("invalid_input", f"{cause}; copy or make the pack again", file=file.path)


def _write(chunks: Iterable[bytes], path: Path | None, progress: Progress) -> str:
    """Write a file and return its SHA-256, which a second thread computes meanwhile."""
    digest = hashlib.sha256()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    with open(path or os.devnull, "xb" if path else "wb") as file, ThreadPoolExecutor(1) as hasher:
        hashing = None
        for chunk in chunks:
            if hashing:
                hashing.result()
            hashing = hasher.submit(digest.update, chunk)
            progress.advance(file.write(chunk))
    return digest.hexdigest()
