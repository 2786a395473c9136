"""Takes out of a window the sounds that drown its speech. Other audio passes unchanged."""

import numpy as np

from mlxk.engine.speech.transcript import RATE
from mlxk.engine.speech.voice_activity import Samples, VoiceActivity

_HUM_HZ = (70, 120)
_DROWNED = 10 ** (-15 / 20)
_FRAME = RATE // 40
_BANG_FRAMES = 40
"""A bang, or all the bangs of a window together, last less than these frames, which are 1 s."""
_TOWERING, _TAMED = 10, 3
"""How many times the swing of the other sound a bang has, before and after it is turned down."""
_MIN_SOUND_SECONDS = 2


def without_hum(samples: Samples) -> Samples:
    """Take out what lies below the voice, if that drowns the rest. Models invent words over it."""
    spectrum = np.fft.rfft(samples)
    kept = spectrum * np.interp(np.fft.rfftfreq(len(samples), 1 / RATE), _HUM_HZ, (0, 1))
    if np.linalg.norm(kept) >= _DROWNED * np.linalg.norm(spectrum):
        return samples
    return np.fft.irfft(kept, len(samples)).astype(np.float32)


def without_bangs(samples: Samples) -> Samples:
    """Turn down a beep, click or knock far louder than the rest, since models scale by the peak.

    A single word in silence is as brief, so there has to be other sound.
    """
    if len(samples) < _MIN_SOUND_SECONDS * RATE:
        return samples
    starts = np.arange(0, len(samples), _FRAME)
    swings = np.maximum.reduceat(samples, starts) - np.minimum.reduceat(samples, starts)
    usual = np.sort(swings)[-_BANG_FRAMES]
    if not 0 < usual * _TOWERING < swings.max():
        return samples
    if VoiceActivity(samples).seconds(0, len(samples)) < _MIN_SOUND_SECONDS:
        return samples
    gains = np.pad(1 / np.maximum(1, swings / (usual * _TAMED)), 1, mode="edge")
    edges = np.minimum(gains[:-1], gains[1:])
    ramps = np.interp(np.arange(len(samples)), np.append(starts, len(samples)), edges)
    return np.asarray(samples * ramps, np.float32)
