"""Tells when a model was last used: by the marks that our engines leave, or by access times."""

import os
from collections.abc import Container
from contextlib import suppress
from functools import cache
from pathlib import Path

from mlxk.core.fs.folders import state_home
from mlxk.core.models.file_roles import shows_use
from mlxk.core.models.folder import ModelFolder


def mark_used(model: ModelFolder) -> None:
    """Touch a mark in the cache, where all its users see it, or else in the user's state folder."""
    for mark in map(Path, _marks(model, [model.hash] if model.hash else [])):
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
            return


def last_used(model: ModelFolder) -> float | None:
    """Return when an engine last loaded this revision, or any if `model` is the whole model."""
    commits = [model.hash] if model.hash else []
    if model.repository and model.scope == "model":
        commits = model.repository.noted("used")
    times = []
    for mark in _marks(model, commits):
        with suppress(OSError):
            times.append(os.stat(mark).st_mtime)
    return max(times, default=None)


def last_read(model: ModelFolder, but: Container[tuple[int, int]] = ()) -> float | None:
    """Return when any program last read the model, as far as the file system has noted it.

    Files whose device and inode are in `but` do not count.
    """
    files = (status for name, status in model.files.items() if status and shows_use(name))
    return max((s.st_atime for s in files if (s.st_dev, s.st_ino) not in but), default=None)


@cache
def _private_folder() -> str:
    return str(state_home() / "used")


def _marks(model: ModelFolder, commits: list[str]) -> list[str]:
    private = f"{_private_folder()}{model.path}/.used"
    if not model.repository:
        return [private]
    return [*(str(model.repository.note(commit, "used")) for commit in commits), private]
