"""The result of one job of mlxk-gen."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from mlxk.core.errors import Failure
from mlxk.engine.base import LoadedModel
from mlxk.engine.text.messages import ToolCall
from mlxk.engine.text.request import (
    Completion,
    Delta,
    FinishReason,
    GenerationRequest,
    ImageInfo,
    Timing,
    TokenLogprob,
    require_whole,
)

TextModel = LoadedModel[GenerationRequest, Delta | Completion]


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int


@dataclass(eq=False, repr=False)  # Generating more methods would add a millisecond to every call.
class Generated:
    id: object
    model: str
    hash: str | None
    text: str
    input: dict[str, object]
    finish_reason: FinishReason
    usage: Usage
    timing: Timing
    fingerprint: str
    reasoning: str | None = None
    json: object = ...  # None is the answer null.
    tool_calls: list[ToolCall] | None = None
    images: list[ImageInfo] | None = None
    probability: float | None = None
    probabilities: dict[str, float] | None = None
    logprobs: list[TokenLogprob] | None = None


def generated(
    id: object,
    fields: dict[str, object],
    fingerprint: str,
    model: TextModel,
    request: GenerationRequest,
    answer: Completion,
) -> Generated:
    """Make the record of an answer. One that is of no use when cut off raises `Failure`."""
    require_whole(request.settings, answer)
    schema = request.settings.schema
    return Generated(
        id,
        model.name,
        model.hash,
        answer.text,
        fields,
        answer.finish_reason,
        {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens},
        answer.timing,
        fingerprint,
        reasoning=answer.reasoning or None,
        json=... if schema is None or answer.tool_calls else _parsed(answer.text, schema),
        tool_calls=answer.tool_calls or None,
        images=answer.images or None,
        probability=(answer.probabilities or {}).get(answer.text),
        probabilities=answer.probabilities,
        logprobs=answer.logprobs,
    )


def _parsed(text: str, schema: dict[str, object]) -> object:
    from mlxk.engine.text.validation import parse_answer  # Most runs have no schema.

    return parse_answer(text, partial(_double, schema))


def _double(schema: dict[str, object], text: str) -> float:
    """Round a decimal, but never onto a bound that the schema excludes."""
    from decimal import Decimal  # Most runs have no schema.

    from mlxk.engine.text.schema import excluded_bounds

    if math.isinf(number := float(text)):  # A record would hold null in its place.
        remedy = "give the schema a minimum and a maximum, or ask for a string"
        raise Failure("invalid_input", f"the model's number {text:.80} is too large; {remedy}")
    if (side := Decimal(text).compare(Decimal(repr(number)))) and number in excluded_bounds(schema):
        return math.nextafter(number, math.inf * float(side))
    return number
