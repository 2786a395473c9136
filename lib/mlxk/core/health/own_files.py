"""Finds what a user saved into a cached model's folder, which no pull would bring back."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mlxk.core.cache.listing import read_listing
from mlxk.core.cache.repository import COMMIT, PARTS, Repository
from mlxk.core.errors import DamagedFile
from mlxk.core.fs.folders import entries, walk
from mlxk.core.models.file_roles import is_weights
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import notices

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
    names = (name for name, _ in walk(repository.snapshot(commit)) if is_weights(name))
    return any(_edited(repository, commit, names))


def rescue_edits(repository: Repository, commit: str, names: Collection[str]) -> None:
    """Copy the user's versions of these files to safety, before a repair replaces them."""
    import shutil  # A plain listing is spared it.

    for name in _edited(repository, commit, filter(_is_worth_keeping, names)):
        path = repository.snapshot(commit) / name
        copy = repository.path / f"replaced/{commit[:8]}-{path.stat().st_mtime_ns}/{name}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        notices.warning(f"{name} of {repository.name} looks edited, so it is kept as {copy}")


def _is_worth_keeping(name: str) -> bool:
    return is_weights(name) or name.endswith((".json", ".jinja", ".py"))


def _edited(repository: Repository, commit: str, names: Iterable[str]) -> Iterator[str]:
    """Yield the files that are whole, differ from the hub's, and show that they were saved over.

    Rot changes neither size nor time. A file is older than its link unless it was saved through
    the link, copied or repaired, so only then is it worth hashing.
    """
    from mlxk.core.health.checksums import verify

    listing, added = read_listing(repository, commit), added_files(repository, commit)
    for name in names:
        path, published = repository.snapshot(commit) / name, listing and listing.files.get(name)
        if not path.is_file():
            continue
        is_resized = published and published.size != path.stat().st_size
        is_suspect = name in added or path.stat().st_mtime > path.lstat().st_mtime
        if not ((is_resized or is_suspect) and _is_whole(path, name)):
            continue
        if is_resized or not verify(str(path), published or None):
            yield name


def _is_whole(path: Path, name: str) -> bool:
    from mlxk.core.health.formats import check_content

    with suppress(DamagedFile):
        check_content(str(path), name, path.stat().st_size, length_confirmed=False)
        return True
    return False


def _commits(repository: Repository, model: ModelFolder) -> list[str]:
    return repository.commits() if model.scope == "model" else [str(model.hash)]


def _stray_files(repository: Repository) -> list[str]:
    """List the files in places that neither we nor huggingface_hub make."""
    tops = [e for e in entries(repository.path) if e.name not in PARTS and e.name[0] != "."]
    tops += [e for e in entries(repository.path / "snapshots") if not COMMIT.fullmatch(e.name)]
    tops += [e for e in entries(repository.path / "blobs") if is_weights(e.name)]
    found = [e for top in tops if top.is_dir(follow_symlinks=False) for _, e in walk(top.path)]
    files = (entry for entry in (*tops, *found) if entry.is_file(follow_symlinks=False))
    return [os.path.relpath(entry.path, repository.path) for entry in files]
