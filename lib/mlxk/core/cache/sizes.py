"""Bytes on disk, with each file counted once however many links lead to it."""

import os
import stat
from collections.abc import Iterable

from mlxk.core.cache.repository import Repository
from mlxk.core.folders import content_status, walk

Sizes = dict[tuple[int, int], int]
"""Device and inode to length."""


def by_identity(statuses: Iterable[os.stat_result | None]) -> Sizes:
    return {(s.st_dev, s.st_ino): s.st_size for s in statuses if s and stat.S_ISREG(s.st_mode)}


def repository_sizes(repository: Repository) -> Sizes:
    """All revisions, with partial downloads and what the model uses of the shared store."""
    return by_identity(
        content_status(entry)
        for part in ("blobs", "snapshots")
        for _, entry in walk(f"{repository.path}/{part}")
    )
