"""What the hub said a revision holds, kept for checks without the network.

huggingface_hub keeps such a listing in `trees/`. We read that, but write ours apart: offline, the
library refuses a snapshot that lacks any file in its own, and we leave out duplicate weights.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from mlxk.core.cache.repository import NOTES, Repository
from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.core.fs.folders import read_bytes

_VERSION = 1


class Published(NamedTuple):
    """One file on the hub. `blob_id` is git's name for it, or for its LFS pointer."""

    size: int
    blob_id: str
    lfs_sha256: str | None = None
    xet_hash: str | None = None

    @property
    def etag(self) -> str:
        """The name of its blob, unless a mirror has names of its own."""
        return self.lfs_sha256 or self.blob_id


class Listing(NamedTuple):
    """`files` is the whole commit; `needed`, those that a pull took so that the model runs."""

    files: dict[str, Published]
    needed: tuple[str, ...] = ()


def read_listing(repository: Repository, commit: str) -> Listing | None:
    ours = _load(f"{repository.path}/{NOTES}/{commit}.json")
    if isinstance(version := ours.get("format_version"), int) and version > _VERSION:
        message = f"{repository.name} was pulled by a newer mlxk; upgrade this one"
        raise Failure("unsupported_model", message, name=repository.name)
    return _parse(ours) or _parse(_load(f"{repository.path}/trees/{commit}.json"))


def write_listing(
    repository: Repository, commit: str, files: dict[str, Published], needed: Iterable[str]
) -> None:
    content = {
        "format_version": _VERSION,
        "files": {name: file._asdict() for name, file in files.items()},
        "needed": sorted(needed),
    }
    replace_file(repository.note(commit, "json"), orjson.dumps(content))


def _load(path: str) -> dict[str, Any]:
    try:
        content = orjson.loads(read_bytes(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError, ValueError):
        return {}  # the library leaves its listings readable by their owner alone
    return content if isinstance(content, dict) else {}


def _parse(content: dict[str, Any]) -> Listing | None:
    if content.get("format_version") != _VERSION:
        return None
    try:
        files = {
            name: Published(int(f["size"]), f["blob_id"], f.get("lfs_sha256"), f.get("xet_hash"))
            for name, f in content["files"].items()
        }
        return Listing(files, tuple(content.get("needed", ()))) if files else None
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
