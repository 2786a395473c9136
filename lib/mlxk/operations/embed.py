"""Embed texts."""

from dataclasses import dataclass
from typing import Any

from mlxk.core.models import traits
from mlxk.core.progress import UNWATCHED, Progress
from mlxk.engine.base import LoadedModel
from mlxk.engine.embedding.engine import EmbeddingEngine
from mlxk.engine.embedding.request import Embedding, EmbeddingRequest
from mlxk.engine.memory_plan import LoadOptions, plan_load
from mlxk.operations.load import ready_model

KINDS: tuple[traits.Kind, ...] = ("embedding",)

EmbeddingModel = LoadedModel[EmbeddingRequest, Embedding]


@dataclass(frozen=True)
class Embedded:
    id: Any
    model: str
    hash: str | None
    text: str
    input: dict[str, Any]
    embedding: Any
    truncated: bool


def start(name: str, load: LoadOptions, width: int, progress: Progress = UNWATCHED) -> LoadedModel:
    model = ready_model(name, KINDS, load, progress)
    engine = EmbeddingEngine(model, plan_load(model, load), width, trusted=load.trust_remote_code)
    return LoadedModel(model.name, model.hash, engine)
