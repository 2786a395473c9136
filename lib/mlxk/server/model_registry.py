"""The models that a request may name: those on this machine, and no folder but a preloaded one."""

import os

from mlxk.core.cache.repository import repositories
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.description import Model, describe_anyway
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home, workspace_names
from mlxk.core.models.lookup import ModelResolver, open_revision
from mlxk.core.models.names import ModelName, is_path
from mlxk.engine.tasks import EMBED, GENERATE, TRANSCRIBE
from mlxk.operations.transcribe import default_model


class ModelRegistry:
    def __init__(self, preloaded: list[str]) -> None:
        self.preloaded = [ModelResolver().find(ModelName.parse(name)) for name in preloaded]
        self._given = dict(zip(preloaded, self.preloaded, strict=True))
        self._paths = {name for name in preloaded if is_path(name)}
        self._paths |= {str(model.path) for model in self.preloaded}

    def find(self, name: object, kinds: tuple[traits.Kind, ...]) -> ModelFolder:
        """Without a name, the first preloaded model of the right kind."""
        if name is None:
            name = next((n for n, m in self._given.items() if traits.kind(m) in kinds), None)
        if name is None and "speech" in kinds:
            name = default_model()
        if not isinstance(name, str):
            raise Failure("invalid_input", "model must name a model; /v1/models lists them")
        if is_path(name) and not self._offers(name):
            remedy = "a request cannot name a folder unless mlxk-serve has it as --model"
            raise _missing(name, remedy)
        try:
            model = ModelResolver().find(ModelName.parse(name))
        except Failure as failure:
            if failure.type != "model_not_found":
                raise
            # The usual message would tell which folders exist here.
            raise _missing(name, "it never downloads, so use mlxk-pull there") from None
        for task in (GENERATE, EMBED, TRANSCRIBE):
            if task.kinds == kinds:
                task.require_kind(model)
        return model

    def _offers(self, path: str) -> bool:
        return path in self._paths or path in _workspace_paths()

    def runnable(self) -> list[Model]:
        """Preloaded models first."""
        everything = [
            *self.preloaded,
            *map(open_revision, repositories()),
            *(open_folder(workspace_home() / name) for name in workspace_names()),
        ]
        once = {model.name: model for model in everything}.values()
        return [model for model in map(describe_anyway, once) if model.runtime_compatible]


def _workspace_paths() -> list[str]:
    return [os.path.join(workspace_home(), name) for name in workspace_names()]


def _missing(name: str, remedy: str) -> Failure:
    name = name[:200]
    return Failure("model_not_found", f"the server has no model {name}; {remedy}", name=name)
