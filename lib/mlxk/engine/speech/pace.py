"""Finds segments with too few words for their sound.

Whisper may skip a sentence, most of all a repeated one, and stretch its neighbour over the place.
"""

from itertools import pairwise

from mlxk.engine.speech.transcript import RATE
from mlxk.engine.speech.voice_activity import Samples, loud_sounds

# Speech has about 15 letters a second, and a digit takes as long as 8 of them.
_MIN_PACE = 8
_MIN_PACE_WITH_PAUSE = 9
_DOUBTFUL_PACE = 11
_DOUBTFUL_PACE_OF_REPEAT = 13
_MIN_SAMPLES = 3 * RATE
_PAUSE = 4 * RATE // 5
_LONG_PAUSE = 2 * RATE


def is_sparse(text: str, samples: Samples) -> bool:
    letters, sounds = len(text.encode()) + 7 * sum(map(str.isdigit, text)), _sounds(samples)
    return _is_slow(letters, sounds, _MIN_PACE_WITH_PAUSE if sounds[1:] else _MIN_PACE)


def _is_slow(letters: int, sounds: list[tuple[int, int]], least: int) -> bool:
    length = sum(end - start for start, end in sounds)
    return length >= _MIN_SAMPLES and letters < least * length / RATE


def doubtful_pause(segments: list[tuple[str, float, float]], samples: Samples) -> int | None:
    """Find the first pause that a segment was probably stretched over, by its text and times.

    A needless second hearing costs only time, so this suspects more than `is_sparse` does.
    """
    texts = [text for text, _, _ in segments]
    for text, start, end in segments:
        sounds = _sounds(samples[(offset := round(start * RATE)) : round(end * RATE)])
        least = _DOUBTFUL_PACE_OF_REPEAT if texts.count(text) > 1 else _DOUBTFUL_PACE
        is_slow = _is_slow(len(text.encode()), sounds, least)
        for (_, before), (after, _) in pairwise(sounds):
            if after - before >= (_PAUSE if is_slow else _LONG_PAUSE):
                return offset + (before + after) // 2
    return None


def _sounds(samples: Samples) -> list[tuple[int, int]]:
    return loud_sounds(samples) if len(samples) >= _MIN_SAMPLES else []
