"""The request that a text engine takes, and the events that it gives back."""

import base64
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypedDict

from mlxk.core.errors import Failure
from mlxk.engine.text.messages import Message, ToolCall, checked_messages
from mlxk.engine.text.sampling_params import SamplingParams

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class ImageFile:
    name: str
    content: bytes


@dataclass(frozen=True)
class GenerationRequest:
    messages: list[Message]
    settings: SamplingParams
    images: tuple[ImageFile, ...] = ()


class Timing(TypedDict):
    seconds: float
    first_token_seconds: float
    tokens_per_second: float | None


class Position(TypedDict):
    latitude: float
    longitude: float


class Exif(TypedDict):
    time: str | None
    gps: Position | None
    camera: str | None


class ImageInfo(TypedDict):
    file: str
    width: int
    height: int
    exif: Exif


@dataclass(frozen=True)
class Delta:
    """The next part of an answer. The parts add up to the whole."""

    partial: ClassVar[bool] = True
    text: str = ""
    reasoning: str = ""


@dataclass(frozen=True)
class Completion:
    """A finished answer.

    Two fields report faults of the model that the text does not show. `declared_end` is false if
    it stopped on a token that only the chat template knows, and `hidden_tokens` counts the special
    tokens that were left out of the text.
    """

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    prompt_tokens: int
    completion_tokens: int
    timing: Timing
    images: list[ImageInfo]
    declared_end: bool = True
    hidden_tokens: int = 0


Event = Delta | Completion | Failure


def request_fields(request: GenerationRequest) -> dict[str, object]:
    """A request as JSON. Defaults are left out, so an older server takes what it can honour."""
    return {
        "messages": request.messages,
        "settings": request.settings.changed(),
        "images": [[i.name, base64.b64encode(i.content).decode()] for i in request.images],
    }


def request_of(fields: dict[str, Any]) -> GenerationRequest:
    """Read what `request_fields` wrote. The sender is not trusted, so it is all checked again."""
    try:
        if unknown := fields["settings"].keys() - vars(SamplingParams()).keys():
            raise Failure("invalid_input", f"this server is too old to know {min(unknown)}")
        images = tuple(
            ImageFile(str(name), base64.b64decode(data)) for name, data in fields["images"]
        )
        messages = checked_messages(fields["messages"])
        counts = [int(message.get("images", 0)) for message in fields["messages"]]
        if sum(counts) != len(images) or min(counts) < 0:
            raise ValueError("the messages do not show the images that came")
        for message, count in zip(messages, counts, strict=True):
            if count:
                message["images"] = count
        return GenerationRequest(messages, SamplingParams().updated(fields["settings"]), images)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Failure("invalid_input", f"malformed request: {error}") from error
