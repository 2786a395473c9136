"""The interface of every engine, whether its model runs in this process or on a server."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar
from zlib import crc32

from mlxk.core.errors import Failure
from mlxk.core.models.file_roles import SETTINGS, TEMPLATE, is_incidental
from mlxk.core.models.folder import ModelFolder

Request = TypeVar("Request", contravariant=True)
Result = TypeVar("Result", covariant=True)

_RESULTS = (".jsonl", ".ndjson", ".log")


class Engine(Protocol[Request, Result]):
    """Runs many requests, each under a key, and advances all of them one step at a time.

    `Result` covers the partial results too, such as the next piece of text. Only one thread may
    use an engine.
    """

    @property
    def has_room(self) -> bool:
        """Whether another request would help to keep the engine busy."""

    def submit(self, key: int, request: Request) -> None:
        """Take a request, or raise `Failure` if it cannot run."""

    def cancel(self, key: int) -> None:
        """Drop a request. Nothing more is reported for it."""

    def step(self) -> Sequence[tuple[int, Result | Failure]]:
        """Do a little work. Each request ends in one final result or one `Failure`."""


def is_partial(event: object) -> bool:
    """Whether more will follow for the same request. The classes of such events say so."""
    return getattr(event, "partial", False)


def _shaping_files(model: ModelFolder) -> list[tuple[str, int, int]]:
    """List the names, sizes and times of the files that can shape a model's answers."""
    return [
        (name, size, time)
        for name, size, time in model.stamps()
        if not (is_incidental(name) or name.startswith(".") or name.endswith(_RESULTS))
    ]


def _digest(files: Sequence[object]) -> str:
    import hashlib  # A server's client is spared this import.

    return hashlib.sha256(ascii(files).encode()).hexdigest()[:40]


def files_digest(model: ModelFolder) -> str:
    """This changes even for other files of the same size and time, but also for a mere copy."""
    files = _shaping_files(model)
    found = (model.files[name] for name, _, _ in files)
    return _digest([*files, *((s.st_ino, s.st_ctime_ns) for s in found if s)])


def _folder_digest(model: ModelFolder) -> str:
    """Nix and container images give all files one time, so it counts where links lead."""
    files = _shaping_files(model)
    paths = (str(model.path / name) for name, _, _ in files)
    return _digest([*files, *(real for path in paths if (real := os.path.realpath(path)) != path)])


def stamp_of(model: ModelFolder) -> str:
    """An edit in the cache changes it, and so does a repair, since damage gives wrong answers.

    After a slash come the names of the settings, since a model runs without some of them.
    """
    if not (model.repository and model.hash):
        return model.hash or _folder_digest(model)
    stamp = model.hash
    with suppress(OSError):
        stamp += model.repository.note(model.hash, "repaired").read_bytes().hex()
    touched = [file for file in _shaping_files(model) if _may_be_edited(model.path / file[0])]
    settings = sorted(n for n in model.files if n.rpartition("/")[2] in (*SETTINGS, TEMPLATE))
    return f"{stamp}{_digest(touched) if touched else ''}/{crc32(ascii(settings).encode()):08x}"


def _may_be_edited(path: Path) -> bool:
    """A downloaded file is a link, and is older than that link."""
    from mlxk.core.health.own_files import is_changed_text  # A server's client is spared it.

    with suppress(OSError):
        is_saved = not path.is_symlink() or path.stat().st_mtime > path.lstat().st_mtime
        return is_saved or is_changed_text(path)
    return True


def nan_failure() -> Failure:
    cause = "the model computes NaN, so its weights are damaged or overflow their type"
    return Failure("model_unhealthy", f"{cause}; check it with mlxk-health --deep")


class ModelIdentity(NamedTuple):
    """`stamp` changes with the model. It comes from the commit, or from a folder's files."""

    name: str
    hash: str | None
    stamp: str


class LoadedModel(NamedTuple, Generic[Request, Result]):
    """An engine, with the identity of the model that it runs."""

    name: str
    hash: str | None
    engine: Engine[Request, Result]
    stamp: str = ""

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(self.name, self.hash, self.stamp)

    @property
    def is_unedited(self) -> bool:
        """Whether this is a cached model that was neither edited nor repaired."""
        return self.stamp.partition("/")[0] == self.hash
