"""Finds the source of a clone or conversion, and builds the record of a copied or moved model."""

from collections.abc import Callable
from dataclasses import dataclass

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.operations.describe import Model, describe


@dataclass(frozen=True, kw_only=True)
class Transferred(Model):
    action: str
    source: str


def transferred(model: ModelFolder, action: str, source: str) -> Transferred:
    return Transferred(**vars(describe(model)), action=action, source=source)


def short_name(model_name: str) -> str:
    """Name a model for the workspace home, without its organisation or a leading dot."""
    return model_name.rpartition("/")[2].lstrip(".")


def find_source(wanted: ModelName, result_name: Callable[[str], str]) -> ModelFolder:
    """Find a model. An earlier run's result does not make the same words ambiguous."""
    resolver = ModelResolver()
    try:
        return resolver.find(wanted)
    except Failure as failure:
        matches: list[str] = failure.details.get("matches", [])
        rest = set(matches) - {name for m in matches if (name := result_name(m)) != m}
        if len(rest) != 1:
            raise
        return resolver.find(ModelName(rest.pop(), wanted.revision))
