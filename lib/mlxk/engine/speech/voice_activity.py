"""Finds where something happens in a window of audio, and where there is only silence or noise.

Speech changes from moment to moment, so this looks for change and not for loudness: a whisper
counts, and a loud fan does not. It errs towards finding something, since the model then decides.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mlxk.engine.speech.transcript import RATE

Samples = NDArray[np.float32]
"""Mono audio between -1 and 1."""
SLACK_SECONDS = 1
"""How far the times that a model gives can be off."""

_FRAME = 400
_FRAMES_PER_BLOCK = 8
_BLOCK = _FRAME * _FRAMES_PER_BLOCK
_BANDS = [3, 13, 23, 35, 50, 70, 100, 140]
"""The first bin of each frequency band, at 40 Hz a bin."""
_FAINT = [3.2, 2.3, 2.3, 2.2, 1.9, 1.75, 1.6, 1.55]
"""A rise in a band's power that steady noise does not reach by chance. Wide bands vary less."""
_CLEAR = 4.0
"""A rise in any band that a room's own noise seldom reaches (6 dB)."""
_FLOOR = 2e-7
"""The power in a bin of noise in the last of 16 bits."""
_LULL = 10 ** (-15 / 20)
_TELEPHONE_BANDS = 5
_CREST = 5
"""Steady noise has no peak of this many times its level."""
_AUDIBLE = 10 ** (-60 / 20)
_MIN_BLOCKS = 10
"""A window of fewer blocks counts as very short."""
_PAUSE_BLOCKS = 3
_MARGIN = 3 * _BLOCK
_LONG_SILENCE = 2 * RATE
_BREAK = 5 * RATE
"""Whisper stretches a segment over a silence of this length, and drops the words after it."""


