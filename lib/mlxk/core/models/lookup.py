"""Finds one model by its name, or all models on this machine, without the network."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from mlxk.core.cache.repository import Repository, holds_snapshots, repositories
from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home, workspace_names
from mlxk.core.models.lookup_failures import ambiguous, misplaced_cache, not_found
from mlxk.core.models.names import ModelName, is_path
from mlxk.core.progress import notices

Place = Repository | Path


class ModelResolver:
    """Resolves names to models. It lists this machine's models once, and again after a miss."""

    def __init__(self) -> None:
        self._places: dict[str, list[Place]] = {}

    def find(self, wanted: ModelName, *, exact: bool = False) -> ModelFolder:
        place = self.place(wanted, exact=exact)
        if isinstance(place, Repository):
            return open_revision(place, wanted.wanted, whole=wanted.whole)
        if wanted.revision:  # a record's `hash` is no revision of a folder, and is ignored
            message = f"{wanted.name} is a folder and has no revisions; drop @{wanted.revision}"
            raise Failure("hash_not_found", message, name=wanted.name)
        return open_folder(place)

    def place(self, wanted: ModelName, *, exact: bool = False) -> Place:
        """Return the repository or folder that a name means."""
        name = wanted.name
        if is_path(name):
            if not os.path.isdir(name):
                raise Failure("model_not_found", f"{name} is not a folder", name=name)
            _refuse_cache_folder(Path(name))
            return Path(name)
        # A record's name is already whole: it must not come to mean another model.
        place = self._match(wanted, 1 if exact else 2 if wanted.location else None)
        if place is None:
            raise not_found(wanted, exact, self._places)
        guessed = name != place.name and not wanted.is_full
        if guessed and os.path.isfile(f"{name}/config.json"):
            message = f"{name} could be {place.name} or the folder here; write that, or ./{name}"
            raise Failure("ambiguous_match", message, name=name, matches=[place.name, f"./{name}"])
        return place

    def spelled(self, wanted: ModelName) -> Place | None:
        """Find the model with this whole name, in any letter case or under mlx-community."""
        return self._match(wanted, 2 if wanted.location else 3)

    def _match(self, wanted: ModelName, rules: int | None) -> Place | None:
        if wanted.name not in self._places:
            self._list()
        places = self._places  # another thread may list them again
        for rule in _rules(wanted)[:rules]:
            found = [
                (known, place)
                for known in rule(places)
                for place in places[known]
                if wanted.location != ("cache" if isinstance(place, Path) else "workspace")
            ]
            if len(found) == 1:
                return found[0][1]
            if found:
                raise ambiguous(wanted.name, found)
        return None

    def _list(self) -> None:
        places: dict[str, list[Place]] = {found.name: [found] for found in repositories()}
        home = workspace_home()
        for name in workspace_names():
            places.setdefault(name, []).append(home / name)
        self._places = places


def _refuse_cache_folder(path: Path) -> None:
    """Its files lie further down, where a check would pass over what they lack."""
    if not os.path.lexists(path / "config.json") and holds_snapshots(path):
        remedy = "name a model as mlxk-ls shows it, or a folder under snapshots"
        message = f"{path} is a folder of a cache, and not a model; {remedy}"
        raise Failure("invalid_input", message, name=str(path))


def _rules(wanted: ModelName) -> list[Callable[[dict[str, list[Place]]], list[str]]]:
    """List the ways to match a name, strictest first. A full org/name is never taken as a part."""
    name, folded = wanted.name, wanted.name.casefold()
    rules: list[Callable[[dict[str, list[Place]]], list[str]]] = [
        lambda names: [name] if name in names else [],
        lambda names: [n for n in names if n.casefold() == folded],
        lambda names: [n for n in names if n.casefold() == f"mlx-community/{folded}"],
        lambda names: [n for n in names if folded in n.casefold()],
    ]
    return rules[:2] if wanted.is_full else rules


def open_revision(
    repository: Repository, revision: str | None = None, *, whole: bool = True
) -> ModelFolder:
    """Open a cached revision by ref, commit or commit prefix; the current one by default."""
    refs = repository.refs()
    commit = cached_commit(repository, refs, revision) if revision else repository.current(refs)
    return ModelFolder(
        repository.name,
        repository.snapshot(commit) if commit else repository.path,
        repository,
        commit,
        tuple(ref for ref, target in refs.items() if target == commit),
        "model" if whole else "revision",
    )


def cached_commit(repository: Repository, refs: dict[str, str], revision: str) -> str:
    """Return the commit that a ref or a prefix means, even if its removal has begun."""
    if revision in refs:
        return refs[revision]
    name = repository.name
    known = {*repository.commits(), *refs.values(), *repository.removals()}
    matches = sorted(commit for commit in known if commit.startswith(revision.lower()))
    if len(matches) > 1:
        message = f"{len(matches)} revisions of {name} start with {revision}; give more digits"
        raise Failure("ambiguous_match", message, name=name, matches=matches)
    if not matches:
        message = f"{name} has no cached revision {revision}; see mlxk-ls --revisions"
        if repository.removals():
            message += ", and mlxk-prune frees what a killed removal has left"
        if revision in repository.broken_refs():
            message = f"refs/{revision} of {name} is damaged; run: mlxk-pull {name}@{revision}"
        raise Failure("hash_not_found", message, name=name)
    return matches[0]


def all_models(*, revisions: bool = False) -> Iterator[ModelFolder]:
    """Yield the cached models by name, then the workspaces."""
    for repository in _by_name():
        found = []
        with suppress(OSError):
            found = revisions_of(repository) if revisions else []
        yield from found or [whole_model(repository)]
    home = workspace_home()
    for name in workspace_names():
        yield ModelFolder(name, home / name)


def whole_model(repository: Repository) -> ModelFolder:
    try:
        return open_revision(repository)
    except OSError:  # whoever reads this model meets the error again, and reports it
        return ModelFolder(repository.name, repository.path, repository)


def all_names() -> list[dict[str, str]]:
    """Return a minimal record that names each of `all_models`."""
    cached = [{"name": repository.name, "location": "cache"} for repository in _by_name()]
    return cached + [{"name": name, "location": "workspace"} for name in workspace_names()]


def _by_name() -> list[Repository]:
    found = sorted(repositories(), key=lambda repository: repository.name.casefold())
    if not found and (remedy := misplaced_cache()):
        notices.warning_once(f"the cache is empty; {remedy}")
    return found


def revisions_of(repository: Repository) -> list[ModelFolder]:
    """Open every revision, including those that a ref names but that are gone."""
    refs = repository.refs()
    return [
        ModelFolder(
            repository.name,
            repository.snapshot(commit),
            repository,
            commit,
            tuple(ref for ref in refs if refs[ref] == commit),
            "revision",
        )
        for commit in sorted({*repository.commits(), *refs.values()})
        if not repository.is_being_removed(commit)
    ]
