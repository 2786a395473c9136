"""Finds where people on different channels talk at once, which their mix cannot keep apart."""

import numpy as np
from numpy.typing import NDArray

from mlxk.engine.speech.coverage import places

LOST_IN_THE_MIX = (
    "if people talk at once there, words are lost in the mix; give each channel by itself"
)

_BLOCKS_PER_SECOND = 10
_WINDOW_SECONDS = 3
_MIN_BLOCKS = 8
"""A shorter overlap is an assent, or a change of turns."""
_AUDIBLE = 10 ** (-35 / 10)
"""The least power of a channel that counts, beside the loudest one."""
_VOICED = 10 ** (-20 / 10)
_SWING = 6
"""The power of speech swings by more than this, and that of noise or a chord by less."""
_IN_STEP = 0.4
"""Two microphones that hear one voice rise and fall with a higher correlation."""


class Overlaps:
    def __init__(self, rate: int) -> None:
        self._rate, self._start, self._length = rate, 0, 0
        self._waiting: list[NDArray[np.int16]] = []
        self._spans: list[tuple[float, float]] = []

    def listen(self, channels: NDArray[np.int16]) -> None:
        """Take the next samples, with a column for each channel."""
        if self._waiting and channels.shape[1] != self._waiting[0].shape[1]:
            self._judge()
        self._waiting.append(channels)
        self._length += len(channels)
        if self._length >= _WINDOW_SECONDS * self._rate:
            self._judge()

    def warnings(self) -> list[str]:
        self._judge()
        if not self._spans:
            return []
        return [f"its channels hold different sounds {places(self._spans)}; {LOST_IN_THE_MIX}"]

    def _judge(self) -> None:
        start, end = self._start / self._rate, (self._start + self._length) / self._rate
        is_mono = not self._waiting or self._waiting[0].shape[1] == 1
        if not is_mono and _has_two_voices(np.vstack(self._waiting), self._rate):
            if self._spans and self._spans[-1][1] == start:
                start = self._spans.pop()[0]
            self._spans.append((start, end))
        self._start, self._length, self._waiting = self._start + self._length, 0, []


def _has_two_voices(channels: NDArray[np.int16], rate: int) -> bool:
    size = rate // _BLOCKS_PER_SECOND
    if (count := len(channels) // size) < 2 * _MIN_BLOCKS:
        return False
    blocks = channels[: count * size].T.astype(np.float32, order="C").reshape(-1, count, size)
    powers = blocks.var(axis=2) + 1
    low, high = np.percentile(powers, [10, 90], axis=1)
    voices = np.flatnonzero((high > _SWING * low) & (high > high.max() * _AUDIBLE))
    if len(voices) < 2:
        return False
    floors = np.maximum(high * _VOICED, 2 * low)[voices, None]
    talks = (powers[voices] > floors).astype(int)
    changes = np.diff(np.log(np.maximum(powers[voices], floors / 2)))
    return bool(((talks @ talks.T >= _MIN_BLOCKS) & (np.corrcoef(changes) < _IN_STEP)).any())
