"""One model's folder in the cache: its refs and revisions."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from mlxk.core.cache.location import cache_root
from mlxk.core.folders import entries, walk

COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_PREFIX = "models--"


@dataclass(frozen=True)
class Repository:
    name: str
    path: Path

    @classmethod
    def named(cls, name: str) -> "Repository":
        """Where `name` is or would be cached."""
        return cls(name, cache_root() / (_PREFIX + name.replace("/", "--")))

    def snapshot(self, commit: str) -> Path:
        return self.path / "snapshots" / commit

    def commits(self) -> list[str]:
        found = entries(self.path / "snapshots")
        return [entry.name for entry in found if COMMIT.fullmatch(entry.name) and entry.is_dir()]

    def refs(self) -> dict[str, str]:
        """Branch or tag to commit. A file that holds no commit is no ref."""
        refs = {}
        for name, entry in walk(self.path / "refs"):
            if name.endswith(".tmp") or not entry.is_file():
                continue
            with open(entry.path, "rb") as file:
                commit = file.read(256).decode("utf-8-sig", "replace").strip()
            if COMMIT.fullmatch(commit):
                refs[name] = commit
        return refs

    def current(self, refs: dict[str, str]) -> str | None:
        """The commit `main` names; without that ref, the revision that arrived last."""
        if "main" in refs:
            return refs["main"]
        return max(self.commits(), key=lambda c: os.stat(self.snapshot(c)).st_mtime, default=None)


def repositories() -> list[Repository]:
    """Every model folder, whole or not, by name. A missing cache has none."""
    root = cache_root()
    return [
        Repository(entry.name.removeprefix(_PREFIX).replace("--", "/"), root / entry.name)
        for entry in entries(root)
        if entry.name.startswith(_PREFIX) and entry.is_dir()
    ]
