"""Every model on this machine. One that cannot be read never hides another."""

from collections.abc import Iterator
from contextlib import suppress

from mlxk.core.cache.repository import Repository, repositories
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import open_revision
from mlxk.core.models.workspaces import workspace_home, workspace_names


def all_models(*, revisions: bool = False) -> Iterator[ModelFolder]:
    """The cache by name, then the workspaces."""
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
    """The least that a record needs to name each of `all_models`."""
    cached = [{"name": repository.name, "location": "cache"} for repository in _by_name()]
    return cached + [{"name": name, "location": "workspace"} for name in workspace_names()]


def _by_name() -> list[Repository]:
    return sorted(repositories(), key=lambda repository: repository.name.casefold())


def revisions_of(repository: Repository) -> list[ModelFolder]:
    """Also those that a ref names and that are gone."""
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
    ]
