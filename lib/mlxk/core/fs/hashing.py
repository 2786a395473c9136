"""Hashes files. `matches` is the one place that compares a file with an expected digest."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from mlxk.core.fs.folders import inspecting
from mlxk.core.progress import UNWATCHED, Progress

Result = TypeVar("Result")

_CHUNK = 2**20
_SHA1_DIGITS = 40
_POOL = ThreadPoolExecutor(os.cpu_count())
"""hashlib releases the interpreter lock, so the threads of this one pool use every core."""


def sha256_file(path: Path | str, progress: Progress = UNWATCHED) -> str:
    """Hash a file, and advance `progress` by the bytes read."""
    return _digest(path, "sha256", progress, as_git_blob=False)


def matches(
    path: Path | str, digest: str, progress: Progress = UNWATCHED, *, sha256: str | None = None
) -> bool:
    """Tell whether a file has `digest`, which is either its SHA-256 or its git object id.

    The hub names large files by the first and small ones by the second. A caller that already has
    the file's `sha256` passes it, which saves reading the file again.
    """
    if len(digest) == _SHA1_DIGITS:
        return _digest(path, "sha1", progress, as_git_blob=True) == digest
    if (sha256 or sha256_file(path, progress)) == digest:
        return True
    return _digest(path, "sha256", UNWATCHED, as_git_blob=True) == digest


def on_all_cores(
    job: Callable[[str], Result], sizes: dict[str, int], progress: Progress
) -> dict[str, Result]:
    """Run `job` for each file in `sizes`, largest first so that the cores finish together."""
    progress.expect(sum(sizes.values()))
    largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    futures = {name: _POOL.submit(job, name) for name in largest_first}
    try:
        return {name: futures[name].result() for name in sizes}
    finally:
        for future in futures.values():
            future.cancel()


def _digest(path: Path | str, algorithm: str, progress: Progress, *, as_git_blob: bool) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with inspecting(path) as file:
        size = os.fstat(file.fileno()).st_size
        if as_git_blob:
            digest.update(b"blob %d\0" % size)
        buffer = memoryview(bytearray(min(_CHUNK, size + 1)))
        while count := os.readv(file.fileno(), [buffer]):
            digest.update(buffer[:count])
            progress.advance(count)
    return digest.hexdigest()
