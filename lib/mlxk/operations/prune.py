"""Deletes what no model needs: abandoned downloads, orphan blobs and superseded revisions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mlxk.core.cache import locks
from mlxk.core.cache.removal import Remover, outward_links
from mlxk.core.cache.repository import Repository, cache_root, repositories
from mlxk.core.cache.store import partial_downloads
from mlxk.core.errors import Failure, as_failure
from mlxk.core.fs import staging
from mlxk.core.fs.deletion import folder_lock, tombstones
from mlxk.core.models.folder import workspace_home
from mlxk.core.models.keep_list import KeepList
from mlxk.operations.waste import has_waste, may_have_rotted, orphan_blobs, superseded_revisions

Kind = Literal["revision", "partial_download", "partial_removal", "orphan_blob"]


@dataclass(frozen=True)
class Pruned:
    """`name` is None for what lies outside any model's folder."""

    name: str | None
    hash: str | None
    kind: Kind
    path: Path
    action: Literal["deleted"]
    freed_bytes: int
    dry_run: bool = False


def prune(keep: KeepList, *, dry_run: bool) -> Iterator[Pruned | Failure]:
    """Clear the whole cache. An error with one model is yielded, and the rest go on."""
    remover = Remover(dry_run=dry_run)

    def report(name: str | None, cleared: Iterable[Leftover]) -> Iterator[Pruned | Failure]:
        try:
            for one in cleared:
                yield Pruned(
                    name, one.hash, one.kind, one.path, "deleted", one.freed_bytes, dry_run
                )
        except Exception as error:
            yield as_failure(error).about(name=name)

    for repository in repositories():
        yield from report(repository.name, clear_repository(repository, keep, remover))
    notes = staging.remembered_places()
    places = {place.resolve(): place for place in (*notes.values(), workspace_home(), cache_root())}
    for folder in places.values():
        yield from report(None, clear_staging(folder, remover))
        yield from report(None, clear_tombstones(folder, remover))
    for note, folder in () if dry_run else notes.items():
        if folder.is_dir() and not (staging.staging_folders(folder) or tombstones(folder)):
            note.unlink(missing_ok=True)
    yield from report(None, clear_store(keep, remover))


@dataclass(frozen=True)
class Leftover:
    kind: Kind
    path: Path
    freed_bytes: int
    hash: str | None = None


def clear_repository(
    repository: Repository, keep: KeepList, remover: Remover
) -> Iterator[Leftover]:
    """Clear one model's leftovers. A model that is being downloaded is left alone."""
    if outward_links(repository):
        return
    for path, etag in partial_downloads(repository).items():
        if not locks.is_held(locks.blob_lock(repository, etag)):
            # A killed pull leaves one file under two names, which makes one record.
            has_twin = path.name != f"{etag}.incomplete" and path.lstat().st_nlink > 1
            if (freed := remover.deleter.delete(path)) or not has_twin:
                yield Leftover("partial_download", path, freed)
    yield from clear_staging(repository.path, remover)
    if not (repository.removals() or has_waste(repository, keep, remover)):
        return  # so that a tidy cache gets no lock files
    try:
        with remover.exclusive(repository):
            yield from _clear_idle(repository, keep, remover)
    except Failure as failure:
        if failure.type != "model_in_use":
            raise


def _clear_idle(repository: Repository, keep: KeepList, remover: Remover) -> Iterator[Leftover]:
    for commit in repository.removals():
        discarded = repository.discarded(commit)
        if commit in repository.commits():  # it was pulled again since
            yield Leftover("partial_removal", discarded, remover.deleter.delete(discarded))
        elif remover.deleter.exists(discarded):
            yield Leftover("revision", discarded, remover.revision(repository, commit), commit)
    superseded = superseded_revisions(repository, keep)
    if not (superseded or orphan_blobs(repository, keep, remover)) or may_have_rotted(repository):
        return
    for commit in superseded:
        freed = remover.revision(repository, commit)
        yield Leftover("revision", repository.snapshot(commit), freed, commit)
    for path in orphan_blobs(repository, keep, remover):
        yield Leftover("orphan_blob", path, remover.blob(path))


def clear_staging(folder: Path, remover: Remover) -> Iterator[Leftover]:
    """Delete the half-built results of killed clones, conversions, packs and unpacks."""
    for holder in staging.staging_folders(folder):
        if remover.deleter.exists(holder) and not locks.is_held(holder / "lock"):
            yield Leftover("partial_download", holder, remover.deleter.delete(holder))


def clear_tombstones(folder: Path, remover: Remover) -> Iterator[Leftover]:
    """Finish the removals that were killed. One that is still running holds its folder's lock."""
    in_cache = folder == cache_root()
    for hidden, path in tombstones(folder).items():
        try:
            with folder_lock(hidden, path.name, deleting=True):
                if in_cache:
                    freed = remover.hidden_model(Repository(path.name, path))
                else:
                    freed = remover.deleter.delete(hidden)
        except Failure:
            continue
        yield Leftover("partial_removal", hidden, freed)


def clear_store(keep: KeepList, remover: Remover) -> Iterator[Leftover]:
    for payload in remover.store.payloads():
        users = remover.store.users(payload)
        if users is None or any(map(remover.deleter.exists, users)) or keep.leads_to(payload):
            continue
        if not locks.is_held(Path(f"{payload}.lock")) and (freed := remover.payload(payload)):
            yield Leftover("orphan_blob", payload, freed)
