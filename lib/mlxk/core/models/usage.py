"""When an engine last loaded a model: the time of an empty file, so atime plays no part."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from mlxk.core.fs.folders import state_home
from mlxk.core.models.folder import ModelFolder


def mark_used(model: ModelFolder) -> None:
    """In the cache, where all its users see it; failing that, in the user's own state folder."""
    for mark in map(Path, _marks(model, [model.hash] if model.hash else [])):
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
            return


def last_used(model: ModelFolder) -> float | None:
    """Of this revision, or of any if `model` stands for the whole repository."""
    commits = [model.hash] if model.hash else []
    if model.repository and model.scope == "model":
        commits = model.repository.noted("used")
    times = []
    for mark in _marks(model, commits):
        with suppress(OSError):
            times.append(os.stat(mark).st_mtime)
    return max(times, default=None)


@cache
def _private_folder() -> str:
    return str(state_home() / "used")


def _marks(model: ModelFolder, commits: list[str]) -> list[str]:
    private = f"{_private_folder()}{model.path}/.used"
    if not model.repository:
        return [private]
    return [*(str(model.repository.note(commit, "used")) for commit in commits), private]
