"""Decodes a recording a little ahead of its reader, in memory that does not grow."""

import contextlib
import threading
from typing import Self

from mlxk.engine.speech.audio_decoder import AudioDecoder, as_samples
from mlxk.engine.speech.transcript import RATE, SpeechRequest
from mlxk.engine.speech.voice_activity import Samples, VoiceActivity

_AHEAD = 90 * RATE
_POLL_SECONDS = 0.15
_LIVE_BYTES = 2 * RATE
"""A source that gives less than this during one poll is taken to be playing in real time."""


class Recording:
    """Decoding has a thread of its own, for two reasons.

    A live source must be drained while the model works. And PyAV swallows an interrupt that is
    raised while it calls `read`, which would make Ctrl-C look like the end of the audio.
    """

    def __init__(self, request: SpeechRequest) -> None:
        self.decoder = AudioDecoder(request.audio, request.options)
        self._live = request.live
        self._held = bytearray()
        self._start = 0
        self._changed = threading.Condition()
        self._wanted = 0
        self._done = self._closed = False
        self._error: Exception | None = None
        threading.Thread(target=self._decode, daemon=True).start()

    def window(self, start: int, length: int) -> Samples:
        """Wait for `length` samples from `start`, and drop those before it.

        There are fewer at the end of the recording, and when the speaker of a live one pauses.
        """
        with self._changed:
            del self._held[: 2 * (start - self._start)]
            self._start, self._wanted = start, 2 * length
            self._changed.notify()
            if pause := self._wait():
                return as_samples(self._held[: 2 * pause])
            if self._error and len(self._held) < self._wanted:
                raise self._error
            return as_samples(self._held[: self._wanted])

    def _wait(self) -> int | None:
        """Wait for a whole window or the end. Return the sample of a pause that comes first."""
        while True:
            before = len(self._held)
            if self._changed.wait_for(
                lambda: self._done or len(self._held) >= self._wanted,
                _POLL_SECONDS if self._live else None,
            ):
                return None
            is_slow = len(self._held) - before < _LIVE_BYTES
            if is_slow and (pause := VoiceActivity(as_samples(self._held)).last_pause()):
                return pause

    def _decode(self) -> None:
        try:
            with contextlib.closing(self.decoder.chunks()) as chunks:
                for chunk in chunks:
                    if not self._hold(chunk.tobytes()):
                        return
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._done = True
                self._changed.notify()

    def _hold(self, data: bytes) -> bool:
        with self._changed:
            self._held += data
            if len(self._held) >= self._wanted:
                self._changed.notify()
            self._changed.wait_for(lambda: self._closed or len(self._held) < 2 * _AHEAD)
            return not self._closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
