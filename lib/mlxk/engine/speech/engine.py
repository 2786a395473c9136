"""Transcription as a `Engine`, so that recordings take turns with each other and with text."""

from collections import deque
from typing import IO, Any

from mlxk.core.errors import as_failure
from mlxk.core.extras import require_extra
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import is_partial
from mlxk.engine.load import loading
from mlxk.engine.memory_plan import MemoryPlan
from mlxk.engine.speech.transcript import (
    RATE,
    SpeechOptions,
    SpeechRequest,
    Steps,
    TranscriptDelta,
    TranscriptEnd,
)

_AT_ONCE = 4


class SpeechEngine:
    def __init__(self, model: ModelFolder, plan: MemoryPlan) -> None:
        with loading(model):
            self._transcriber = Transcriber(model, plan)
        self._jobs: deque[tuple[int, Steps]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < _AT_ONCE

    def submit(self, key: int, request: SpeechRequest) -> None:
        self._jobs.append((key, self._transcriber.transcribe(request.audio, request.options)))

    def cancel(self, key: int) -> None:
        for job in [job for job in self._jobs if job[0] == key]:
            self._jobs.remove(job)
            job[1].close()

    def step(self) -> list[tuple[int, Any]]:
        key, steps = self._jobs.popleft()
        try:
            event = next(steps)
        except Exception as error:
            return [(key, as_failure(error))]
        if is_partial(event):
            self._jobs.append((key, steps))
        return [(key, event)]


class Transcriber:
    """A model in this process. Recordings may take turns between windows, on one thread."""

    def __init__(self, model: ModelFolder, plan: MemoryPlan) -> None:
        require_extra("audio")
        self.name, self.hash = model.name, model.hash
        with loading(model):
            from mlxk.engine.speech import window_decoder

            self._model = window_decoder.load(model.path, upcast=plan.upcast)

    def check(self, options: SpeechOptions) -> str | None:
        """Refuse what this model cannot do. Returns the language's code, if that is settled."""
        from mlxk.engine.speech.window_decoder import language_code

        return language_code(self._model, self.name, options)

    def transcribe(self, audio: IO[bytes], options: SpeechOptions) -> Steps:
        """Messages call the audio "it", for the caller to put a name in front.

        Another thread reads `audio`. Give a pipe unbuffered, or closing it waits for its writer.
        """
        from mlxk.engine.speech.recording import Recording
        from mlxk.engine.speech.window_decoder import WINDOW, WindowDecoder

        listener = WindowDecoder(self._model, options, self.check(options))
        with Recording(audio) as recording:
            while len(samples := recording.window(listener.position, WINDOW)):
                segments = listener.hear(samples)
                position = round(listener.position / RATE, 3)
                yield TranscriptDelta(
                    segments, listener.language, position, recording.decoder.expected
                )
        warnings = recording.decoder.warnings + listener.warnings
        yield TranscriptEnd(listener.language, round(listener.position / RATE, 3), warnings)
