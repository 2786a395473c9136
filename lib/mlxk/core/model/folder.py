"""A model's files, wherever they are."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from mlxk.core.cache.repository import Repository
from mlxk.core.folders import walk

_NOT_THE_MODEL = (".git/", ".cache/", ".hf_cache/")


@dataclass(frozen=True)
class ModelFolder:
    """One revision in the cache, or a plain folder. `path` may not exist in a damaged cache."""

    name: str
    path: Path
    repository: Repository | None = None
    hash: str | None = None
    refs: tuple[str, ...] = ()
    scope: Literal["model", "revision"] = "model"

    @property
    def location(self) -> Literal["cache", "workspace"]:
        return "cache" if self.repository else "workspace"

    @cached_property
    def files(self) -> dict[str, os.stat_result | None]:
        """Relative name to the status of its content; None for a link that leads nowhere."""
        if self.repository and not self.hash:
            return {}
        return {
            name: entry.stat() if os.path.exists(entry.path) else None
            for name, entry in walk(self.path)
            if self.repository or not name.startswith(_NOT_THE_MODEL)
        }

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.settings("config.json")

    def settings(self, name: str) -> dict[str, Any]:
        """The object in a JSON file; empty if it is missing or broken, which health reports."""
        if not self.files.get(name):
            return {}
        try:
            # Not orjson: Transformers writes Infinity and NaN into configs.
            value = json.loads((self.path / name).read_bytes())
        except (ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {}
