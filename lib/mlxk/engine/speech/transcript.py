"""The requests and events of transcription. This module imports no model library."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, ClassVar, Self

from mlxk.core.errors import Failure

RATE = 16_000
"""The sample rate that every recording is converted to."""
MIN_LOGPROB = -1.0
"""Whisper's authors take a window with a lower `avg_logprob` for a guess."""


@dataclass(frozen=True)
class SpeechOptions:
    """The settings of one job. They have the names of the job's fields."""

    language: str | None = None
    translate: bool = False
    prompt: str | None = None
    word_timestamps: bool = False
    no_context: bool = False
    temperature: float = 0.0
    audio_track: str | None = None
    """The number, from 1, or the language tag of the track to transcribe."""
    raw_rate: int | None = None
    """The sample rate, if the recording is 16-bit mono samples without a header."""

    @classmethod
    def of(cls, fields: Mapping[str, object], defaults: Self | None = None) -> Self:
        """Override `defaults` with the settings among `fields`, ignoring nulls and other keys."""
        given: dict[str, Any] = {n: fields[n] for n in vars(cls()) if fields.get(n) is not None}
        for name, value in given.items():
            if name == "audio_track":
                valid = type(value) in (int, str) and bool(str(value).strip())
                _require(valid, name, value, "a number from 1 or a language tag")
                given[name] = str(value).strip()
            elif name == "raw_rate":
                valid = type(value) is int and 4000 <= value <= 384_000
                _require(valid, name, value, "a sample rate from 4000 to 384000")
            elif name in ("language", "prompt"):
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


def _require(valid: bool, name: str, value: object, wanted: str) -> None:
    if not valid:
        raise Failure("invalid_input", f"{name} must be {wanted}, not {value!r:.80}")


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    probability: float | None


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

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


@dataclass(frozen=True)
class TranscriptEnd:
    """`language` is None if none was given or spoken. `warnings` say what the text may lack."""

    language: str | None
    duration: float
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SpeechRequest:
    """A recording to transcribe, which another thread reads.

    A pipe must be unbuffered, or closing it waits for its writer. The engine waits for a pipe, so
    the server only submits whole files. A `live` recording that arrives slowly is transcribed
    whenever the speaker pauses.
    """

    audio: IO[bytes]
    options: SpeechOptions
    live: bool = False


SpeechEvent = TranscriptDelta | TranscriptEnd
