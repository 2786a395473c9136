"""Files against the hashes that the hub gave them, on all cores."""

import os
from concurrent.futures import ThreadPoolExecutor

from mlxk.core.cache.listing import Published
from mlxk.core.cache.repository import COMMIT
from mlxk.core.fs.hashing import git_blob_id, sha256_file
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import UNWATCHED, Progress

_LARGEST_GIT_FILE = 10 * 2**20
_HASHERS = ThreadPoolExecutor(os.cpu_count())
"""One pool for the process, so that models checked side by side share the cores."""


def verify_all(model: ModelFolder, names: list[str], progress: Progress) -> dict[str, bool | None]:
    """`verify` for each of `names`, largest first so that the cores finish together."""
    sizes = {name: status.st_size for name in names if (status := model.files[name])}
    published = model.listing.files if model.listing else {}
    progress.expect(sum(sizes.values()))
    jobs = {
        name: _HASHERS.submit(verify, f"{model.path}/{name}", published.get(name), progress)
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True)
    }
    return {name: jobs[name].result() for name in sizes}


def verify(path: str, published: Published | None, progress: Progress = UNWATCHED) -> bool | None:
    """Whether a snapshot's file has the right bytes; None if no hash for it is known."""
    if published and COMMIT.fullmatch(published.lfs_sha256 or ""):
        return sha256_file(path, progress) == published.lfs_sha256
    known = [published.blob_id] if published and not published.lfs_sha256 else []
    if os.path.islink(path):
        # The first hop only: beyond it may lie the shared store, whose names are no SHA-256.
        folder, blob = os.path.split(os.readlink(path))
        known += [blob] if os.path.basename(folder) == "blobs" else []
    digests = [d for d in dict.fromkeys(known) if isinstance(d, str) and COMMIT.fullmatch(d)]
    if not digests:
        progress.advance(os.stat(path).st_size)
        return None
    return any(_matches(path, d, UNWATCHED if i else progress) for i, d in enumerate(digests))


def _matches(path: str, digest: str, progress: Progress) -> bool:
    if len(digest) == 40:
        return git_blob_id(path, "sha1", progress) == digest
    if sha256_file(path, progress) == digest:
        return True
    return os.stat(path).st_size <= _LARGEST_GIT_FILE and git_blob_id(path, "sha256") == digest
