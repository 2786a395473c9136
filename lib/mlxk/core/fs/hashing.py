"""Digests of files. hashlib releases the interpreter lock, so threads use every core."""

import hashlib
import os
from pathlib import Path

from mlxk.core.progress import UNWATCHED, Progress

_CHUNK = 2**20


def sha256_file(path: Path | str, progress: Progress = UNWATCHED) -> str:
    """Advances `progress` by the bytes read; the caller says how many to expect."""
    return _digest(path, "sha256", progress, as_git_blob=False)


def git_blob_id(path: Path | str, algorithm: str, progress: Progress = UNWATCHED) -> str:
    """What git calls this content in a sha1 or a sha256 repository."""
    return _digest(path, algorithm, progress, as_git_blob=True)


def _digest(path: Path | str, algorithm: str, progress: Progress, *, as_git_blob: bool) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if as_git_blob:
            digest.update(b"blob %d\0" % size)
        buffer = memoryview(bytearray(min(_CHUNK, size + 1)))
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
            progress.advance(count)
    return digest.hexdigest()
