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
    """Touch a mark in the cache, where all its users see it, or else in the user's state folder.

    The use of a folder is also that of the cached revisions to which it leads.
    """
    if model.repository:
        revisions = {(model.repository, model.hash)} if model.hash else set()
    else:
        from mlxk.core.cache.links import linked_revisions  # mlxk-ls is spared it.

        real = os.path.realpath(model.path)
        revisions = linked_revisions(real)
        for path in {str(model.path), real}:
            _touch(_private_mark(path))
    for repository, commit in revisions:
        if not _touch(repository.note(commit, "used")):
            _touch(_private_mark(repository.snapshot(commit)))
            _touch(_private_mark(repository.path))


def _touch(mark: Path | str) -> bool:
    with suppress(OSError):
        Path(mark).parent.mkdir(parents=True, exist_ok=True)
        Path(mark).touch()
        return True
    return False


def last_used(model: ModelFolder) -> float | None:
    """Return when an engine last loaded this revision, or any if `model` is the whole model."""
    marks: list[Path | str] = [_private_mark(model.path)]
    if repository := model.repository:
        commits = [model.hash] if model.hash else []
        if model.scope == "model":
            commits = repository.noted("used")
            marks.append(_private_mark(repository.path))
        marks += [repository.note(commit, "used") for commit in commits]
    times = []
    for mark in marks:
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


def _private_mark(folder: Path | str) -> str:
    return f"{_private_folder()}{folder}/.used"
