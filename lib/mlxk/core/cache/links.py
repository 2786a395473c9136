"""Follows the symbolic links by which a folder may lead into the cache."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from mlxk.core.cache.repository import COMMIT, Repository, cache_root


def links(folder: str) -> Iterator[tuple[str, str]]:
    """Yield the folder and the target of each link under `folder`."""
    for top, *names in os.walk(folder):
        for name in chain(*names):
            with suppress(OSError):  # It is no link, or another run has just deleted it.
                yield top, os.readlink(os.path.join(top, name))


@cache
def places(path: str) -> list[Path]:
    """List where a path leads and, if that is a folder, where its links lead, and so on."""
    reached, on_the_way, pending = set[str](), set[str](), [path]
    root = cache_root().resolve()
    while pending:
        place = pending.pop()
        # A snapshot's file may lead out of its model, into the store that models share.
        with suppress(OSError):
            while os.path.isfile(place) and os.path.islink(place):
                on_the_way.add(folder := os.path.realpath(os.path.dirname(place)))
                place = os.path.join(folder, os.readlink(place))
        if (real := os.path.realpath(place)) not in reached:
            reached.add(real)
            # A link to / or the home folder protects the whole cache without a search.
            if os.path.isdir(real) and (place == path or not root.is_relative_to(real)):
                pending += [os.path.join(top, target) for top, target in links(real)]
    return list(map(Path, reached | on_the_way))


def linked_revisions(folder: str) -> set[tuple[Repository, str]]:
    """Find the cached revisions that a folder is or links into. A blob may belong to any."""
    found, root = set(), cache_root()
    for place in places(folder):
        for inner in (place, *place.parents):
            is_snapshot = inner.parent.name == "snapshots" and COMMIT.fullmatch(inner.name)
            if is_snapshot or (inner.parent.name == "blobs" and inner == place):
                home = inner.parents[1]
                is_listed = (root / home.name).resolve() == home
                repository = Repository(home.name, root / home.name if is_listed else home)
                found.add((repository, inner.name if is_snapshot else ""))
    exact = {(repository, commit) for repository, commit in found if commit}
    vague = {repository for repository, _ in found} - {repository for repository, _ in exact}
    return exact | {(repository, c) for repository in vague for c in repository.commits()}
