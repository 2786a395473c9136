"""Checks a snapshot's files against the hashes that the hub gave them."""

import os

from mlxk.core.cache.listing import RemoteFile
from mlxk.core.cache.repository import COMMIT
from mlxk.core.fs import hashing
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import UNWATCHED, Progress


def verify_all(model: ModelFolder, names: list[str], progress: Progress) -> dict[str, bool | None]:
    """Run `verify` on each of `names`, in parallel."""
    published = model.listing.files if model.listing else {}
    return hashing.on_all_cores(
        lambda name: verify(f"{model.path}/{name}", published.get(name), progress),
        {name: status.st_size for name in names if (status := model.files[name])},
        progress,
    )


def verify(path: str, published: RemoteFile | None, progress: Progress = UNWATCHED) -> bool | None:
    """Tell whether a snapshot's file has the right bytes, or None if no hash for it is known."""
    if not (digests := known_digests(path, published)):
        progress.advance(os.stat(path).st_size)
        return None
    first, *others = digests
    return hashing.matches(path, first, progress) or any(hashing.matches(path, d) for d in others)


def known_digests(path: str, published: RemoteFile | None) -> list[str]:
    """List the digests that a snapshot's file may have: the hub's, and the name of its blob.

    A name of the same kind as the hub's hash does not count, since it may be another revision's.
    """
    if published and published.lfs_sha256 and COMMIT.fullmatch(published.lfs_sha256):
        return [published.lfs_sha256]
    known = [published.blob_id] if published and not published.lfs_sha256 else []
    known += [blob] if (blob := _linked_blob(path)) else []
    digests = [d for d in known if isinstance(d, str) and COMMIT.fullmatch(d)]
    is_same_kind = len(set(map(len, digests))) == 1
    return digests[:1] if is_same_kind else digests


def _linked_blob(path: str) -> str | None:
    """Only the first blob counts. Beyond it may lie the shared store, named by Xet hashes."""
    while os.path.islink(path) and os.path.exists(path):  # A loop of links does not exist.
        path = os.path.join(os.path.dirname(path), os.readlink(path))
        if os.path.basename(os.path.dirname(path)) == "blobs":
            return os.path.basename(path)
    return None
