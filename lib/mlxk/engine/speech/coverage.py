"""Compares a transcript with its sound, and warns where speech may be missed or misheard.

Sound without words is never a failure. Neither its spectrum nor Whisper's own no-speech score
tells faint speech from music or typing, and for those an empty transcript is right.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from mlxk.engine.speech.base import Window
from mlxk.engine.speech.pace import is_sparse
from mlxk.engine.speech.transcript import MIN_LOGPROB, RATE, Segment
from mlxk.engine.speech.voice_activity import (
    SLACK_SECONDS,
    Samples,
    VoiceActivity,
    longest_lull,
    loud_sounds,
    loud_static,
)

_VERY_QUIET = 2 * 10 ** (-50 / 20)
"""Under this swing, which is 50 dB below full scale, rounding to 16 bits is itself noise."""
_MIN_SPEECH_SECONDS = 0.8
"""A shorter sound without words is taken for a breath, unless it is as loud as a word."""
_FADE = 2 * RATE // 5
"""A mere pause has some activity too, where the words before it fade."""
_MIN_QUIET_SECONDS = 1.2
_MURMUR = 10 ** (-26 / 20)
_MIN_LETTERS, _MAX_PACE = 12, 40
"""Speech has about 15 letters a second."""
_LOOP = re.compile(r"\b([^\W\d].{0,60}?)(?:\W+\1\b){4}", re.IGNORECASE)
"""A phrase five times over. Whisper's own test of a loop may pass it, with a repeat too many."""

_Span = tuple[float, float]


@dataclass
class Coverage:
    """The spans are seconds of the recording."""

    has_sound: bool = False
    has_words: bool = False
    spoken_swing: float = 0
    missed: list[_Span] = field(default_factory=list)
    faint: list[_Span] = field(default_factory=list)
    unsure: list[_Span] = field(default_factory=list)
    sparse: list[_Span] = field(default_factory=list)
    misplaced: list[_Span] = field(default_factory=list)
    static: list[_Span] = field(default_factory=list)

    def listen(self, samples: Samples, offset: int) -> None:
        """Take note of audio, whether or not the model is given it. Windows may overlap."""
        self.has_sound |= bool(np.ptp(samples))
        if found := loud_static(samples):
            start, end = ((offset + place) / RATE for place in found)
            if self.static and start < self.static[-1][1]:
                start = self.static.pop()[0]
            self.static.append((start, end))

    def add(self, window: Window, covered: int, segments: list[Segment]) -> None:
        """Take note of what the model made of the first `covered` samples of a window."""
        spoken = [segment for segment in segments if any(map(str.isalnum, segment.text))]
        start = 0
        starts = [*(window.sample(segment.start) for segment in spoken), covered]
        for segment, following in zip(spoken, starts[1:], strict=True):
            self._add_gap(window, start, window.sample(segment.start - SLACK_SECONDS))
            first, last = max(0, window.sample(segment.start)), window.sample(segment.end)
            if is_sparse(segment.text, window.samples[first:last]):
                self.sparse.append((segment.start, segment.end))
            elif _is_over_silence(window, segment.text, first, last) or _is_unaligned(segment):
                self.misplaced.append((segment.start, segment.end))
            start = window.sample(segment.end + SLACK_SECONDS)
            self._add_lull(window, first, max(last, min(start, following)))
        self._add_gap(window, start, covered)
        if text := " ".join(segment.text for segment in spoken):
            self.has_words, self.spoken_swing = True, float(np.ptp(window.samples))
            if window.activity.is_faint or self.spoken_swing < _VERY_QUIET:
                self.faint.append((spoken[0].start, spoken[-1].end))
            elif spoken[0].avg_logprob < MIN_LOGPROB or _LOOP.search(text):
                self.unsure.append((spoken[0].start, spoken[-1].end))
            self._add_murmur(window, covered)
        elif window.activity.is_short and 0 < self.spoken_swing / 4 < np.ptp(window.samples):
            # A last word may be too short to be judged alone, but it is as loud as the others.
            self.missed.append((window.time(0), window.time(covered / RATE)))

    def _add_gap(self, window: Window, start: int, end: int) -> None:
        if window.activity.seconds(start, end) >= _MIN_SPEECH_SECONDS or _has_word(
            window, start, end
        ):
            start, end = window.activity.bounds(start, end)
        elif _activity_alone(window, start, end) < _MIN_SPEECH_SECONDS:
            return
        self.missed.append((window.time(start / RATE), window.time(end / RATE)))

    def _add_lull(self, window: Window, start: int, end: int) -> None:
        """Whisper may skip a quiet speaker, and stretch a loud one's segment over the place."""
        first, last = (start + place for place in longest_lull(window.samples[start:end]))
        activity = _activity_alone(window, first + _FADE, last)
        if activity >= max(_MIN_QUIET_SECONDS, (last - first) / RATE / 3):
            self.faint.append((window.time(first / RATE), window.time(last / RATE)))

    def _add_murmur(self, window: Window, covered: int) -> None:
        """Whisper mishears a speaker who is far quieter than the others in the window."""
        first, last = longest_lull(window.samples[:covered])
        start, end = window.time(first / RATE), window.time(last / RATE)
        is_told = any(start < b and a < end for a, b in (*self.missed, *self.faint))
        if is_told or _activity_alone(window, first + _FADE, last) < _MIN_QUIET_SECONDS:
            return
        if np.ptp(window.samples[first + _FADE : last - _FADE]) < self.spoken_swing * _MURMUR:
            self.faint.append((start, end))

    def warnings(self, *, is_raw: bool = False) -> list[str]:
        raw = "see that it is 16-bit little-endian mono at that --raw-rate, " * is_raw
        found = {
            f"no words were made out in the sound {{}}; if it has speech, that is lost or "
            f"stands at a wrong time, so {raw}raise its level, see that the file is whole, or try "
            "a larger model": self.missed,
            "the sound {} is very quiet or barely rises above the noise; words in and near it may "
            "be wrong or missing": self.faint,
            "the model is unsure of what it heard {}; words may be wrong, as may the language": (
                self.unsure
            ),
            "there are few words for so much sound {}; some may be missing": self.sparse,
            "the words {} lie over silence or another sound; they are invented, or the times "
            "have drifted": self.misplaced,
            "there is loud static {}; if the file is damaged there, speech is lost, and any "
            "words for it are invented": self.static,
        }
        warnings = [text.format(places(spans)) for text, spans in found.items() if spans]
        if self.has_sound and not self.has_words and not warnings:
            doubt = "; check its rate or, unless it is bare 16-bit samples, leave out --raw-rate"
            doubt *= is_raw
            return [f"no speech was found in its noise; very faint speech would be missed{doubt}"]
        return warnings


