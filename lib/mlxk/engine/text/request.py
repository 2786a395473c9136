"""What an engine is asked, and what it gives back."""

import base64
import json
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from mlxk.core.errors import Failure
from mlxk.engine.text.sampling_params import SamplingParams

Message = dict[str, Any]
"""`role`, `content` (text), any tool fields, and `images`: how many of the request's it shows."""

FinishReason = Literal["stop", "length", "tool_calls"]

_ROLES = {"system": "system", "developer": "system"} | {r: r for r in ("user", "assistant", "tool")}


@dataclass(frozen=True)
class ImageFile:
    name: str
    content: bytes


@dataclass(frozen=True)
class GenerationRequest:
    messages: list[Message]
    settings: SamplingParams
    images: tuple[ImageFile, ...] = ()


@dataclass(frozen=True)
class Delta:
    """The next part of an answer. The parts add up to the whole."""

    partial: ClassVar[bool] = True
    text: str = ""
    reasoning: str = ""


@dataclass(frozen=True)
class Completion:
    """The last two fields are faults of the model that the answer does not show.

    `declared_end` is false if it stopped on a token that only the chat template knows, and
    `hidden_tokens` counts special tokens that were left out of the text.
    """

    text: str
    reasoning: str
    tool_calls: list[dict[str, Any]]
    finish_reason: FinishReason
    prompt_tokens: int
    completion_tokens: int
    timing: dict[str, float | None]
    images: list[dict[str, Any]]
    declared_end: bool = True
    hidden_tokens: int = 0


Event = Delta | Completion | Failure


def checked_messages(value: Any) -> list[Message]:
    """Messages in OpenAI's form, as chat templates want them."""
    if not isinstance(value, list) or not value:
        raise Failure("invalid_input", "messages must be a list of {role, content}, not empty")
    return [_message(message) for message in value]


def _message(message: Any) -> Message:
    if not isinstance(message, dict) or str(message.get("role")) not in _ROLES:
        raise Failure("invalid_input", "a message needs a role: system, user, assistant or tool")
    content, calls = message.get("content"), message.get("tool_calls")
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str) and not (content is None and calls):
        message = "a message's content must be text; a job lists its image files under images"
        raise Failure("invalid_input", message)
    checked: Message = {"role": _ROLES[message["role"]], "content": content or ""}
    checked |= {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    if calls:
        checked["tool_calls"] = _calls(calls)
    return checked


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _calls(calls: Any) -> list[dict[str, Any]]:
    """OpenAI sends arguments as a JSON string; templates take the object."""
    try:
        return [
            call | {"function": call["function"] | {"arguments": _object(call["function"])}}
            for call in calls
        ]
    except (TypeError, KeyError, ValueError):
        message = "tool_calls must be a list of {function: {name, arguments}} with JSON arguments"
        raise Failure("invalid_input", message) from None


def _object(function: dict[str, Any]) -> Any:
    arguments = function["arguments"]
    return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments


def request_fields(request: GenerationRequest) -> dict[str, Any]:
    return {
        "messages": request.messages,
        "settings": vars(request.settings),
        "images": [[i.name, base64.b64encode(i.content).decode()] for i in request.images],
    }


def request_of(fields: dict[str, Any]) -> GenerationRequest:
    """The sender is not trusted: everything is checked again."""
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
        shown = [m | {"images": n} if n else m for m, n in zip(messages, counts, strict=True)]
        return GenerationRequest(shown, SamplingParams().updated(fields["settings"]), images)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Failure("invalid_input", f"malformed request: {error}") from error
