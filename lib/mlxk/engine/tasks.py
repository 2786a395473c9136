"""The tasks that models do, each with the types of its requests and results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder

if TYPE_CHECKING:  # A tool imports the types of its own task only.
    from mlxk.engine.embedding.request import Embedding, EmbeddingRequest, Relevance, RerankRequest
    from mlxk.engine.speech.transcript import SpeechRequest, TranscriptDelta, TranscriptEnd
    from mlxk.engine.text.request import Completion, Delta, GenerationRequest

Request = TypeVar("Request")
Result = TypeVar("Result")


class Task(NamedTuple, Generic[Request, Result]):
    """A task has a route on the server, a tool, and the kinds of model that can do it."""

    route: str
    tool: str
    kinds: tuple[traits.Kind, ...]

    def require_kind(self, model: ModelFolder) -> None:
        """Refuse a model that is made for another task, and name the tool for that one."""
        kind = traits.kind(model)
        if other := next((task for task in _TASKS if kind in task.kinds and task != self), None):
            message = f"{model.name} is {'an' if kind[0] in 'aeiou' else 'a'} {kind} model"
            raise Failure("unsupported_model", f"{message}; use {other.tool}", name=model.name)


GENERATE: Task[GenerationRequest, Delta | Completion] = Task(
    "generate", "mlxk-gen", ("text", "vision")
)
EMBED: Task[EmbeddingRequest, Embedding] = Task("embed", "mlxk-embed", ("embedding",))
RERANK: Task[RerankRequest, Relevance] = Task("rerank", "mlxk-rank", ("reranker",))
TRANSCRIBE: Task[SpeechRequest, TranscriptDelta | TranscriptEnd] = Task(
    "transcribe", "mlxk-transcribe", ("speech",)
)
_TASKS = (GENERATE, EMBED, RERANK, TRANSCRIBE)
