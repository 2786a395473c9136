"""Installs a packed revision in the cache, laid out as huggingface_hub would download it."""

import os
from pathlib import Path

from mlxk.core.cache import locks
from mlxk.core.cache.listing import Listing, RemoteFile, read_listing, write_listing
from mlxk.core.cache.repository import Repository
from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.fs.disk import require_space
from mlxk.core.fs.hashing import sha256_file
from mlxk.core.health.checksums import verify
from mlxk.core.health.own_files import rescue_edits
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import open_revision
from mlxk.core.pack.manifest import PackedFile, PackedModel
from mlxk.core.pack.reader import PackReader
from mlxk.core.pack.receiver import receive
from mlxk.core.progress import Progress, notices

_LOCK_WAIT = 60


def install(reader: PackReader, model: PackedModel, progress: Progress) -> tuple[ModelFolder, str]:
    """Install one model, and return it in its new place with the action taken."""
    repository, commit = Repository.named(model.name), str(model.hash)
    with locks.model_lock(repository, _LOCK_WAIT):
        for folder in (repository.path, repository.path.parent):
            staging.sweep(folder)
        snapshot, refs = repository.snapshot(commit), repository.refs()
        lacking = [f for f in model.files if not _holds(snapshot / f.path, f, progress)]
        if lacking:
            _require_no_worse(repository, model, lacking)
            rescue_edits(repository, commit, {file.path: file.blob for file in lacking})
            action = "repaired" if snapshot.exists() else "unpacked"
            if action == "repaired":
                repository.note_repair(commit)
            _add(reader, model, repository, lacking, progress)
        else:
            action = "updated" if any(refs.get(r) != commit for r in model.refs) else "unchanged"
            receive(reader, model, {}, progress)
        _register(repository, model)
        if any(map(file_roles.is_weights, model.unverified)):
            cause = "was packed without the hub's hashes, so any damage to it was passed on"
            remedy = "if the weights are the hub's, mlxk-pull --repair checks them"
            notices.warning(f"{model.name} {cause}; {remedy}")
        whole = repository.current(repository.refs()) == commit
        return open_revision(repository, commit, whole=whole), action


def _holds(path: Path, file: PackedFile, progress: Progress) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    progress.expect(file.size)
    return sha256_file(path, progress) == file.sha256


def _require_no_worse(
    repository: Repository, model: PackedModel, lacking: list[PackedFile]
) -> None:
    """A pack may come from a cache that had no hashes, and so carry its damage or its edits."""
    commit = str(model.hash)
    published, _, unverified = read_listing(repository, commit) or Listing({})
    for file in (file for file in lacking if not file_roles.is_incidental(file.path)):
        path = repository.snapshot(commit) / file.path
        if file.path in unverified and file.path not in model.unverified:
            continue
        if path.is_file() and verify(str(path), published.get(file.path)):
            state = "is as it was unpacked" if file.path in unverified else "has the right hash"
            message = (
                f"{file.path} of {repository.name} {state} here, and the pack's copy "
                "differs; to take the pack's anyway, first delete the revision with mlxk-rm"
            )
            raise Failure("target_exists", message, name=repository.name, file=file.path)


def _add(
    reader: PackReader,
    model: PackedModel,
    repository: Repository,
    lacking: list[PackedFile],
    progress: Progress,
) -> None:
    commit, known = str(model.hash), repository.path.is_dir()
    # An unverified file may be the user's own. It stays a plain file, which is the sign of that.
    plain = [file for file in lacking if file.path in model.unverified]
    linked = [file for file in lacking if file.path not in model.unverified]
    blobs = {file.blob: file for file in linked}.values()
    new = [f for f in blobs if not _holds(repository.path / f"blobs/{f.blob}", f, progress)]
    parent = repository.path if known else repository.path.parent
    require_space(parent, sum(file.size for file in new + plain), model.name)
    with staging.staging(parent) as folder:
        draft = Repository(model.name, folder)
        targets = {file: folder / f"blobs/{file.blob}" for file in new}
        targets |= {file: draft.snapshot(commit) / file.path for file in plain}
        receive(reader, model, targets, progress)
        for file in linked:
            link = draft.snapshot(commit) / file.path
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(folder / f"blobs/{file.blob}", link.parent))
        if not known:
            _register(draft, model)
            staging.publish(folder, repository.path)
            return
        names = [f"blobs/{file.blob}" for file in new]
        if repository.snapshot(commit).exists():
            names += [f"snapshots/{commit}/{file.path}" for file in lacking]
        else:
            names.append(f"snapshots/{commit}")
        for name in names:
            (repository.path / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(folder / name, repository.path / name)


def _register(repository: Repository, model: PackedModel) -> None:
    """Write the refs, and a listing that lets health notice a file that goes missing later."""
    commit = str(model.hash)
    listing = read_listing(repository, commit)
    if listing is None or listing.unverified:
        files = {
            f.path: RemoteFile(f.size, str(f.blob), f.sha256 if f.blob == f.sha256 else None)
            for f in model.files
        }
        needed = {name for name in files if not file_roles.is_incidental(name)}
        unverified = set(model.unverified)
        if listing:  # It came from an earlier pack, which may have had other files.
            known = listing.verified
            unverified = (unverified | (listing.files.keys() - files.keys())) - known.keys()
            files, needed = listing.files | files | known, needed.union(listing.needed)
        write_listing(repository, commit, files, needed, unverified)
    for ref in model.refs:
        repository.write_ref(ref, commit)
    repository.note(commit, "pulling").unlink(missing_ok=True)
