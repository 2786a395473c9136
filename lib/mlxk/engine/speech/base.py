"""What `SpeechEngine` needs from a speech model, and the audio that it hands over."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from mlxk.engine.speech.transcript import RATE, Segment, SpeechOptions
from mlxk.engine.speech.voice_activity import Samples, VoiceActivity

WINDOW = 30 * RATE
"""The most samples that a model is given at once."""


@dataclass(frozen=True)
class Window:
    """A stretch of a recording that starts with sound.

    `offset` is the number of samples before it. If it is `complete`, a pause or the end of the
    recording follows; otherwise its last word may be cut in two.
    """

    samples: Samples
    offset: int
    activity: VoiceActivity
    complete: bool

    def time(self, seconds: float) -> float:
        """Convert seconds from the start of the window to seconds of the recording."""
        return round(self.offset / RATE + seconds, 3)

    def sample(self, time: float) -> int:
        """Convert seconds of the recording to samples from the start of the window."""
        return round(time * RATE) - self.offset


class WindowDecoder(Protocol):
    """Transcribes the windows of one recording, in order."""

    language: str | None
    warnings: list[str]

    def decode(self, window: Window) -> tuple[list[Segment], int]:
        """Return the final segments, and how many samples they cover. The rest is given again."""


class SpeechModel(Protocol):
    def decoder(self, options: SpeechOptions) -> WindowDecoder:
        """Start on a recording, or raise `Failure` if the model cannot honour an option."""


def language_code(language: str, codes: Mapping[str, str]) -> str:
    """Turn a name in `codes`, such as German, or a tag such as de-AT, into a code such as de."""
    wanted = language.lower()
    return codes.get(wanted) or wanted.replace("_", "-").partition("-")[0]
