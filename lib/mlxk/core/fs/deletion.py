"""Deletes folders so that a reader, or a crash, finds each one whole or gone."""

import errno
import fcntl
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.folders import entries

_TOMBSTONE = ".mlxk-removing-"
_LONGEST_NAME = 255
_POLL = 0.05
_READER_WAIT, _DELETER_WAIT = 60, 0.25


def tombstone(folder: Path) -> Path:
    """Return the hidden name that a folder has while it is being deleted."""
    return folder.with_name(os.fsdecode(os.fsencode(_TOMBSTONE + folder.name)[:_LONGEST_NAME]))


def tombstones(parent: Path) -> dict[Path, Path]:
    """Map each folder in `parent` whose deletion has begun to the path that it had."""
    return {
        Path(entry.path): parent / entry.name.removeprefix(_TOMBSTONE)
        for entry in entries(parent)
        if entry.name.startswith(_TOMBSTONE) and entry.is_dir(follow_symlinks=False)
    }


def hide(folder: Path) -> Path:
    """Rename a folder to its tombstone and return that. On a full disk it keeps its name."""
    if not os.access(folder, os.W_OK):  # it could be hidden from its owner, but not deleted
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
    try:
        return folder.rename(tombstone(folder))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return folder


@contextmanager
def folder_lock(folder: Path, name: str, *, deleting: bool = False) -> Iterator[None]:
    """Lock the folder of the model `name`: shared to copy from it, exclusive to delete from it.

    The lock is on the folder itself, so it needs no right to write and follows a rename. Engines
    never take it, since they have what they need in memory.
    """
    gone = Failure("model_not_found", f"{name} is already removed", name=name)
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        raise gone from None
    try:
        deadline = time.monotonic() + (_DELETER_WAIT if deleting else _READER_WAIT)
        while not _try_lock(descriptor, fcntl.LOCK_EX if deleting else fcntl.LOCK_SH):
            if time.monotonic() >= deadline:
                message = f"another process is copying or deleting {name}; run again when it ends"
                raise Failure("model_in_use", message, name=name)
            time.sleep(_POLL)
        if not (folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat())):
            raise gone
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:  # any other error means a volume that cannot lock folders
        return not isinstance(error, BlockingIOError)
    return True


class FileDeleter:
    """Deletes files and counts the bytes freed.

    A dry run remembers what it would have deleted, so that it counts as a real run does.
    """

    def __init__(self, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._gone: set[Path] = set()
        self._names_gone: Counter[tuple[int, int]] = Counter()

    def exists(self, path: Path) -> bool:
        return path not in self._gone and os.path.lexists(path)

    def would_be_gone(self, path: Path) -> bool:
        return path in self._gone

    def delete(self, path: Path) -> int:
        """Delete a file, a link or a whole folder, and return the bytes freed."""
        if path in self._gone:
            return 0
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return 0
        folder = stat.S_ISDIR(status.st_mode)
        freed = sum(self.delete(path / name) for name in os.listdir(path)) if folder else 0
        names_gone = 1
        if self.dry_run:
            self._gone.add(path)
            self._names_gone[status.st_dev, status.st_ino] += 1
            names_gone = self._names_gone[status.st_dev, status.st_ino]
        elif folder:
            os.rmdir(path)
        else:
            path.unlink(missing_ok=True)  # on exFAT, a ._ companion goes with its file
        if stat.S_ISREG(status.st_mode) and names_gone >= status.st_nlink:
            return status.st_size
        return freed
