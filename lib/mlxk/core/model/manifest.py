"""A workspace's manifest, mlxk-workspace(5): where it came from and what it held when made."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from mlxk.core.errors import Failure
from mlxk.core.model.folder import ModelFolder
from mlxk.core.progress import UNWATCHED, Progress

MANIFEST = ".mlxk-manifest.json"
KNIFE_MANIFEST = ".mlxk_workspace.json"
_FORMAT, _VERSION = "mlxk-workspace", 1
_WEIGHTS = (".safetensors", ".npz", ".bin", ".gguf")
_LARGEST_QUICK_HASH = 32 << 20


@dataclass(frozen=True)
class Content:
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    source: str
    commit: str | None
    steps: list[dict[str, Any]]
    files: dict[str, Content]


def has_manifest(path: Path) -> bool:
    """Whether mlxk or MLX-Knife made this folder."""
    return (path / MANIFEST).is_file() or (path / KNIFE_MANIFEST).is_file()


def read_manifest(path: Path) -> Manifest | None:
    """Our manifest in the folder `path`, if it has one. A broken or newer one is a `Failure`."""
    try:
        found = orjson.loads((path / MANIFEST).read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if found["format"] == _FORMAT and found["version"] > _VERSION:
            message = f"has format version {found['version']}; upgrade mlxk to read it"
            raise Failure("invalid_input", f"{MANIFEST} {message}", file=MANIFEST)
        files = {name: Content(f["size"], f["sha256"]) for name, f in found["files"].items()}
        return Manifest(found["source"], found["commit"], found["steps"], files)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise Failure("invalid_input", f"{MANIFEST} is broken", file=MANIFEST) from None


def origin(model: ModelFolder) -> str | None:
    """What a workspace was made from, as name@commit where the commit is known."""
    if model.repository:
        return None
    ours, theirs = model.settings(MANIFEST), model.settings(KNIFE_MANIFEST)
    name = ours.get("source") if ours else theirs.get("source_repo")
    commit = ours.get("commit") if ours else theirs.get("source_revision")
    if not isinstance(name, str):
        return None
    return f"{name}@{commit}" if commit and isinstance(commit, str) else name


def edits(
    model: ModelFolder, *, deep: bool = False, progress: Progress = UNWATCHED
) -> list[tuple[str, str]]:
    """Each file that differs from the manifest, and how. Only `deep` reads the weights."""
    try:
        manifest = None if model.repository else read_manifest(model.path)
    except Failure as failure:
        return [(MANIFEST, failure.message)]
    if manifest is None:
        return []
    found = []
    for name in sorted({*manifest.files, *model.files} - {MANIFEST, KNIFE_MANIFEST}):
        status, made = model.files.get(name), manifest.files.get(name)
        if made is None:
            found.append((name, f"{name} was added since the workspace was made"))
        elif status is None:
            found.append((name, f"{name} was removed since the workspace was made"))
        elif status.st_size != made.size:
            found.append((name, f"{name} was changed since the workspace was made"))
        elif deep or (made.size <= _LARGEST_QUICK_HASH and not name.endswith(_WEIGHTS)):
            with open(model.path / name, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != made.sha256:
                    found.append((name, f"{name} was changed since the workspace was made"))
    return found
