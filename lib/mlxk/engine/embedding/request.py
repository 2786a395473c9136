"""The requests and results of the embedding and rerank engines. This module imports no MLX."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from mlxk.core.errors import Failure

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

BATCH_SIZE = 64

WINDOW = 512
"""The most texts that are sorted by length together. The engine never waits to have that many."""


@dataclass(frozen=True)
class EmbeddingRequest:
    """A text to embed.

    `instruct` describes the search task, for models whose queries take one. `tokens` replaces the
    text, and goes to the model as it is. `dimensions` shortens the vector.
    """

    text: str
    query: bool = False
    instruct: str | None = None
    tokens: list[int] | None = None
    dimensions: int | None = None

    @classmethod
    def of(cls, fields: Mapping[str, object]) -> Self:
        text, instruct = _text(fields, "text"), fields.get("instruct")
        if not isinstance(instruct, str | None):
            raise Failure("invalid_input", f"instruct must be a string, not {instruct!r:.80}")
        # Data sets have a "query" column too, so only the value true is the setting.
        return cls(text, fields.get("query") is True, instruct)


@dataclass(frozen=True)
class Embedding:
    """A unit vector, which is a list if it came from a server, and the number of tokens read."""

    values: "NDArray[np.float32] | list[float]"
    tokens: int
    truncated: bool
    unreadable: bool = False


@dataclass(frozen=True)
class RerankRequest:
    """A text to score against a query."""

    query: str
    text: str

    @classmethod
    def of(cls, fields: Mapping[str, object]) -> Self:
        return cls(_text(fields, "query"), _text(fields, "text"))


@dataclass(frozen=True)
class Relevance:
    """`score` is `logit` after the model's own activation, as sentence-transformers gives it."""

    score: float
    logit: float
    tokens: int
    truncated: bool
    unreadable: bool = False

    @property
    def probability(self) -> float:
        return sigmoid(self.logit)


def sigmoid(logit: float) -> float:
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))


def _text(fields: Mapping[str, object], name: str) -> str:
    text = fields.get(name)
    if not isinstance(text, str):
        raise Failure("invalid_input", f'a job needs a "{name}" that is a string')
    if not text.strip():
        raise Failure("invalid_input", f"the job's {name} is empty")
    return text
