"""Copies files so that they can be edited: copy-on-write where possible, never hard links."""

import fcntl
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from mlxk.core.fs.disk import require_space
from mlxk.core.progress import UNWATCHED, Progress

_FICLONE = 0x40049409  # linux/fs.h; fcntl has it from Python 3.12
_CHUNK = 4 << 20


def copy_files(
    source: Path, names: Iterable[str], target: Path, label: str, progress: Progress = UNWATCHED
) -> None:
    """Copy `names` from `source`, after checking for the space that the model `label` needs."""
    unshared = []
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if not _share_blocks(source / name, target / name):
            unshared.append(name)
    size = sum(os.path.getsize(source / name) for name in unshared)
    require_space(target, size, label)
    progress.expect(size)
    for name in unshared:
        with open(source / name, "rb") as original, open(target / name, "wb") as copy:
            while chunk := original.read(_CHUNK):
                progress.advance(copy.write(chunk))


def _share_blocks(source: Path, target: Path) -> bool:
    """Try to make `target` a copy-on-write clone, as APFS, Btrfs, XFS and ZFS can."""
    if sys.platform == "darwin":
        import ctypes

        if ctypes.CDLL(None).clonefile(os.fsencode(source.resolve()), os.fsencode(target), 0):
            return False
        target.chmod(target.stat().st_mode | 0o200)  # the cache's shared blobs are read-only
        return True
    else:
        with open(source, "rb") as original, open(target, "wb") as copy:
            try:
                fcntl.ioctl(copy, _FICLONE, original.fileno())
            except OSError:
                return False
        return True
