"""What an embedding engine is asked, and what it gives back."""

from dataclasses import dataclass
from typing import Any

from mlxk.core.errors import Failure

BATCH_SIZE = 64


WINDOW = 512
"""Texts sorted by length at a time. Only texts that have arrived count; none waits for it."""


@dataclass(frozen=True)
class EmbeddingRequest:
    """`instruct` describes the search task, for models whose queries take one."""

    text: str
    query: bool = False
    instruct: str | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "EmbeddingRequest":
        text, query, instruct = (fields.get(name) for name in ("text", "query", "instruct"))
        if not isinstance(text, str) or not text.strip():
            raise Failure("invalid_input", 'a job needs a "text" that is a string and not empty')
        if not isinstance(instruct, str | None):
            raise Failure("invalid_input", f"instruct must be a string, not {instruct!r:.80}")
        # Data sets have a "query" column too; only true is the setting.
        return cls(text, query is True, instruct)


@dataclass(frozen=True)
class Embedding:
    values: Any
    tokens: int
    truncated: bool
