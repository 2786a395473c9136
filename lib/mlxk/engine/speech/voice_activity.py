"""Where something happens in a window of audio, and where there is only silence, hum or hiss.

Speech changes from moment to moment, so this looks for change and not for loudness: a whisper
counts, and a loud fan does not. It errs towards finding something, since the model then decides.
"""

import numpy as np
from numpy.typing import NDArray

from mlxk.engine.speech.transcript import RATE

Samples = NDArray[np.float32]
"""Mono audio at `RATE`, between -1 and 1."""

_FRAME = 400
_FRAMES_A_BLOCK = 8
_BLOCK = _FRAME * _FRAMES_A_BLOCK
_BANDS = [3, 13, 23, 35, 50, 70, 100, 140]
"""First bins of the frequency bands, at 40 Hz a bin."""
_FLOOR = 2e-7
"""A bin's power from noise in the last bit of 16."""
_RISE = 4.0
"""A band this many times as strong as it is in quiet moments (6 dB) holds something."""
_MIN_BLOCKS = 10
"""With fewer there may be no quiet moment to compare with."""
_MARGIN = 3 * _BLOCK
_PAUSE = 2 * RATE
"""Silence up to this long is left to the model."""


class VoiceActivity:
    def __init__(self, samples: Samples) -> None:
        self._length = len(samples)
        self._busy = _busy_blocks(samples) * _BLOCK

    def span(self) -> tuple[int, int]:
        """The samples worth hearing, without a long silence at either end. Maybe none."""
        if not len(self._busy):
            # Speech that begins in the very last moment is heard whole by the next window.
            skip = self._length - _MARGIN if self._length > _PAUSE else self._length
            return skip, skip
        start, end = int(self._busy[0]), int(self._busy[-1]) + _BLOCK
        return (
            start - _MARGIN if start > _PAUSE else 0,
            end + _MARGIN if self._length - end > _PAUSE else self._length,
        )

    def near(self, start: float, end: float) -> bool:
        """Whether anything happens between these seconds. Whisper's times can be a second off."""
        earliest, latest = (start - 1) * RATE - _BLOCK, (end + 1) * RATE
        return bool(((self._busy > earliest) & (self._busy < latest)).any())


def _busy_blocks(samples: Samples) -> NDArray[np.intp]:
    count = len(samples) // _BLOCK
    if not count:  # less than a syllable
        return np.empty(0, int)
    frames = samples[: count * _BLOCK].reshape(count, _FRAMES_A_BLOCK, _FRAME)
    spectra = np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1) + _FLOOR
    bands = np.add.reduceat(power, _BANDS, axis=1) / np.diff([*_BANDS, power.shape[1]])
    quiet = np.percentile(bands, 20, axis=0) if count >= _MIN_BLOCKS else _FLOOR
    return np.flatnonzero((bands > _RISE * quiet).any(axis=1))
