"""Finds our own folders, and reads folders without the files that desktops add to them."""

import errno
import os
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from mlxk.core.errors import Failure
from mlxk.core.progress import notices

_BLOCK = 2**16
_NAME = attrgetter("name")
_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", ".AppleDouble", "@eaDir"})


def data_home() -> Path:
    """Return our folder for what the user makes and keeps, as the XDG specification places it."""
    return _xdg_folder("XDG_DATA_HOME", "~/.local/share")


def state_home() -> Path:
    """Return our folder for state that may be lost without harm."""
    return _xdg_folder("XDG_STATE_HOME", "~/.local/state")


def _xdg_folder(variable: str, default: str) -> Path:
    return Path(os.path.expanduser(os.environ.get(variable) or default), "mlxk")


def stamp(status: os.stat_result) -> tuple[int, int]:
    """Return a file's size and modification time, which change when a program writes to it."""
    return status.st_size, status.st_mtime_ns


def is_litter(name: str) -> bool:
    """Tell whether a file manager or a network volume made this file for its own use."""
    return name in _LITTER or name.startswith("._")


def entries(folder: Path | str, but: Container[int] = ()) -> list[os.DirEntry[str]]:
    """List a folder by name, without litter or the inodes `but`. A missing folder is empty."""
    try:
        with os.scandir(folder) as found:
            listed = [e for e in found if e.inode() not in but and not is_litter(e.name)]
        return sorted(listed, key=_NAME)
    except (FileNotFoundError, NotADirectoryError):
        return []


def require_reachable(folder: Path) -> None:
    """Refuse a folder behind a dead link, such as an unmounted disk; it would look empty."""
    nearest = next(level for level in (folder, *folder.parents) if os.path.lexists(level))
    if not os.path.isdir(nearest):
        message = f"{nearest} leads to no folder, so no model there can be seen; is its disk there?"
        raise Failure("io_error", message, file=str(nearest))


def is_folder(path: Path | str) -> bool:
    """Like `os.path.isdir`, but a dead link is warned of, since a model may lie behind it."""
    if not (found := os.path.isdir(path)) and os.path.islink(path) and not os.path.exists(path):
        cause = "so what it holds or needs cannot be seen; is its disk there?"
        notices.warning_once(f"{path} is a link to nothing, {cause}")
    return found


def walk(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield every file and link below `folder` with its relative name. Links are not entered."""
    for entry in entries(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


def content_status(entry: os.DirEntry[str] | Path) -> os.stat_result | None:
    """Stat what an entry leads to, or return None if that is gone. Other errors are raised."""
    try:
        return entry.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


@contextmanager
def inspecting(path: Path | str) -> Iterator[BinaryIO]:
    """Open a file for a check, leaving its access time alone so that it does not seem used.

    Linux allows that only to the file's owner. For anyone else, the check counts as a use.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NOATIME", 0))
    except PermissionError:
        descriptor = os.open(path, os.O_RDONLY)
    _pause_access_times(True)
    try:
        with open(descriptor, "rb") as file:
            yield file
    finally:
        _pause_access_times(False)


def _pause_access_times(paused: bool) -> None:
    """macOS has no O_NOATIME, but a policy for each thread; see setiopolicy_np(3)."""
    if sys.platform == "darwin":
        import ctypes

        atime_updates, this_thread = 2, 1
        ctypes.CDLL(None).setiopolicy_np(atime_updates, this_thread, int(paused))


def read_bytes(path: str, limit: int = -1) -> bytes:
    """Read a file without `open`, which for small files costs more than the reading."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        parts = [os.read(descriptor, _BLOCK if limit < 0 else limit)]
        while limit < 0 and parts[-1]:  # on a network volume, a short read is not the end
            parts.append(os.read(descriptor, _BLOCK))
        return b"".join(parts)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
