"""Converts decoded frames of any rate and channel layout to mono."""

import math
from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]

_MEMORY_SECONDS = 1.0


def to_mono(
    frames: Iterable[av.AudioFrame | float], rate: int, listen: Callable[[Pcm], None]
) -> Iterator[Pcm]:
    """Resample to `rate`. A number among the frames stands for that many seconds of silence.

    `listen` gets the samples before they are mixed, with a column for each channel.
    """
    resampler, mixer, form = av.AudioResampler(), _Mixer(rate, [], listen), None
    for frame in frames:
        if isinstance(frame, float):
            for start in range(0, length := round(frame * rate), rate):
                listen(silence := np.zeros((min(rate, length - start), 1), np.int16))
                yield silence[:, 0]
            continue
        # Joined files and broadcasts change their form as they go.
        if form != (current := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from mixer.mix(resampler.resample(None))
            # FFmpeg's own downmix would drop channels, such as the LFE.
            resampler = av.AudioResampler("s16", None, rate, threads=1)
            # The front centre channel counts twice, since it carries a film's dialogue.
            weights = [2 if channel.name == "FC" else 1 for channel in frame.layout.channels]
            mixer, form = _Mixer(rate, weights, listen), current
        frame.pts = None
        yield from mixer.mix(resampler.resample(frame))
    yield from mixer.mix(resampler.resample(None))


class _Mixer:
    """Averages the channels, unless they cancel each other, as when one is wired in reverse."""

    def __init__(self, rate: int, weights: list[int], listen: Callable[[Pcm], None]) -> None:
        self._rate, self._weights, self._listen = rate, weights, listen
        self._powers = np.zeros(1)
        """The recent power of each channel, and last that of their average.

        A second row has that of their slopes, in which a hum that they share counts for little.
        """

    def mix(self, frames: Iterable[av.AudioFrame | None]) -> Iterator[Pcm]:
        for frame in frames:
            if frame and frame.samples:
                self._listen(channels := frame.to_ndarray().reshape(frame.samples, -1))
                yield channels[:, 0] if channels.shape[1] == 1 else self._mixed(channels)

    def _mixed(self, channels: Pcm) -> Pcm:
        average: NDArray[np.float64] = np.average(channels, axis=1, weights=self._weights)
        decay = math.exp(-len(channels) / self._rate / _MEMORY_SECONDS)
        signals = np.vstack([channels.T, average])
        slopes = np.diff(signals, prepend=signals[:, :1])
        present = np.var([signals, slopes], axis=2)
        self._powers = decay * self._powers + present
        # A passage that cancels must not hide behind the memory of a louder one that did not.
        powers = np.vstack([self._powers, present])
        for own, mixed in zip(powers[:, :-1], powers[:, -1], strict=True):
            # The average of n unrelated channels has 1/n of their power. Far less is cancellation.
            if mixed < own.mean() / len(own) / 2:
                # The first loud channel, since the loudest of two equals would change all the time.
                return _led_by(channels, int(np.argmax(own >= own.max() / 2)))
        return average.astype(np.int16)


def _led_by(channels: Pcm, leader: int) -> Pcm:
    """Give one channel more weight than all the others together.

    What they share then cannot cancel, in either phase, and what one has alone is still heard.
    """
    weights = np.ones(channels.shape[1])
    weights[leader] = 2 * (len(weights) - 1)
    mixed: NDArray[np.float64] = np.average(channels, axis=1, weights=weights)
    return mixed.astype(np.int16)
