"""Speech to timed text, window by window."""

import os
from pathlib import Path
from typing import IO, Protocol

from mlxk.core.fs.disk import replace_file
from mlxk.engine.speech.transcript import SpeechOptions, Steps


def default_model(*, translate: bool = False) -> str:
    """The user's choice, or else the best that runs at a fair speed on this device."""
    if chosen := os.environ.get("MLXK_TRANSCRIBE_MODEL"):
        return chosen
    from mlxk.engine import device

    if device.on_cpu():
        return "openai/whisper-base"
    return f"mlx-community/whisper-large-v3-{'mlx' if translate else 'turbo'}"


def save(path: Path, document: str) -> None:
    """A transcript's file is whole or not there."""
    replace_file(path, document.encode())


class Transcribes(Protocol):
    """A model that is ready, in this process or another."""

    name: str
    hash: str | None

    def transcribe(self, audio: IO[bytes], options: SpeechOptions) -> Steps:
        """A `TranscriptDelta` after each step, and last an `TranscriptEnd`. Close the generator to cancel."""
