"""Finds what a user saved into a cached model's folder, which no pull would bring back."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from mlxk.core.cache.listing import Listing, read_listing
from mlxk.core.cache.removal import blobs_used, foreign_entries
from mlxk.core.cache.repository import COMMIT, NOTES, Repository
from mlxk.core.errors import DamagedFile
from mlxk.core.fs.folders import content_status, entries, walk
from mlxk.core.models.file_roles import WEIGHT_FORMATS, is_weights
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import notices

_MAY_HOLD_WEIGHTS = {*WEIGHT_FORMATS, ".npy", ".pkl", ".pickle", ".joblib", ".zip", ".tar", ".tgz"}
"""These count anywhere in a name, as in model.safetensors.bak."""
_LITTER = (".DS_Store", "._")
_LONGEST_REF = 256
_LARGE = 2**20
"""From this size on, a file may hold weights whatever it is called."""
_HASH = re.compile(r"[0-9a-f]{32,}(-\d+)?")
"""A mirror may name a blob by the ETag of S3, which is an MD5 and a number of parts."""


def own_files(model: ModelFolder, *, with_strays: bool = False) -> list[tuple[str, Path]]:
    """List by name and path the added and edited files that the removal of `model` would take."""
    if not (repository := model.repository):
        return []
    commits = repository.commits() if model.scope == "model" else [str(model.hash)]
    saved = [(n, repository.snapshot(c) / n) for c in commits for n in saved_files(repository, c)]
    strays = stray_files(repository) if with_strays or commits == repository.commits() else []
    return saved + [(name, repository.path / name) for name in strays]


def has_own_weights(model: ModelFolder) -> bool:
    """Strays count for every revision, since the model's folder goes with the last of them."""
    return any(
        _MAY_HOLD_WEIGHTS.intersection(Path(name).suffixes) or _size(path) >= _LARGE
        for name, path in own_files(model, with_strays=True)
    )


def _size(path: Path) -> int:
    status = content_status(path)
    return status.st_size if status else 0


def saved_files(repository: Repository, commit: str) -> list[str]:
    """List the files that were added to a snapshot, or edited in it."""
    added = _added(repository, commit)
    others = [name for name, _ in walk(repository.snapshot(commit)) if name not in added]
    return [*added, *_edited(repository, commit, others, added)]


def rescue_edits(repository: Repository, commit: str, blobs: Mapping[str, str | None]) -> None:
    """Copy edited files to safety before a revision gets these files, in these blobs.

    Revisions share blobs, so the edit may have been made in another one.
    """
    import shutil  # A plain listing is spared it.

    rescued, written = set(), {blob for blob in blobs.values() if blob}
    for holder in repository.commits():
        snapshot = repository.snapshot(holder)
        names = [
            name
            for name, entry in walk(snapshot)
            if (holder == commit and name in blobs)
            or (entry.is_symlink() and os.path.basename(os.readlink(entry)) in written)
        ]
        for name in _edited(repository, holder, names, _added(repository, holder)):
            if (path := (snapshot / name).resolve()) not in rescued:
                rescued.add(path)
                copy = repository.path / f"replaced/{holder[:8]}-{path.stat().st_mtime_ns}/{name}"
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
                notices.warning(f"{name} of {repository.name} looks edited; it is kept as {copy}")


def is_own_blob(name: str) -> bool:
    """A download names a blob by its hash, and gives it a suffix only while it is unfinished."""
    return not (_HASH.fullmatch(name) or name.endswith((".incomplete", ".lock")))


def _added(repository: Repository, commit: str) -> list[str]:
    """List the plain files among a snapshot's links, and those that the hub does not list."""
    found = dict(walk(repository.snapshot(commit)))
    plain = [name for name, entry in found.items() if not entry.is_symlink()]
    listing = read_listing(repository, commit)
    if len(plain) < len(found):
        unlisted = filter(is_weights, found.keys() - listing.files.keys()) if listing else ()
        return sorted({*plain, *unlisted})
    if not listing:
        # Every download makes this folder, even where there can be no links into it.
        return [] if (repository.path / "blobs").is_dir() else plain
    sizes = {name: file.size for name, file in listing.verified.items()}
    return [name for name in plain if sizes.get(name) != found[name].stat().st_size]


def _edited(
    repository: Repository, commit: str, names: Iterable[str], added: list[str]
) -> Iterator[str]:
    """Yield the files that are whole, differ from the hub's, and show that they were saved over.

    Rot changes neither size nor time. A file is older than its link unless it was saved through
    the link, copied or repaired, so only then is a large one worth hashing.
    """
    from mlxk.core.health.checksums import verify

    listed = (read_listing(repository, commit) or Listing({})).verified
    for name in names:
        path, published = repository.snapshot(commit) / name, listed.get(name)
        if not path.is_file():
            continue
        is_resized = published and published.size != path.stat().st_size
        is_suspect = name in added or path.stat().st_mtime > path.lstat().st_mtime
        is_suspect = is_suspect or is_changed_text(path)
        if not ((is_resized or is_suspect) and _is_whole(path, name)):
            continue
        if is_resized or not verify(str(path), published):
            yield name


def is_changed_text(link: Path) -> bool:
    """A copy of the cache may hide an edit's time, but a small file is quickly hashed."""
    from mlxk.core.health.checksums import verify

    is_small = not is_weights(link.name) and link.is_file() and _size(link) < _LARGE
    return is_small and verify(str(link), None) is False


def _is_whole(path: Path, name: str) -> bool:
    from mlxk.core.health.formats import check_content

    with suppress(DamagedFile):
        check_content(str(path), name, path.stat().st_size, length_confirmed=False)
        return True
    return False


def stray_files(repository: Repository) -> list[str]:
    """List the files in places, or under names, that neither we nor huggingface_hub make."""
    home = repository.path
    tops = foreign_entries(repository)
    for part in ("snapshots", "trees", NOTES):
        tops += [e for e in entries(home / part) if not _is_about_commit(part, e.name)]
    tops += [e for _, e in walk(home / ".no_exist") if _size(Path(e))]
    tops += [e for _, e in walk(home / "refs") if _size(Path(e)) > _LONGEST_REF]
    if blobs := [e for e in entries(home / "blobs") if is_own_blob(e.name)]:
        used = blobs_used(repository, list(map(repository.snapshot, repository.commits())))
        tops += [e for e in blobs if e.name not in used]
    found = [e for top in tops if top.is_dir(follow_symlinks=False) for _, e in walk(top.path)]
    # A snapshot that was renamed holds only links, but its blobs may have been edited.
    files = [e for e in tops if e.is_file(follow_symlinks=False)]
    files += [e for e in found if os.path.isfile(e)]
    return [os.path.relpath(e.path, home) for e in files if not e.name.startswith(_LITTER)]


def _is_about_commit(part: str, name: str) -> bool:
    return bool(COMMIT.fullmatch(name if part == "snapshots" else name.partition(".")[0]))
