"""A recording that is decoded a little ahead of its reader, in memory that does not grow."""

import contextlib
import threading
from typing import IO, Self

import numpy as np

from mlxk.engine.speech.audio_decoder import AudioDecoder
from mlxk.engine.speech.transcript import RATE
from mlxk.engine.speech.voice_activity import Samples

_AHEAD = 90 * RATE


def as_samples(pcm: bytes | bytearray) -> Samples:
    return np.divide(np.frombuffer(pcm, np.int16), 32768, dtype=np.float32)


class Recording:
    """Decoding has a thread of its own, for two reasons.

    A live source must be drained while the model works. And PyAV swallows an interrupt that is
    raised while it calls `read`, which would make Ctrl-C look like the end of the audio.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.decoder = AudioDecoder(file)
        self._held = bytearray()
        self._start = 0
        self._changed = threading.Condition()
        self._wanted = 0
        self._done = self._closed = False
        self._error: Exception | None = None
        threading.Thread(target=self._decode, daemon=True).start()

    def window(self, start: int, length: int) -> Samples:
        """Float samples, fewer than `length` only at the end. Those before `start` are dropped."""
        with self._changed:
            del self._held[: 2 * (start - self._start)]
            self._start, self._wanted = start, 2 * length
            self._changed.notify()
            self._changed.wait_for(lambda: self._done or len(self._held) >= self._wanted)
            if self._error and len(self._held) < self._wanted:
                raise self._error
            return as_samples(self._held[: self._wanted])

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
