"""Clear the cache of what no model needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mlxk.core.cache.location import cache_root
from mlxk.core.cache.removal import Remover
from mlxk.core.cache.repository import repositories
from mlxk.core.errors import Failure, as_failure
from mlxk.core.models.keep_list import Keep
from mlxk.operations.leftovers import Kind, Leftover, clear_repository, clear_staging, clear_store


@dataclass(frozen=True)
class Pruned:
    """`name` is None for what lies outside any model's folder."""

    name: str | None
    hash: str | None
    kind: Kind
    path: Path
    action: Literal["deleted"]
    freed_bytes: int
    dry_run: bool = False


def prune(keep: Keep, *, dry_run: bool) -> Iterator[Pruned | Failure]:
    """Trouble with one model is yielded, and the rest go on."""
    remover = Remover(dry_run=dry_run)

    def report(name: str | None, cleared: Iterable[Leftover]) -> Iterator[Pruned | Failure]:
        try:
            for one in cleared:
                yield Pruned(
                    name, one.hash, one.kind, one.path, "deleted", one.freed_bytes, dry_run
                )
        except Exception as error:
            yield as_failure(error).about(name=name)

    for repository in repositories():
        yield from report(repository.name, clear_repository(repository, keep, remover))
    yield from report(None, clear_staging(cache_root(), remover))
    yield from report(None, clear_store(remover))
