"""What a transcription is asked for, and what it gives. All of it is plain JSON data."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, ClassVar, Self

from mlxk.core.errors import Failure

RATE = 16_000
"""Samples a second, as Whisper hears them."""


@dataclass(frozen=True)
class SpeechOptions:
    """One job's settings, under their flags' names."""

    language: str | None = None
    translate: bool = False
    prompt: str | None = None
    word_timestamps: bool = False
    no_context: bool = False
    temperature: float = 0.0

    @classmethod
    def of(cls, fields: Mapping[str, Any], defaults: Self | None = None) -> Self:
        """`defaults` with the settings among `fields`. Null is no setting, nor is any other key."""
        given = {name: fields[name] for name in vars(cls()) if fields.get(name) is not None}
        for name, value in given.items():
            if name in ("language", "prompt"):
                _require(isinstance(value, str), name, value, "text")
                given[name] = value.strip() or None
            elif name == "temperature":
                valid = type(value) in (int, float) and 0 <= value <= 1
                _require(valid, name, value, "a number from 0 to 1")
            else:
                _require(isinstance(value, bool), name, value, "true or false")
        if given.get("language") == "auto":
            given["language"] = None
        return replace(defaults or cls(), **given)


def _require(valid: bool, name: str, value: Any, wanted: str) -> None:
    if not valid:
        raise Failure("invalid_input", f"{name} must be {wanted}, not {value!r:.80}")


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    probability: float


@dataclass(frozen=True)
class Segment:
    """Segments follow each other without overlap, and each has a length and some text.

    `text` and each word keep their leading space, if their language has spaces, so that joining
    them needs no separator. The scores are those of the segment's window.
    """

    start: float
    end: float
    text: str
    words: list[Word] | None = None
    tokens: list[int] = field(default_factory=list)
    temperature: float = 0.0
    avg_logprob: float = 0.0
    compression_ratio: float = 0.0
    no_speech_prob: float = 0.0


@dataclass(frozen=True)
class TranscriptDelta:
    """The segments that became final in one step, often none. All before `position` is done."""

    partial: ClassVar[bool] = True
    segments: list[Segment]
    language: str | None
    position: float
    expected_duration: float | None = None


@dataclass(frozen=True)
class TranscriptEnd:
    """`language` is None if none was given or spoken. `warnings` say what the text may lack."""

    language: str | None
    duration: float
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SpeechRequest:
    """A whole recording: the engine's thread must never wait for a client."""

    audio: IO[bytes]
    options: SpeechOptions


Steps = Generator[TranscriptDelta | TranscriptEnd, None, None]
