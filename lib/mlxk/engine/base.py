"""The interface of every engine, whether its model runs in this process or on a server."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, Protocol, TypeVar

from mlxk.core.errors import Failure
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


def files_digest(model: ModelFolder) -> str:
    """Digest the names, sizes and times of the files that can shape a model's answers."""
    import hashlib  # A model in the cache has a commit, and is spared these imports.

    from mlxk.core.models.file_roles import is_incidental

    files = [
        (name, *rest)
        for name, *rest in model.stamps()
        if not (is_incidental(name) or name.startswith(".") or name.endswith(_RESULTS))
    ]
    return hashlib.sha256(ascii(files).encode()).hexdigest()[:40]


def stamp_of(model: ModelFolder) -> str:
    """A repair changes it too, since the damaged model may have given wrong answers."""
    if model.repository and model.hash:
        with suppress(OSError):
            return model.hash + model.repository.note(model.hash, "repaired").read_bytes().hex()
    return model.hash or files_digest(model)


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
