"""Decides which models a --keep file protects. In doubt, it protects more."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from mlxk.core.cache.links import links, places
from mlxk.core.cache.removal import foreign_entries
from mlxk.core.cache.repository import Repository, cache_root, repositories
from mlxk.core.fs.folders import entries, is_folder
from mlxk.core.models.folder import ModelFolder, workspace_home
from mlxk.core.models.names import ModelName, is_path


class KeepList:
    def __init__(self, names: Iterable[ModelName] = ()) -> None:
        self._whole_names: dict[str, list[ModelName]] = {}
        self._short_names: list[ModelName] = []
        self._paths: list[Path] = []
        for kept in names:
            if is_path(kept.name) or os.path.isdir(kept.name):  # a/b may be a name and a folder.
                self._paths += places(os.path.abspath(kept.name))
            if is_path(kept.name):
                continue
            if kept.is_full or kept.location:
                self._whole_names.setdefault(kept.name.casefold(), []).append(kept)
            else:
                self._short_names.append(kept)
        if self._short_names or self._whole_names:
            self._follow_links()

    def _follow_links(self) -> None:
        """Protect the other models that a named one links to, as after a repository's renaming."""
        workspaces = [(path.name, path) for path in workspace_home().glob("*")]
        for name, path in (*workspaces, *repositories()):
            if self._naming(name):
                own = path.parent.resolve() / path.name
                self._paths += [p for p in places(str(path)) if not p.is_relative_to(own)]

    def _naming(self, name: str) -> list[ModelName]:
        named = [kept for kept in self._short_names if kept.name.casefold() in name.casefold()]
        return named + self._whole_names.get(name.casefold(), [])

    def leads_to(self, file: Path) -> bool:
        """Tell whether something that is kept links to this file."""
        return bool(self._paths) and Path(os.path.realpath(file)) in self._paths

    def protects(self, model: ModelFolder) -> bool:
        """Tell whether removing `model` would take anything that is named."""
        if not (self._short_names or self._whole_names or self._paths):
            return False
        home = Path(os.path.realpath(model.repository.path if model.repository else model.path))
        if any(path.is_relative_to(home) or home.is_relative_to(path) for path in self._paths):
            return True
        return any(
            model.scope == "model" or _covers(kept, model) for kept in self._naming(model.name)
        )


def linking_workspace(
    model: ModelFolder, exists: Callable[[Path], bool] = os.path.exists
) -> str | None:
    """Name another workspace that links into this model, and would be lost with it."""
    for path, kept in _workspace_links().items():
        if kept.protects(model) and exists(path):
            own, other = (Path(os.path.realpath(place)) for place in (model.path, path))
            if model.repository or not (model.path.is_symlink() or own.is_relative_to(other)):
                return path.name
    return None


@cache
def _workspace_links() -> dict[Path, KeepList]:
    home, cache = workspace_home().resolve(), cache_root().resolve()
    return {
        path: KeepList([ModelName(str(path))])
        for path in (workspace_home().glob("*") if home != cache else ())
        if not path.name.startswith(".mlxk-")
        if (is_folder(path) or path.exists()) and not cache.is_relative_to(os.path.realpath(path))
    }


def linking_models(model: ModelFolder) -> list[str]:
    """Name the other models and folders in the cache that link into this one, as an alias does."""
    if not model.repository or model.repository.path.is_symlink():
        return []
    return [
        other.name
        for other, kept in _cache_links().items()
        if other.name != model.name and other.path.exists() and kept.protects(model)
    ]


def linking_copies(model: ModelFolder) -> list[str]:
    """List what else in the model's own folder links into this revision, as `cp -rs` makes it."""
    if not model.repository or model.scope != "revision":
        return []
    own = os.path.realpath(model.path)
    others = (*foreign_entries(model.repository), *entries(model.repository.path / "snapshots"))
    return [
        other.path
        for other in others
        if other.name != model.hash and any(p.is_relative_to(own) for p in places(other.path))
    ]


@cache
def _cache_links() -> dict[Repository, KeepList]:
    def leaves(path: str) -> bool:
        return any("models--" in target or os.path.isabs(target) for _, target in links(path))

    others = (e for e in entries(cache_root()) if not e.name.startswith(("models--", ".")))
    linking = [r for r in repositories() if r.path.is_symlink() or leaves(str(r.path))]
    linking += [Repository(e.name, Path(e.path)) for e in others if leaves(e.path)]
    return {repository: KeepList([ModelName(str(repository.path))]) for repository in linking}


def _covers(kept: ModelName, revision: ModelFolder) -> bool:
    if kept.whole or not kept.wanted or not revision.hash:
        return True
    return kept.wanted in revision.refs or revision.hash.startswith(kept.wanted.lower())
