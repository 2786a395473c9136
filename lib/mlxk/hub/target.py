"""Decides which revision a pull is about, and which refs will name it."""

from contextlib import suppress
from dataclasses import dataclass

from mlxk.core.cache.repository import Repository, checked_ref
from mlxk.core.errors import Failure
from mlxk.core.models.lookup import cached_commit
from mlxk.core.models.names import ModelName

_SHORTEST_PREFIX = 4


@dataclass(frozen=True)
class Target:
    """`revision` is what the hub is asked for, and `refs` are to name its answer."""

    repository: Repository
    revision: str
    refs: tuple[str, ...]

    @classmethod
    def of(cls, repository: Repository, wanted: ModelName, *, update: bool) -> "Target":
        if wanted.hash and not (wanted.revision or update):
            revision, refs = wanted.hash, wanted.refs
        else:
            followed = "main" if "main" in wanted.refs or not wanted.refs else wanted.refs[0]
            revision = wanted.revision or followed
            refs = (revision,)
        return cls(repository, revision, tuple(map(checked_ref, refs)))._expanded()

    def _expanded(self) -> "Target":
        cached = self.repository.refs()
        if self.revision not in cached and len(self.revision) >= _SHORTEST_PREFIX:
            with suppress(Failure):
                return self.at(cached_commit(self.repository, cached, self.revision))
        return self

    def at(self, commit: str) -> "Target":
        """Pin the target to its commit.

        A commit prefix that was asked for does not become a ref.
        """
        asked = self.revision.lower()
        is_prefix = len(asked) >= _SHORTEST_PREFIX and commit.startswith(asked)
        refs = tuple(ref for ref in self.refs if not (is_prefix and ref == self.revision))
        return Target(self.repository, commit, refs)

    def moves_a_ref(self) -> bool:
        cached = self.repository.refs()
        return any(cached.get(ref, self.revision) != self.revision for ref in self.refs)

    def refs_after(self) -> tuple[str, ...]:
        """List the commit's refs after the pull. It becomes `main` if no revision is yet."""
        cached = self.repository.refs()
        main = ["main"] * (cached.get("main") not in self.repository.commits())
        already = (ref for ref, commit in cached.items() if commit == self.revision)
        return tuple(sorted({*self.refs, *main, *already}))
