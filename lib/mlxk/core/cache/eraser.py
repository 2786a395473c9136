"""Deleting files and counting what that frees. No link is ever followed."""

import os
import stat
from collections import Counter
from pathlib import Path


class Eraser:
    """A dry run remembers what it would have deleted, so that it counts as a real one does."""

    def __init__(self, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._gone: set[Path] = set()
        self._names_gone: Counter[tuple[int, int]] = Counter()

    def exists(self, path: Path) -> bool:
        return path not in self._gone and os.path.lexists(path)

    def would_be_gone(self, path: Path) -> bool:
        return path in self._gone

    def erase(self, path: Path) -> int:
        """A file, a link or a whole folder. Returns the bytes freed."""
        if path in self._gone:
            return 0
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return 0
        folder = stat.S_ISDIR(status.st_mode)
        freed = sum(self.erase(path / name) for name in os.listdir(path)) if folder else 0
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
