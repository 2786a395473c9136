"""The engine for transcription. Recordings take turns, one window of audio at a time."""

import sys
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.speech_families import speech_family
from mlxk.engine.base import is_partial
from mlxk.engine.memory_plan import MemoryPlan
from mlxk.engine.options import EngineOptions
from mlxk.engine.speech.base import WINDOW, SpeechModel, Window, WindowDecoder
from mlxk.engine.speech.coverage import Coverage
from mlxk.engine.speech.filters import without_bangs, without_hum
from mlxk.engine.speech.recording import Recording
from mlxk.engine.speech.transcript import (
    RATE,
    Segment,
    SpeechEvent,
    SpeechRequest,
    TranscriptDelta,
    TranscriptEnd,
)
from mlxk.engine.speech.voice_activity import SLACK_SECONDS, VoiceActivity, loud_sounds

_BATCH_SIZE = 4
_LEAD = 2 * RATE // 5
"""How long before a sound its window starts."""


class SpeechEngine:
    """The messages of its failures call the recording "it", so that a name can be put in front."""

    def __init__(self, model: ModelFolder, plan: MemoryPlan, options: EngineOptions) -> None:
        self._model = _load(model, options.trust_remote_code)
        self._batch_size = options.batch_size or _BATCH_SIZE
        self._running: deque[tuple[int, Generator[SpeechEvent, None, None]]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._batch_size

    def submit(self, key: int, request: SpeechRequest) -> None:
        self._running.append((key, _transcribe(request, self._model.decoder(request.options))))

    def cancel(self, key: int) -> None:
        for entry in [entry for entry in self._running if entry[0] == key]:
            self._running.remove(entry)
            entry[1].close()

    def step(self) -> list[tuple[int, SpeechEvent | Failure]]:
        key, events = self._running.popleft()
        try:
            event = next(events)
        except Exception as error:
            return [(key, as_failure(error))]
        if is_partial(event):
            self._running.append((key, events))
        return [(key, event)]


def _transcribe(
    request: SpeechRequest, decoder: WindowDecoder
) -> Generator[SpeechEvent, None, None]:
    position, coverage, activity = 0, Coverage(), None
    with Recording(request) as recording:
        while len(samples := recording.window(position, WINDOW)):
            coverage.listen(samples, position)
            activity = VoiceActivity(samples, before=activity)
            start, end = activity.span()
            segments: list[Segment] = []
            if start:  # Models invent words for silence, so it is skipped.
                position += start
            else:
                sound = without_hum(without_bangs(samples[:end]))
                window = Window(sound, position, activity, complete=end < WINDOW)
                segments, covered = decoder.decode(window)
                covered = min(covered, _late_onset(window, segments))
                coverage.add(window, covered, segments)
                position += covered
            seconds = round(position / RATE, 3)
            yield TranscriptDelta(segments, decoder.language, seconds, recording.decoder.expected)
    warnings = recording.decoder.warnings + decoder.warnings
    warnings += coverage.warnings(is_raw=bool(request.options.raw_rate))
    if others := recording.decoder.unchosen_tracks:
        remedy = "choose by number with --track"
        heard = f"was heard, number {recording.decoder.track_number}"
        warnings.append(f"only one of {others + 1} audio tracks {heard}; {remedy}")
    yield TranscriptEnd(decoder.language, round(position / RATE, 3), warnings)


def _late_onset(window: Window, segments: list[Segment]) -> int:
    """Find where a sound begins that has no words and runs on past the window, or else its end.

    Whisper passes over the first syllables of a sentence there, so the next window starts before.
    """
    if window.complete or not segments:
        return len(window.samples)
    start, end = loud_sounds(window.samples)[-1]
    is_new = start > window.sample(segments[-1].end + SLACK_SECONDS)
    return start - _LEAD if is_new and end >= len(window.samples) - _LEAD else len(window.samples)


def _load(model: ModelFolder, trust_remote_code: bool) -> SpeechModel:
    family = speech_family(model.config)
    if family and family != "whisper":
        from mlxk.engine.speech.mlx_audio_model import load_speech_model

        return load_speech_model(model, family, trusted=trust_remote_code)
    with _skipping_init("mlx_whisper"):
        from mlxk.engine.speech.whisper import WhisperModel

    return WhisperModel(model)


@contextmanager
def _skipping_init(package: str) -> Iterator[None]:
    """Let the block import modules of `package` without running its `__init__`.

    That of mlx-whisper imports numba, SciPy and the hub client, which takes longer than a short
    transcript. The stand-in is removed afterwards, so a later import gets the real package.
    """
    spec = None if package in sys.modules else find_spec(package)
    if spec:
        sys.modules[package] = module_from_spec(spec)
    try:
        yield
    finally:
        if spec:
            del sys.modules[package]
