"""Decides which models a request may name."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from mlxk.core.cache.repository import repositories
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home, workspace_names
from mlxk.core.models.lookup import ModelResolver, open_revision
from mlxk.core.models.names import ModelName, is_path
from mlxk.engine.tasks import TRANSCRIBE, Task
from mlxk.operations.describe import Model, describe_anyway
from mlxk.operations.transcribe import default_model

Job = TypeVar("Job")
Result = TypeVar("Result")


class ModelRegistry:
    """Offers the cache, the workspaces and the folders that the server was started with.

    With `any_folder` it offers every folder, which is for a server that only its owner can reach.
    """

    def __init__(
        self, preloaded: Sequence[str], aliases: Mapping[str, str], *, any_folder: bool = False
    ) -> None:
        self._given = {name: resolve(name) for name in (*preloaded, *aliases.values())}
        self.preloaded = [self._given[name] for name in preloaded]
        self._defaults, self._aliases, self._any_folder = preloaded, aliases, any_folder
        self._paths = {name for name in self._given if is_path(name)}
        self._paths |= {str(model.path) for model in self._given.values()}

    def find_for(self, task: Task[Job, Result], name: object) -> ModelFolder:
        """Find a model for a task. Without a name, it is the first preloaded one that suits."""
        if name is None:
            suitable = (n for n in self._defaults if traits.kind(self._given[n]) in task.kinds)
            name = next(suitable, None)
        if name is None and task == TRANSCRIBE:
            name = default_model()
        if not isinstance(name, str):
            raise Failure("invalid_input", "model must name a model; /v1/models lists them")
        model = self.find(name)
        task.require_kind(model)
        return model

    def find(self, name: str) -> ModelFolder:
        name = self._aliases.get(name, name)
        if is_path(name) and not self._offers(name):
            remedy = "a request cannot name a folder that was not given to mlxk-serve --model"
            raise _missing(name, remedy)
        try:
            return resolve(name)
        except Failure as failure:
            if failure.type != "model_not_found":
                raise
            # The usual message would tell which folders exist here.
            raise _missing(name, "it never downloads, so use mlxk-pull there") from None

    def _offers(self, path: str) -> bool:
        return self._any_folder or path in self._paths or path in _workspace_paths()

    def runnable(self) -> dict[str, Model]:
        """List the models that can run by their ids, preloaded ones first and aliases last."""
        everything = [
            *self.preloaded,
            *map(open_revision, repositories()),
            *(open_folder(workspace_home() / name) for name in workspace_names()),
        ]
        folders = {model.name: model for model in everything}
        for alias in self._aliases:
            with suppress(Failure):
                folders[alias] = self.find(alias)
        described = {id: describe_anyway(folder) for id, folder in folders.items()}
        return {id: model for id, model in described.items() if model.runtime_compatible}


def resolve(name: str) -> ModelFolder:
    return ModelResolver().find(ModelName.parse(name))


def _workspace_paths() -> list[str]:
    return [os.path.join(workspace_home(), name) for name in workspace_names()]


def _missing(name: str, remedy: str) -> Failure:
    name = name[:200]
    return Failure("model_not_found", f"the server has no model {name}; {remedy}", name=name)
