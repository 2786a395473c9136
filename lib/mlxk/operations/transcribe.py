"""Speech to timed text, window by window."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import IO, Protocol

from mlxk.core.extras import require_extra
from mlxk.core.fs.disk import replace_file
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.speech.transcript import RATE, Ending, SpeechOptions, Window
from mlxk.operations.load import Plan, loading

Steps = Generator[Window | Ending, None, None]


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
        """A `Window` after each step, and last an `Ending`. Close the generator to cancel."""


class Transcriber:
    """A model in this process. Recordings may take turns between windows, on one thread."""

    def __init__(self, model: ModelFolder, plan: Plan) -> None:
        require_extra("audio")
        self.name, self.hash = model.name, model.hash
        with loading(model):
            from mlxk.engine.speech import window_decoder

            self._model = window_decoder.load(model.path, widen=plan.widen)

    def check(self, options: SpeechOptions) -> str | None:
        """Refuse what this model cannot do. Returns the language's code, if that is settled."""
        from mlxk.engine.speech.window_decoder import language_code

        return language_code(self._model, self.name, options)

    def transcribe(self, audio: IO[bytes], options: SpeechOptions) -> Steps:
        """Messages call the audio "it", for the caller to put a name in front.

        Another thread reads `audio`. Give a pipe unbuffered, or closing it waits for its writer.
        """
        from mlxk.engine.speech.recording import Recording
        from mlxk.engine.speech.window_decoder import WINDOW, Listener

        listener = Listener(self._model, options, self.check(options))
        with Recording(audio) as recording:
            while len(samples := recording.window(window_decoder.position, WINDOW)):
                segments = window_decoder.hear(samples)
                position = round(window_decoder.position / RATE, 3)
                yield Window(
                    segments, window_decoder.language, position, recording.decoder.expected
                )
        warnings = recording.decoder.warnings + window_decoder.warnings
        yield Ending(window_decoder.language, round(window_decoder.position / RATE, 3), warnings)
