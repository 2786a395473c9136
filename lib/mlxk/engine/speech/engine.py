"""Transcription as a `Worker`, so that recordings take turns with each other and with text."""

from collections import deque
from dataclasses import dataclass
from typing import IO, Any

from mlxk.core.errors import as_failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import is_partial
from mlxk.engine.speech.transcript import SpeechOptions
from mlxk.operations.load import Plan, loading
from mlxk.operations.transcribe import Steps, Transcriber

_AT_ONCE = 4


@dataclass(frozen=True)
class Upload:
    """A whole recording: the engine's thread must never wait for a client."""

    audio: IO[bytes]
    options: SpeechOptions


class SpeechWorker:
    def __init__(self, model: ModelFolder, plan: Plan) -> None:
        with loading(model):
            self._transcriber = Transcriber(model, plan)
        self._jobs: deque[tuple[int, Steps]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < _AT_ONCE

    def submit(self, key: int, request: Upload) -> None:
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
