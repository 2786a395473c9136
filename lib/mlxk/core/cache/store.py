"""Finds file contents in a repository's blobs, and in the store that repositories share."""

import os
import re
from contextlib import suppress
from pathlib import Path

from mlxk.core.cache.listing import RemoteFile
from mlxk.core.cache.repository import Repository
from mlxk.core.fs.folders import entries, read_bytes

_PAYLOAD = re.compile(r"[0-9a-f]{64}")
_MARKER = ".huggingface-shared-blobs"


def link_target(link: Path | str) -> Path | None:
    """Follow one link, without resolving any other link on the way."""
    if not os.path.islink(link):
        return None
    return Path(os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link))))


def partial_downloads(repository: Repository) -> dict[Path, str]:
    """Map each unfinished file to the name of the blob that it would have become."""
    found = entries(f"{repository.path}/blobs")
    return {Path(e.path): e.name.partition(".")[0] for e in found if e.name.endswith(".incomplete")}


def partial_files(repository: Repository, file: RemoteFile) -> list[Path]:
    """List the unfinished downloads of `file` that hold any bytes, the longest last."""
    sizes = {}
    for entry in entries(f"{repository.path}/blobs"):
        if entry.name.startswith(f"{file.etag}.") and entry.name.endswith(".incomplete"):
            with suppress(FileNotFoundError):
                sizes[Path(entry.path)] = (
                    entry.is_file(follow_symlinks=False) and entry.stat().st_size
                )
    return sorted(filter(sizes.__getitem__, sizes), key=sizes.__getitem__)


def resumable_bytes(repository: Repository, file: RemoteFile) -> int:
    """Return how much of `file` an earlier, cut-off download has left."""
    with suppress(IndexError, FileNotFoundError):
        size = partial_files(repository, file)[-1].stat().st_size
        return size if size <= file.size else 0
    return 0


def has_content(repository: Repository, file: RemoteFile) -> bool:
    """Tell whether a blob of the right length is there to link to. Its hash is not checked."""
    places = [repository.path / "blobs" / file.etag]
    if file.xet_hash and _PAYLOAD.fullmatch(file.xet_hash):
        places.append(repository.path.parent / "blobs" / file.xet_hash[:2] / file.xet_hash)
    return any(place.is_file() and place.stat().st_size == file.size for place in places)


class SharedBlobStore:
    """The shared store of the cache at `root`. It is ignored unless it has its marker file."""

    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / "blobs"
        marker = self._folder / _MARKER
        self._valid = _is_plain(marker) and read_bytes(str(marker), 8) == b"1\n"
        self._valid &= not self._folder.is_symlink()
        self._links: dict[Path, set[Path]] | None = None

    def payload_of(self, link: Path) -> Path | None:
        """Return the store's file that a repository's blob links to, even if it is gone."""
        target = link_target(link) if self._valid else None
        if target is None or not _PAYLOAD.fullmatch(target.name):
            return None
        payload = self._folder / target.name[:2] / target.name
        same = os.path.realpath(target.parent) == os.path.realpath(payload.parent)
        return payload if same and not payload.parent.is_symlink() else None

    def payloads(self) -> list[Path]:
        return [
            Path(entry.path)
            for prefix in (entries(self._folder) if self._valid else ())
            if prefix.is_dir(follow_symlinks=False)
            for entry in entries(prefix.path)
            if _PAYLOAD.fullmatch(entry.name) and entry.name[:2] == prefix.name
        ]

    def users(self, payload: Path) -> set[Path] | None:
        """Return the links to `payload`, or None if they cannot be known. Hold its lock."""
        try:
            lines = read_bytes(f"{payload}.refs").decode().splitlines()
            listed = {self._root / line for line in lines if line}
            for link in listed:
                with suppress(FileNotFoundError, NotADirectoryError):
                    link.lstat()  # a link that cannot be seen may still be there
            known = listed | self._scanned().get(payload, set())
            return {link for link in known if self.payload_of(link) == payload}
        except (OSError, ValueError):
            return None

    def _scanned(self) -> dict[Path, set[Path]]:
        """Find links by a scan, since a copied or renamed model is in no list of users."""
        if self._links is None:
            self._links = {}
            for folder in entries(self._root):
                with suppress(PermissionError):
                    for blob in entries(f"{folder.path}/blobs"):
                        if blob.is_symlink() and (payload := self.payload_of(Path(blob.path))):
                            self._links.setdefault(payload, set()).add(Path(blob.path))
        return self._links


def _is_plain(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)
