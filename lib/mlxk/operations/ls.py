"""List models, or select those that can go."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeVar

from mlxk.core.cache.repository import Repository, Sizes, by_identity, repository_sizes
from mlxk.core.cache.store import partial_downloads
from mlxk.core.health.own_files import has_own_weights
from mlxk.core.models.file_roles import is_weights
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.keep_list import KeepList, linking_copies, linking_workspace
from mlxk.core.models.lookup import all_models, revisions_of, whole_model
from mlxk.core.models.usage import last_read, last_used
from mlxk.core.progress import notices
from mlxk.operations.describe import Model, describe_anyway, last_modified
from mlxk.output import wording

Item = TypeVar("Item")

_RUN = 64
ORDERS: dict[str, Callable[[Model], str | int]] = {
    "name": lambda model: model.name.casefold(),
    "size": lambda model: model.size_bytes,
    "modified": lambda model: model.last_modified or "",
    "used": lambda model: model.last_used or "",
}


class Query(NamedTuple):
    pattern: str | None = None
    revisions: bool = False
    order: str | None = None
    unused: float | None = None
    budget: int | None = None
    keep: KeepList = KeepList()


def list_models(query: Query) -> Iterable[Model]:
    """Describe the selected models. Unless they are sorted, they stream in constant memory."""
    models: Iterable[ModelFolder] = (
        model for model in all_models(revisions=query.revisions) if _is_selected(model, query)
    )
    if query.budget is not None:
        models = _over_budget(models, query.budget, revisions=query.revisions)
    elif query.unused is not None:
        models = filter(_can_be_pulled_again, models)
    described = _in_runs(map(describe_anyway, _in_runs(models)))
    if query.order is None:
        return described
    return sorted(described, key=ORDERS[query.order], reverse=query.order != "name")


def _in_runs(items: Iterable[Item]) -> Iterator[Item]:
    """Work in batches, which keeps the processor's caches warm and wakes the reader less often."""
    rest = iter(items)
    while run := list(islice(rest, _RUN)):
        yield from run


def _is_selected(model: ModelFolder, query: Query) -> bool:
    if query.pattern and not _matches(model.name.casefold(), query.pattern.casefold()):
        return False
    if query.keep.protects(model):
        return False
    if query.unused is None and query.budget is None:
        return True
    if not model.repository or linking_workspace(model) or linking_copies(model):
        return False  # A selection feeds rm, and a workspace cannot be pulled again.
    return query.unused is None or time.time() - _last_wanted(model) >= query.unused


def _can_be_pulled_again(model: ModelFolder) -> bool:
    """This may hash weights, so it is asked last."""
    with suppress(OSError):
        return not has_own_weights(model)
    return False


def _matches(name: str, pattern: str) -> bool:
    if not set(pattern) & set("*?["):
        return pattern in name
    return fnmatchcase(name, pattern) or fnmatchcase(name.rpartition("/")[2], pattern)


def _last_wanted(model: ModelFolder) -> float:
    """Return when any revision was last loaded, read or downloaded; now, if that is unknown."""
    try:
        parts = (
            revisions_of(model.repository) if model.repository and model.scope == "model" else []
        )
        parts = parts or [replace(model)]
        times = [last_used(model), *map(last_modified, parts), *map(last_read, parts)]
        if model.repository:
            times += [path.lstat().st_mtime for path in partial_downloads(model.repository)]
    except OSError:
        return time.time()
    return max(filter(None, times), default=0)


def _recency(model: ModelFolder) -> tuple[float, float, float]:
    """Revisions tie on a read of the vocabulary that they share, so then their weights decide."""
    with suppress(OSError):
        copy = replace(model)
        others = by_identity(status for name, status in copy.files.items() if not is_weights(name))
        return _last_wanted(model), last_read(copy, others) or 0, last_used(model) or 0
    return time.time(), 0, 0


def _over_budget(
    candidates: Iterable[ModelFolder], budget: int, *, revisions: bool
) -> Iterator[ModelFolder]:
    """Yield the least recently used models until the rest fit. Shared bytes count once."""
    sizes: Sizes = {}
    users: Counter[tuple[int, int]] = Counter()
    for model in all_models(revisions=revisions):
        users.update(_held(model).keys())
        sizes |= _held(replace(model, scope="model"))
    total = sum(sizes.values())
    for model in sorted(candidates, key=_recency):
        if total <= budget:
            return
        if _lies_elsewhere(model) or not _can_be_pulled_again(model):
            continue
        held = _held(model)
        users.subtract(held.keys())
        total -= sum(size for identity, size in held.items() if not users[identity])
        yield replace(model)
    if total > budget:
        excess = wording.size(total - budget)
        notices.warning(f"the models that are kept or not selected exceed the budget by {excess}")


def _lies_elsewhere(model: ModelFolder) -> bool:
    """mlxk-rm deletes only the link to such a model's files, which frees nothing."""
    home, parts = model.repository and model.repository.path, ("", "blobs", "snapshots")
    return bool(home and any(os.path.islink(home / part) for part in parts))


def _held(model: ModelFolder) -> Sizes:
    with suppress(OSError):
        if _lies_elsewhere(model):
            return {}
        if model.repository and model.scope == "model":
            sizes = repository_sizes(model.repository)
            return {key: sizes[key] for key in sizes.keys() - _left_over(model.repository).keys()}
        if model.repository:
            return by_identity(replace(model).files.values()) | _loose(model.repository)
    return {}


@cache
def _loose(repository: Repository) -> Sizes:
    """Measure what belongs to no revision, such as a partial download. It goes with the last."""
    sizes = _held(whole_model(repository))
    for revision in revisions_of(repository):
        for identity in by_identity(revision.files.values()):
            sizes.pop(identity, None)
    return sizes


def _left_over(repository: Repository) -> Sizes:
    """Measure what killed removals have left, for which no other model must go."""
    if not (commits := repository.removals()):
        return {}
    from mlxk.core.cache.removal import Remover, blobs_used

    notices.warning_once(f"a killed removal left files of {repository.name}; run mlxk-prune")
    names = blobs_used(repository, list(map(repository.discarded, commits)))
    names -= blobs_used(repository, Remover(dry_run=True).snapshots(repository))
    blobs = (repository.path / "blobs" / name for name in names)
    return by_identity(blob.stat() for blob in blobs if blob.exists())
