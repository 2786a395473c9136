"""Generate text: the one engine behind mlxk-gen, mlxk-chat, mlxk-bench and the server."""

import json
from dataclasses import dataclass
from typing import Any

from mlxk.engine.base import LoadedModel
from mlxk.engine.text.request import Completion, Delta, GenerationRequest

TextModel = LoadedModel[GenerationRequest, Delta | Completion]


@dataclass(frozen=True)
class Generated:
    id: Any
    model: str
    hash: str | None
    text: str
    input: dict[str, Any]
    finish_reason: str
    usage: dict[str, int]
    timing: dict[str, float | None]
    reasoning: str | None = None
    json: Any = None
    tool_calls: list[dict[str, Any]] | None = None
    images: list[dict[str, Any]] | None = None


def generated(
    id: Any,
    fields: dict[str, Any],
    model: TextModel,
    request: GenerationRequest,
    answer: Completion,
) -> Generated:
    whole_json = request.settings.schema is not None and answer.finish_reason == "stop"
    return Generated(
        id,
        model.name,
        model.hash,
        answer.text,
        fields,
        answer.finish_reason,
        {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens},
        answer.timing,
        answer.reasoning or None,
        json.loads(answer.text, parse_int=_integer) if whole_json else None,
        answer.tool_calls or None,
        answer.images or None,
    )


def _integer(digits: str) -> int | float:
    """A schema's `integer` has no bound, but a record's has 64 bits."""
    return int(digits) if len(digits) < 19 else float(digits)
