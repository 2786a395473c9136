"""What a loaded model looks like to a filter or the server, whether it is here or remote."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Engine(Protocol):
    """Takes jobs under keys and advances all of them in steps. One thread uses it."""

    @property
    def has_room(self) -> bool:
        """Whether another job would help to keep it busy."""

    def submit(self, key: int, request: Any) -> None:
        """Raises `Failure` for a job that it cannot take."""

    def cancel(self, key: int) -> None: ...

    def step(self) -> Sequence[tuple[int, Any]]:
        """Do a little work, while there are jobs. Each ends in one result or one `Failure`."""


def is_partial(event: object) -> bool:
    """Whether more will follow for the same job. Such events' classes say so."""
    return getattr(event, "partial", False)


@dataclass(frozen=True)
class LoadedModel:
    name: str
    hash: str | None
    engine: Engine
