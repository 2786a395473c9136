"""Stores the hub's file list of a revision, so that checks need no network.

huggingface_hub keeps such a listing in `trees/`. We read that one too, but write ours apart:
offline, the library refuses a snapshot that lacks any file in its listing, and we leave out
duplicate weights.
"""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

import orjson

from mlxk.core.cache.repository import NOTES, Repository
from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.core.fs.folders import read_bytes

_VERSION = 1


class RemoteFile(NamedTuple):
    """One file on the hub. `blob_id` is git's name for it, or for its LFS pointer."""

    size: int
    blob_id: str
    lfs_sha256: str | None = None
    xet_hash: str | None = None

    @property
    def etag(self) -> str:
        """The name of the file's blob in the cache, unless a mirror has names of its own."""
        return self.lfs_sha256 or self.blob_id


class Listing(NamedTuple):
    """`files` is the whole commit, and `needed` names those that the model cannot run without.

    The hashes of the `unverified` files come from a pack whose maker did not know the hub's.
    """

    files: dict[str, RemoteFile]
    needed: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()

    @property
    def verified(self) -> dict[str, RemoteFile]:
        """The files that the hub is known to have. A pack also lists those that its maker added."""
        return {name: file for name, file in self.files.items() if name not in self.unverified}


def read_listing(repository: Repository, commit: str) -> Listing | None:
    ours, libraries = f"{NOTES}/{commit}.json", f"trees/{commit}.json"
    return _read(repository, ours) or _read(repository, libraries)


def has_broken_listing(repository: Repository, commit: str) -> bool:
    file = f"{NOTES}/{commit}.json"
    return os.access(repository.path / file, os.R_OK) and not _read(repository, file)


def write_listing(
    repository: Repository,
    commit: str,
    files: dict[str, RemoteFile],
    needed: Iterable[str],
    unverified: Collection[str] = (),
) -> None:
    content = {
        "format_version": _VERSION,
        "files": {name: file._asdict() for name, file in files.items()},
        "needed": sorted(needed),
    }
    if unverified:
        content["unverified"] = sorted(unverified)
    replace_file(repository.note(commit, "json"), orjson.dumps(content))


def _read(repository: Repository, file: str) -> Listing | None:
    try:
        content = orjson.loads(read_bytes(f"{repository.path}/{file}"))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError, ValueError):
        return None  # the library leaves its listings readable by their owner alone
    try:
        if content["format_version"] > _VERSION and file.startswith(NOTES):
            message = f"{repository.name} was pulled by a newer mlxk; upgrade this one"
            raise Failure("unsupported_model", message, name=repository.name)
        files = {
            name: RemoteFile(int(f["size"]), f["blob_id"], f.get("lfs_sha256"), f.get("xet_hash"))
            for name, f in content["files"].items()
        }
        usable = files and content["format_version"] == _VERSION
        needed, unverified = (tuple(content.get(key, ())) for key in ("needed", "unverified"))
        return Listing(files, needed, unverified) if usable else None
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
