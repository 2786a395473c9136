"""Where the cache is, and one model's folder in it: its refs, revisions and size."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.core.fs.folders import (
    content_status,
    entries,
    is_folder,
    read_bytes,
    require_reachable,
    walk,
)

COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
NOTES = ".mlxk"
"""Our folder in a repository's. huggingface_hub ignores it, and removes it with the model."""
PARTS = ("blobs", "snapshots", "refs", "trees", ".no_exist", NOTES)

Note = Literal["json", "used", "pulling", "repaired", "pinned"]
_PREFIX = "models--"
REMOVING = ".removing-"


class Repository(NamedTuple):
    name: str
    path: Path

    @classmethod
    def named(cls, name: str) -> "Repository":
        """Return the place where `name` is or would be cached."""
        return cls(name, cache_root() / (_PREFIX + name.replace("/", "--")))

    def snapshot(self, commit: str) -> Path:
        return self.path / f"snapshots/{commit}"

    def note(self, commit: str, kind: Note) -> Path:
        """Return the path of one of the small files that we keep about a commit."""
        return self.path.joinpath(NOTES, f"{commit}.{kind}")

    def note_repair(self, commit: str) -> None:
        """Give the revision a new identity, since the damaged one may have given wrong answers."""
        replace_file(self.note(commit, "repaired"), os.urandom(8))

    def note_pin(self, commit: str) -> None:
        """Note that the commit was asked for by name, unless the cache is read-only."""
        with suppress(OSError):
            replace_file(self.note(commit, "pinned"), b"")

    def last_pinned(self, commit: str) -> float | None:
        note = self.note(commit, "pinned")
        return note.stat().st_mtime if note.exists() else None

    def noted(self, kind: Note) -> list[str]:
        """List the commits that have this kind of note."""
        notes = (entry.name.partition(".") for entry in entries(f"{self.path}/{NOTES}"))
        return [commit for commit, _, found in notes if found == kind and COMMIT.fullmatch(commit)]

    def discarded(self, commit: str) -> Path:
        """Return the path to which a snapshot is renamed when its removal begins."""
        return self.path / (REMOVING + commit)

    def removals(self) -> list[str]:
        """List the commits whose removal has begun and not ended."""
        names = (entry.name for entry in entries(self.path) if entry.name.startswith(REMOVING))
        return list(filter(COMMIT.fullmatch, (name.removeprefix(REMOVING) for name in names)))

    def is_being_removed(self, commit: str) -> bool:
        """Tell whether a revision is gone, although a killed removal may have left its refs."""
        hidden = os.access(f"{self.path}/{REMOVING}{commit}", os.F_OK)
        return hidden and not self.snapshot(commit).exists()

    def commits(self) -> list[str]:
        found = entries(f"{self.path}/snapshots")
        return [entry.name for entry in found if COMMIT.fullmatch(entry.name) and entry.is_dir()]

    def refs(self) -> dict[str, str]:
        """Map each branch or tag to its commit, ignoring files that hold no commit."""
        return {name: text for name, text in self._ref_texts() if COMMIT.fullmatch(text)}

    def broken_refs(self) -> list[str]:
        """List the branches and tags whose files name no commit, as after a crash."""
        texts = (
            pair for pair in self._ref_texts() if not os.path.basename(pair[0]).startswith(".")
        )
        return [name for name, text in texts if not COMMIT.fullmatch(text)]

    def _ref_texts(self) -> Iterator[tuple[str, str]]:
        for name, entry in walk(f"{self.path}/refs"):
            if not name.endswith(".tmp") and entry.is_file():
                text = read_bytes(entry.path, 256).decode(errors="replace")
                yield name, text.strip("\ufeff \t\r\n")

    def write_ref(self, ref: str, commit: str) -> None:
        """Write a ref without a newline, which huggingface_hub would read as part of it."""
        path = self.path / "refs" / checked_ref(ref)
        if not path.is_file() or path.read_bytes() != commit.encode():
            replace_file(path, commit.encode())

    def current(self, refs: dict[str, str]) -> str | None:
        """Return the commit that `main` names, or else the last one to arrive whole."""
        if "main" in refs and not self.is_being_removed(refs["main"]):
            return refs["main"]
        unfinished = self.noted("pulling")
        ranked = ((c not in unfinished, self.arrival(c), c) for c in self.commits())
        return max(ranked, default=(False, 0, None))[2]

    def arrival(self, commit: str) -> float:
        """Return when a revision got its last file, even if litter was added later."""
        snapshot = self.snapshot(commit)
        changed = os.stat(snapshot).st_mtime
        links = (entry.stat(follow_symlinks=False).st_mtime for _, entry in walk(snapshot))
        return min(changed, max(links, default=changed))


def is_inside(name: str) -> bool:
    """Tell whether an untrusted relative name stays below the folder that it is joined to."""
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def checked_ref(ref: str) -> str:
    if not is_inside(ref) or ref.endswith(".tmp"):
        raise Failure("invalid_input", f"{ref!r} is not the name of a branch or tag")
    return ref


def repositories() -> list[Repository]:
    """List every model's folder by name, whether the model is whole or not."""
    root = cache_root()
    require_reachable(root)
    return [
        Repository(entry.name.removeprefix(_PREFIX).replace("--", "/"), root / entry.name)
        for entry in entries(root)
        if entry.name.startswith(_PREFIX) and is_folder(entry.path)
    ]


def holds_snapshots(folder: Path) -> bool:
    """Tell whether a folder is that of a model in a cache, a cache, or an HF_HOME."""
    holders = ("snapshots", f"{_PREFIX}*/snapshots", f"hub/{_PREFIX}*/snapshots")
    return any(COMMIT.fullmatch(found.name) for h in holders for found in folder.glob(f"{h}/*"))


def _expanded(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))


def cache_root() -> Path:
    """Return the hub cache's folder. As in huggingface_hub, an empty variable counts as set."""
    env = os.environ
    caches = env.get("XDG_CACHE_HOME", os.path.join(os.path.expanduser("~"), ".cache"))
    home = _expanded(env.get("HF_HOME", os.path.join(caches, "huggingface")))
    legacy = env.get("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub"))
    return Path(_expanded(env.get("HF_HUB_CACHE", legacy))).absolute()


def hub_is_offline() -> bool:
    setting = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return setting.upper() in ("1", "ON", "YES", "TRUE")


Sizes = dict[tuple[int, int], int]
"""Maps a file's device and inode to its length, so that links to it count once."""


def by_identity(statuses: Iterable[os.stat_result | None]) -> Sizes:
    return {(s.st_dev, s.st_ino): s.st_size for s in statuses if s and stat.S_ISREG(s.st_mode)}


def repository_sizes(repository: Repository, known: tuple[str, Sizes] | None = None) -> Sizes:
    """Measure all revisions, partial downloads and the model's files in the shared store.

    `known` is a commit and the sizes of its files, which saves looking at them again.
    """
    commit, sizes = known or (None, {})
    seen = {inode for _, inode in sizes}
    snapshots = entries(f"{repository.path}/snapshots")
    folders = [f"{repository.path}/blobs", *(s.path for s in snapshots if s.name != commit)]
    unseen = [e for folder in folders for e in entries(folder, but=seen)]
    rest = [e for e in unseen if not e.is_dir(follow_symlinks=False)]
    rest += [e for top in unseen if top.is_dir(follow_symlinks=False) for _, e in walk(top.path)]
    return sizes | by_identity(map(content_status, rest))
