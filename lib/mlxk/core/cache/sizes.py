"""Bytes on disk, with each file counted once however many links lead to it."""

import os
import stat
from collections.abc import Iterable

from mlxk.core.cache.repository import Repository
from mlxk.core.fs.folders import content_status, entries, walk

Sizes = dict[tuple[int, int], int]
"""Device and inode to length."""


def by_identity(statuses: Iterable[os.stat_result | None]) -> Sizes:
    return {(s.st_dev, s.st_ino): s.st_size for s in statuses if s and stat.S_ISREG(s.st_mode)}


def repository_sizes(repository: Repository, known: tuple[str, Sizes] | None = None) -> Sizes:
    """All revisions, with partial downloads and what the model uses of the shared store.

    `known` is a commit and the sizes of its files, which saves looking at them again.
    """
    commit, sizes = known or (None, {})
    seen = {inode for _, inode in sizes}
    snapshots = entries(f"{repository.path}/snapshots")
    folders = [f"{repository.path}/blobs", *(s.path for s in snapshots if s.name != commit)]
    unseen = [e for folder in folders for e in entries(folder, but=seen)]
    rest = [e for e in unseen if not e.is_dir(follow_symlinks=False)]
    rest += [e for top in unseen if top.is_dir(follow_symlinks=False) for _, e in walk(top.path)]
    return sizes | by_identity(map(content_status, rest))