class VoiceActivity:
    """Compares each block of 0.2 s with the quiet moments of the same window.

    A very short window may have none, so it is also compared with the window `before` it.
    """

    def __init__(self, samples: Samples, before: "VoiceActivity | None" = None) -> None:
        self._samples, self._length = samples, len(samples)
        bands = _band_powers(samples)
        quiet = np.percentile(bands, 20, axis=0) if len(bands) else _FLOOR
        if len(bands) < _MIN_BLOCKS:
            quiet = np.minimum(quiet, before._quiet if before else _FLOOR)
        self._quiet: NDArray[np.float64] | float = quiet
        rises = bands / quiet
        self._active = np.flatnonzero((rises > _FAINT).any(axis=1)) * _BLOCK
        self._clear = np.flatnonzero((rises > _CLEAR).any(axis=1))

    @property
    def is_faint(self) -> bool:
        """Whether most of the activity barely rises above the noise."""
        return 2 * len(self._clear) < len(self._active)

    @property
    def is_short(self) -> bool:
        return self._length < _MIN_BLOCKS * _BLOCK

    def span(self) -> tuple[int, int]:
        """Return the range of samples without a long silence, up to any break. It may be empty."""
        if not len(self._active):
            # Speech that begins in the very last moment is heard whole by the next window.
            skip = self._length - _MARGIN if self._length > _LONG_SILENCE else self._length
            return skip, skip
        start, end = self.bounds(0, self._first_break())
        return (
            start - _MARGIN if start > _LONG_SILENCE else 0,
            end + _MARGIN if self._length - end > _LONG_SILENCE else self._length,
        )

    def _first_break(self) -> int:
        """A quiet speaker can be the floor of a loud window, so a break is also judged alone."""
        for last, following in pairwise(map(int, self._active)):
            if following - last > _BREAK:
                silence = self._samples[last + _MARGIN : following - _MARGIN]
                if VoiceActivity(silence).seconds(0, len(silence)) < 0.5:
                    return following
        return self._length

    def bounds(self, start: int, end: int) -> tuple[int, int]:
        """Narrow a range of samples to the activity in it, if there is any."""
        active = self._within(start, end)
        return (int(active[0]), min(end, int(active[-1]) + _BLOCK)) if len(active) else (start, end)

    def near(self, start: float, end: float) -> bool:
        """Whether anything happens between these seconds, which a model has given."""
        earliest, latest = (start - SLACK_SECONDS) * RATE - _BLOCK, (end + SLACK_SECONDS) * RATE
        return bool(len(self._within(earliest + 1, latest)))

    def seconds(self, start: int, end: int) -> float:
        """Measure the activity in a range of samples. A very short window tells nothing."""
        if self.is_short:
            return 0
        return len(self._within(start, end)) * _BLOCK / RATE

    def _within(self, start: float, end: float) -> NDArray[np.intp]:
        return self._active[(self._active >= start) & (self._active < end)]

    def last_pause(self) -> int | None:
        """Return a sample inside the last pause that follows clear sound, if there is one."""
        steps = np.diff(self._clear, append=self._length // _BLOCK)
        before = self._clear[steps > _PAUSE_BLOCKS]
        return (int(before[-1]) + _PAUSE_BLOCKS) * _BLOCK if len(before) else None


def leading_noise(samples: Samples) -> int:
    """Count the samples of a long, steady noise before clear sound. Most speech has none."""
    if len(bands := _band_powers(samples)) <= _MIN_BLOCKS:
        return 0
    rises = bands / np.median(bands[:_MIN_BLOCKS], axis=0)
    first = int(np.argmax((rises > _CLEAR).any(axis=1)))
    is_steady = (rises[:first] > _FAINT).any(axis=1).sum() <= _PAUSE_BLOCKS
    return (first - 1) * _BLOCK if first > _MIN_BLOCKS and is_steady else 0


def longest_lull(samples: Samples) -> tuple[int, int]:
    """Find the longest range that stays 15 dB under the loud part. It may be empty."""
    if (count := len(samples) // _BLOCK) < _MIN_BLOCKS:
        return 0, 0
    loud = np.array([-1, *_loud_blocks(samples), count])
    longest = int(np.argmax(np.diff(loud)))
    return int(loud[longest] + 1) * _BLOCK, int(loud[longest + 1]) * _BLOCK


def loud_static(samples: Samples) -> tuple[int, int] | None:
    """Find white noise that lasts and is as loud as the rest, as from samples that are misread."""
    bands = _band_powers(samples)[:, :_TELEPHONE_BANDS]
    white = np.flatnonzero(bands.max(axis=1) < bands.min(axis=1) * _CLEAR)
    if len(white) < _MIN_BLOCKS:
        return None
    levels = _levels(samples)
    ordered = np.sort(levels)
    peaks = np.abs(samples[: len(levels) * _BLOCK]).reshape(-1, _BLOCK).max(axis=1)
    is_dense = peaks < _CREST * levels  # Typing is white too, but mostly gaps.
    static = white[(is_dense & (levels > max(_AUDIBLE, ordered[-_PAUSE_BLOCKS] / 2)))[white]]
    # Without quiet moments, the noise lies under the whole recording, which is judged as faint.
    if len(static) < _MIN_BLOCKS or 2 * ordered[_PAUSE_BLOCKS] >= levels[static].min():
        return None
    return int(static[0]) * _BLOCK, int(static[-1] + 1) * _BLOCK


def loud_sounds(samples: Samples) -> list[tuple[int, int]]:
    """Find the ranges between pauses that come within 15 dB of the loud part."""
    blocks = _loud_blocks(samples)
    sounds = np.split(blocks, np.flatnonzero(np.diff(blocks) > _PAUSE_BLOCKS) + 1)
    return [(int(sound[0]) * _BLOCK, int(sound[-1] + 1) * _BLOCK) for sound in sounds]


def _loud_blocks(samples: Samples) -> NDArray[np.intp]:
    levels = _levels(samples)
    usual = np.sort(levels)[-_PAUSE_BLOCKS]  # The very loudest may be a knock.
    return np.flatnonzero(levels >= usual * _LULL)


def _levels(samples: Samples) -> Samples:
    blocks = samples[: len(samples) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    return np.asarray(blocks.std(axis=1))


def _band_powers(samples: Samples) -> NDArray[np.float64]:
    """Return, for each block and band, the mean power in a bin."""
    count = len(samples) // _BLOCK
    if not count:  # This is less than a syllable.
        return np.empty((0, len(_BANDS)))
    frames = samples[: count * _BLOCK].reshape(count, _FRAMES_PER_BLOCK, _FRAME)
    spectra = np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1) + _FLOOR
    bands = np.add.reduceat(power, _BANDS, axis=1) / np.diff([*_BANDS, power.shape[1]])
    return np.asarray(bands, np.float64)