def _has_word(window: Window, start: int, end: int) -> bool:
    """Whether a range holds a loud sound of its own, and not just the edge of its neighbour's."""
    if window.activity.is_faint or not window.activity.seconds(start, end):
        return False
    return any(start <= first and last <= end for first, last in loud_sounds(window.samples))


def _is_over_silence(window: Window, text: str, start: int, end: int) -> bool:
    """Between long pauses, Whisper's times may run ahead.

    Hearing the window again up to that pause mends them, but invents words at the new end.
    """
    if window.activity.is_faint or window.activity.is_short or len(text) < _MIN_LETTERS:
        return False
    seconds = max(window.activity.seconds(start, end), _activity_alone(window, start, end))
    return len(text) > _MAX_PACE * seconds and 2 * seconds < (end - start) / RATE


def _is_unaligned(segment: Segment) -> bool:
    """Words that are not in their segment's sound all end up at one moment."""
    words = segment.words or []
    return len(words) > 2 and words[0].start == words[-1].end


def _activity_alone(window: Window, start: int, end: int) -> float:
    """A quiet speaker can be the floor of a loud window, so this leaves the rest of it out."""
    return VoiceActivity(window.samples[start : max(start, end)]).seconds(0, end)


def places(spans: list[_Span]) -> str:
    """Name the longest span, where the most is at stake."""
    start, end = max(spans, key=lambda span: span[1] - span[0])
    others = f" and elsewhere ({len(spans)} places)" if len(spans) > 1 else ""
    return f"from {start:.1f} to {end:.1f} s{others}"
