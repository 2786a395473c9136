"""Builds a result in a hidden folder beside its place, so that it appears whole or not at all."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.folders import entries, state_home

_PREFIX = ".mlxk-staging-"
_NOTES = "staging"


@contextlib.contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """Provide an empty, hidden folder below `parent`, and afterwards delete what is left in it."""
    parent.mkdir(parents=True, exist_ok=True)
    sweep(parent)
    with remembered(parent):
        lock = None
        while lock is None:  # another run's sweep may take a folder before it is locked
            holder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            lock = _claim(holder)
        try:
            (holder / "new").mkdir()
            yield holder / "new"
        finally:
            shutil.rmtree(holder, ignore_errors=True)
            os.close(lock)


@contextlib.contextmanager
def remembered(parent: Path) -> Iterator[None]:
    """Note where hidden work is going on, so that mlxk-prune finds it if this run is killed."""
    note = state_home() / _NOTES / os.urandom(8).hex()
    made = list(takewhile(lambda folder: not os.path.lexists(folder), note.parents))
    with contextlib.suppress(OSError):  # the work does not depend on a state folder
        note.parent.mkdir(parents=True, exist_ok=True)
        note.symlink_to(parent.absolute())
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            note.unlink()
            for folder in made:
                folder.rmdir()


def remembered_places() -> dict[Path, Path]:
    """Map each note that `remembered` has made, and not yet removed, to its folder."""
    places = {}
    for entry in entries(state_home() / _NOTES):
        with contextlib.suppress(OSError):
            places[Path(entry.path)] = Path(os.readlink(entry.path))
    return places


def sweep(parent: Path) -> None:
    """Delete what killed runs left in `parent`. A run that is alive holds its folder's lock."""
    for holder in staging_folders(parent):
        with contextlib.suppress(OSError):  # another user's
            if (lock := _claim(holder)) is not None:
                shutil.rmtree(holder, ignore_errors=True)
                os.close(lock)


def staging_folders(parent: Path) -> list[Path]:
    """List the staging folders in `parent`, whether their runs are alive or were killed."""
    found = (entry for entry in entries(parent) if entry.name.startswith(_PREFIX))
    return [Path(entry.path) for entry in found if entry.is_dir(follow_symlinks=False)]


def _claim(holder: Path) -> int | None:
    """Lock a staging folder. Returns the descriptor, or None if the folder is in use or gone."""
    with contextlib.ExitStack() as undo, contextlib.suppress(BlockingIOError, FileNotFoundError):
        lock = os.open(holder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        undo.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), os.stat(holder / "lock")):
            undo.pop_all()
            return lock
    return None


def is_free(target: Path) -> bool:
    """Tell whether `target` can be published: nothing is there, or only an empty folder."""
    return not os.path.lexists(target) or (target.is_dir() and not os.listdir(target))


def publish(built: Path, target: Path) -> None:
    """Rename a finished file or folder into place, never over something else."""
    if built.is_file() and os.path.lexists(target):
        raise occupied(target, "appeared meanwhile")
    try:
        os.rename(built, target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise occupied(target, "appeared meanwhile") from error
        raise


def occupied(target: Path, how: str, remedy: str = "remove it or name another") -> Failure:
    return Failure("target_exists", f"{target} {how}; {remedy}", file=str(target))
