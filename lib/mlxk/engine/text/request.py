"""The request that a text engine takes, and the events that it gives back."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypedDict

from mlxk.core.errors import Failure
from mlxk.engine.text.messages import Message, ToolCall, checked_messages
from mlxk.engine.text.sampling_params import SamplingParams

FinishReason = Literal["stop", "length", "tool_calls"]

_MEDIA: tuple[Literal["images", "audio"], ...] = ("images", "audio")


class ImageFile(NamedTuple):
    name: str
    content: bytes


class AudioFile(NamedTuple):
    name: str
    content: bytes


class GenerationRequest(NamedTuple):
    messages: list[Message]
    settings: SamplingParams
    images: tuple[ImageFile, ...] = ()
    audio: tuple[AudioFile, ...] = ()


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


class Candidate(TypedDict):
    token: str
    logprob: float


class TokenLogprob(Candidate):
    """A token of the answer, with the likeliest tokens at its place."""

    top: list[Candidate]


class Delta(NamedTuple):
    """The next part of an answer. The parts add up to the whole."""

    text: str = ""
    reasoning: str = ""
    logprobs: list[TokenLogprob] | None = None

    @property
    def partial(self) -> bool:
        return True


class Completion(NamedTuple):
    """A finished answer.

    Two fields report faults of the model that the text does not show. `declared_end` is false if
    it stopped on a token that only the chat template knows, and `hidden_tokens` counts the special
    tokens that were left out of the text.

    `cached_tokens` counts the prompt's tokens that came from the prefix cache, and `stop_string`
    is the one that ended the answer. `probabilities` is set with choices, `logprobs` on request.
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
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    stop_string: str | None = None
    probabilities: dict[str, float] | None = None
    logprobs: list[TokenLogprob] | None = None


Event = Delta | Completion | Failure


def cut_off_remedy(settings: SamplingParams, tokens: int, limit: str = "max_tokens") -> str:
    """An answer that is cut off before `max_tokens` has used the room that the prompt left."""
    if tokens < settings.max_tokens:
        return "the model's context, or the memory for it, is full, so shorten the prompt"
    return f"raise {limit}"


def require_whole(settings: SamplingParams, completion: Completion) -> None:
    """Raise if the token limit cut off an answer that is of use only when it is whole."""
    if completion.finish_reason == "length" and settings.is_enforced:
        what = "tool call" if settings.forces_call else "JSON"
        end = completion.text and f", at {completion.text[-24:]!r}"
        count = completion.completion_tokens
        message = (
            f"the {what} was cut off after {count:,} tokens{end}; {cut_off_remedy(settings, count)}"
            ", or bound the schema with additionalProperties false, maxLength, "
            "maxItems, an integer's maximum or a decimal number's multipleOf"
        )
        raise Failure("invalid_input", message)


def request_fields(request: GenerationRequest) -> dict[str, object]:
    """A request as JSON. Defaults are left out, so an older server takes what it can honour."""
    settings = request.settings.changed()
    if request.audio:
        # An older server would pass over a new field, but it refuses a setting that is new to it.
        settings["audio"] = _encoded(request.audio)
    return {"messages": request.messages, "settings": settings, "images": _encoded(request.images)}


def _encoded(files: Iterable[ImageFile | AudioFile]) -> list[tuple[str, str]]:
    return [(file.name, b2a_base64(file.content, newline=False).decode()) for file in files]


def request_of(fields: dict[str, Any]) -> GenerationRequest:
    """Read what `request_fields` wrote. The sender is not trusted, so it is all checked again."""
    try:
        settings = fields["settings"]
        if unknown := settings.keys() - {"audio", *SamplingParams._fields}:
            raise Failure("invalid_input", f"this server is too old to know {min(unknown)}")
        images = tuple(ImageFile(*file) for file in _decoded(fields["images"]))
        audio = tuple(AudioFile(*file) for file in _decoded(settings.get("audio", ())))
        messages = checked_messages(fields["messages"])
        for message, given in zip(messages, fields["messages"], strict=True):
            for kind in _MEDIA:
                if count := int(given.get(kind, 0)):
                    message[kind] = count
        shown, heard = ([message.get(kind, 0) for message in messages] for kind in _MEDIA)
        if (sum(shown), sum(heard)) != (len(images), len(audio)) or min(shown + heard) < 0:
            raise ValueError("the messages do not show the files that came")
        return GenerationRequest(messages, SamplingParams().updated(settings), images, audio)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Failure("invalid_input", f"malformed request: {error}") from error


def _decoded(files: Iterable[tuple[str, str]]) -> list[tuple[str, bytes]]:
    return [(str(name), a2b_base64(data)) for name, data in files]
