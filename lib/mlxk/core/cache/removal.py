"""Deletes models, revisions and blobs from the cache, sparing what others share.

A model or snapshot is first renamed out of sight and deleted last. So no reader sees half of one,
and after a crash it still tells which blobs were to go.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from mlxk.core.cache import locks
from mlxk.core.cache.repository import NOTES, PARTS, REMOVING, Repository, cache_root, is_inside
from mlxk.core.cache.store import SharedBlobStore
from mlxk.core.errors import Failure
from mlxk.core.fs.deletion import FileDeleter, folder_lock, hide, tombstone
from mlxk.core.fs.folders import entries, walk

_STORE_WAIT = 10
_HIDDEN = (NOTES, REMOVING)


def outward_links(repository: Repository) -> list[Path]:
    """List those of the model's folders that are links to somewhere else."""
    if repository.path.is_symlink():
        return [repository.path]
    return [path for part in PARTS if (path := repository.path / part).is_symlink()]


def foreign_entries(repository: Repository) -> list[os.DirEntry[str]]:
    """List what neither we nor huggingface_hub put at the top of a model's folder."""
    found = entries(repository.path)
    return [e for e in found if e.name not in PARTS and not e.name.startswith(_HIDDEN)]


def _require_no_outward_links(repository: Repository) -> None:
    if links := outward_links(repository):
        message = f"{links[0]} is a link out of the cache, so nothing behind it is deleted"
        raise Failure("io_error", message, name=repository.name, file=str(links[0]))


class Remover:
    """Deletes parts of the cache. Call its methods inside `exclusive`; each returns bytes freed."""

    def __init__(self, *, dry_run: bool = False) -> None:
        self.deleter = FileDeleter(dry_run=dry_run)
        self.store = SharedBlobStore(cache_root())

    @contextmanager
    def exclusive(self, repository: Repository) -> Iterator[None]:
        """Lock the model, or raise model_in_use. A dry run only looks, and writes no lock file."""
        with nullcontext() if self.deleter.dry_run else locks.model_lock(repository):
            locks.require_idle(repository, ours_too=self.deleter.dry_run)
            present = self.deleter.exists(repository.path) and os.access(repository.path, os.R_OK)
            lock = folder_lock(repository.path, repository.name, deleting=True)
            with lock if present else nullcontext():
                yield

    def model(self, repository: Repository) -> int:
        """Delete a whole model. It leaves every listing with the first step."""
        freed = self.hidden_model(repository)
        if not self.deleter.exists(repository.path):
            return freed
        if repository.path.is_symlink() or self.deleter.dry_run:
            return freed + self._folder(repository)
        return freed + self._folder(repository._replace(path=hide(repository.path)))

    def hidden_model(self, repository: Repository) -> int:
        """Delete what a killed removal of this model has left."""
        hidden = repository._replace(path=tombstone(repository.path))
        return self._folder(hidden) if self.deleter.exists(hidden.path) else 0

    def _folder(self, repository: Repository) -> int:
        links = outward_links(repository)
        for link in links:
            self.deleter.delete(link)
        if repository.path in links:
            return 0
        freed = 0
        if repository.path / "snapshots" not in links:
            freed += sum(self._set_aside(repository, commit) for commit in repository.commits())
        if repository.path / "blobs" not in links:
            freed += sum(self.blob(Path(blob.path)) for blob in entries(repository.path / "blobs"))
        return freed + self.deleter.delete(repository.path)

    def revision(self, repository: Repository, commit: str) -> int:
        """Delete one revision. If it is the last, the whole model's folder goes too."""
        if not (others := self.other_snapshots(repository, commit)):
            return self.model(repository)
        _require_no_outward_links(repository)
        kept = blobs_needed(repository, others)
        freed = self._set_aside(repository, commit)
        return freed + self.remains(repository, commit, kept)

    def ref(self, repository: Repository, name: str) -> int:
        _require_no_outward_links(repository)
        return self.deleter.delete(repository.path / "refs" / name)

    def remains(self, repository: Repository, commit: str, kept: set[str]) -> int:
        """Delete all that belongs to a revision which was set aside, except the blobs `kept`."""
        home, snapshots = (
            repository.path,
            [repository.discarded(commit), repository.snapshot(commit)],
        )
        own = [home / "refs" / ref for ref, target in repository.refs().items() if target == commit]
        own += [home / "trees" / f"{commit}.json", home / ".no_exist" / commit]
        own += [Path(note.path) for note in entries(home / NOTES) if note.name.startswith(commit)]
        freed = sum(map(self.deleter.delete, own))
        for name in sorted(blobs_used(repository, snapshots) - kept):
            freed += self.blob(home / "blobs" / name)
        return freed + sum(map(self.deleter.delete, snapshots))

    def snapshots(self, repository: Repository) -> list[Path]:
        """List the snapshots, whatever their names, since people also make them by hand."""
        found = (Path(e.path) for e in entries(repository.path / "snapshots") if e.is_dir())
        return list(filter(self.deleter.exists, found))

    def other_snapshots(self, repository: Repository, commit: str | None) -> list[Path]:
        return [snapshot for snapshot in self.snapshots(repository) if snapshot.name != commit]

    def blob(self, path: Path) -> int:
        payload = self.store.payload_of(path)
        return self.payload(payload, path) if payload else self.deleter.delete(path)

    def payload(self, payload: Path, leaving: Path | None = None) -> int:
        """Delete the link `leaving`, and first the shared file if nothing else uses it."""
        lock, freed = Path(f"{payload}.lock"), 0
        with nullcontext() if self.deleter.dry_run else locks.holding(lock, None, _STORE_WAIT):
            users = self.store.users(payload)
            if users is not None and not any(map(self.deleter.exists, users - {leaving})):
                freed = self.deleter.delete(payload) + self.deleter.delete(Path(f"{payload}.refs"))
            return freed + (self.deleter.delete(leaving) if leaving else 0)

    def _set_aside(self, repository: Repository, commit: str) -> int:
        if self.deleter.dry_run or not os.path.lexists(repository.snapshot(commit)):
            return 0
        freed = self.deleter.delete(repository.discarded(commit))
        os.rename(repository.snapshot(commit), repository.discarded(commit))
        return freed


def blobs_needed(repository: Repository, snapshots: list[Path]) -> set[str]:
    """Add to `blobs_used` those of the snapshots and links that a user has put aside."""
    saved = (e for e in foreign_entries(repository) if e.is_dir() != e.is_symlink())
    return blobs_used(repository, [*snapshots, *map(Path, saved)])


def blobs_used(repository: Repository, snapshots: list[Path]) -> set[str]:
    """Return the names in `blobs/` that these snapshots link to, directly or through one another.

    Only a link's last part counts, because a snapshot that was set aside is at another depth.
    """
    links = [entry.path for snapshot in snapshots for _, entry in walk(snapshot)]
    links += [str(link) for link in snapshots if link.is_symlink()]
    used: set[str] = set()
    while links:
        link = links.pop()
        name = os.path.basename(os.readlink(link)) if os.path.islink(link) else ""
        if name not in used and is_inside(name):
            used.add(name)
            links.append(f"{repository.path}/blobs/{name}")
    return used
