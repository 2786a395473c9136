"""Embed texts."""

from dataclasses import dataclass
from typing import Any

from mlxk.engine.base import LoadedModel
from mlxk.engine.embedding.request import Embedding, EmbeddingRequest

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
