"""Finds what a user saved into a cached model's folder, which no pull would bring back."""

import os

from mlxk.core.cache.listing import read_listing
from mlxk.core.cache.repository import COMMIT, PARTS, Repository
from mlxk.core.fs.folders import content_status, entries, walk
from mlxk.core.models.file_roles import is_weights
from mlxk.core.models.folder import ModelFolder

_SAVED_OBJECTS = (".npy", ".pkl", ".pickle", ".joblib")
"""No model loads from these alone, but a classifier that was trained on top is saved so."""


def own_files(model: ModelFolder) -> list[str]:
    """List the added files that the removal of `model` would take. It reads no weights."""
    if not (repository := model.repository):
        return []
    commits = _commits(repository, model)
    added = [name for commit in commits for name in added_files(repository, commit)]
    return added + (_stray_files(repository) if commits == repository.commits() else [])


def has_own_weights(model: ModelFolder) -> bool:
    """Strays count for every revision, since the model's folder goes with the last of them."""
    if not (repository := model.repository):
        return False
    names = own_files(model) + _stray_files(repository)
    return any(is_weights(name) or name.endswith(_SAVED_OBJECTS) for name in names) or any(
        has_overwritten_weights(repository, commit) for commit in _commits(repository, model)
    )


def added_files(repository: Repository, commit: str) -> list[str]:
    """List the plain files among a snapshot's links or, without links, those unlike the hub's."""
    found = dict(walk(repository.snapshot(commit)))
    plain = [name for name, entry in found.items() if not entry.is_symlink()]
    if len(plain) < len(found):
        return plain
    if not (listing := read_listing(repository, commit)):
        return []
    sizes = {name: file.size for name, file in listing.files.items()}
    return [name for name in plain if sizes.get(name) != found[name].stat().st_size]


def has_overwritten_weights(repository: Repository, commit: str) -> bool:
    """Weights are older than their link, unless they were saved through it, copied or repaired."""
    from mlxk.core.health.checksums import verify  # A plain listing is spared it.

    listing = read_listing(repository, commit)
    return any(
        verify(entry.path, listing.files.get(name) if listing else None) is False
        for name, entry in walk(repository.snapshot(commit))
        if is_weights(name) and _is_newer_than_its_link(entry)
    )


def _is_newer_than_its_link(entry: os.DirEntry[str]) -> bool:
    content = content_status(entry)
    return bool(content and content.st_mtime > entry.stat(follow_symlinks=False).st_mtime)


def _commits(repository: Repository, model: ModelFolder) -> list[str]:
    return repository.commits() if model.scope == "model" else [str(model.hash)]


def _stray_files(repository: Repository) -> list[str]:
    """List the files in places that neither we nor huggingface_hub make."""
    tops = [e for e in entries(repository.path) if e.name not in PARTS and e.name[0] != "."]
    tops += [e for e in entries(repository.path / "snapshots") if not COMMIT.fullmatch(e.name)]
    found = [e for top in tops if top.is_dir(follow_symlinks=False) for _, e in walk(top.path)]
    files = (entry for entry in (*tops, *found) if entry.is_file(follow_symlinks=False))
    return [os.path.relpath(entry.path, repository.path) for entry in files]
