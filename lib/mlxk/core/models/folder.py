"""A model's files, in the cache, the workspace home or any other folder."""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from mlxk.core.cache.listing import Listing, read_listing
from mlxk.core.cache.repository import Repository
from mlxk.core.fs.folders import (
    content_status,
    data_home,
    entries,
    is_folder,
    read_bytes,
    require_reachable,
    stamp,
    walk,
)

_NOT_THE_MODEL = (".git/", ".cache/", ".hf_cache/")
_MODULE = re.compile(r"\d+_\w+")  # sentence-transformers names them so, as in 1_Pooling.
_FRONT_MATTER = re.compile(r"\ufeff?---\s*\n(.*?)(?:\n---|\Z)", re.DOTALL)


@dataclass(frozen=True)
class ModelFolder:
    """One revision in the cache, or a plain folder. `path` may not exist in a damaged cache."""

    name: str
    path: Path
    repository: Repository | None = None
    hash: str | None = None
    refs: tuple[str, ...] = ()
    scope: Literal["model", "revision"] = "model"
    expected: Listing | None = field(default=None, compare=False, repr=False)
    """A fresh listing from the hub, which replaces the stored one."""

    @property
    def location(self) -> Literal["cache", "workspace"]:
        return "cache" if self.repository else "workspace"

    @cached_property
    def files(self) -> dict[str, os.stat_result | None]:
        """Maps each relative name to the status of its content, or None for a dead link."""
        if self.repository and not self.hash:
            return {}
        return {
            name: content_status(entry)
            for name, entry in _entries(self.path)
            if self.repository or not name.startswith(_NOT_THE_MODEL)
        }

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.settings("config.json")

    @cached_property
    def listing(self) -> Listing | None:
        """The hub's file list for this revision, if the cache has stored it."""
        if self.expected or not (self.repository and self.hash):
            return self.expected
        return read_listing(self.repository, self.hash)

    @cached_property
    def derived(self) -> dict[str, Any]:
        """A memo in which other modules keep what they have worked out from these files."""
        return {}

    @cached_property
    def card(self) -> str:
        """The YAML at the head of the model card."""
        found = _FRONT_MATTER.match(self.read("README.md", 8192).decode(errors="replace"))
        return found[1] if found else ""

    def reading(self) -> AbstractContextManager[None]:
        """Keep mlxk-rm and mlxk-prune from deleting these files while they are being copied."""
        from mlxk.core.fs.deletion import folder_lock

        return folder_lock(self.repository.path if self.repository else self.path, self.name)

    def stamps(self) -> list[tuple[str, int, int]]:
        """List each file's name, size and modification time, by which a change can be noticed."""
        return sorted((name, *stamp(status)) for name, status in self.files.items() if status)

    def read(self, name: str, limit: int = -1) -> bytes:
        """Return a file's content, or nothing if it is missing or is not a regular file."""
        status = self.files.get(name)
        if not status or not stat.S_ISREG(status.st_mode):
            return b""
        return read_bytes(f"{self.path}/{name}", limit)

    def settings(self, name: str) -> dict[str, Any]:
        """Parse a JSON file. A missing or broken one gives {}, and health reports it."""
        try:
            # Not orjson: Transformers writes Infinity and NaN into configs.
            value = json.loads(self.read(name))
        except (ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {}


def _entries(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Of the links to folders, only a module's is entered, since others may lead anywhere."""
    for name, entry in walk(folder):
        yield name, entry
        if _MODULE.fullmatch(name) and is_folder(entry.path):
            yield from walk(entry.path, f"{name}/")


def workspace_home() -> Path:
    home = os.environ.get("MLXK_WORKSPACE_HOME") or data_home() / "models"
    return Path(os.path.abspath(os.path.expanduser(home)))


def workspace_names() -> list[str]:
    require_reachable(workspace_home())
    return [e.name for e in entries(workspace_home()) if e.name[0] != "." and is_folder(e.path)]


def open_folder(path: Path) -> ModelFolder:
    """Open a folder. One in the workspace home goes by its name there, any other by its path."""
    path = Path(os.path.abspath(path))
    return ModelFolder(path.name if path.parent == workspace_home() else str(path), path)
