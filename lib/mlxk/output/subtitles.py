"""Renders timed text as SRT or WebVTT, in cues that can be read at a glance."""

import html
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlxk.output.wording import one_line

_COLUMNS = 42
_LINES = 2
_LONGEST = 7.0
_PAUSE = 1.5
_OVERLAP = 0.5

Timed = tuple[float, float, str]
"""Start and end in seconds, and text with its leading space, if it has one."""


@dataclass(frozen=True)
class _Word:
    start: float
    end: float
    text: str


class Subtitles:
    """Whatever times it is given, its cues are in order, never overlap and each have a length."""

    def __init__(self, format: str) -> None:
        self._vtt = format == "vtt"
        self._count = 0
        self._end = 0

    def header(self) -> str:
        return "WEBVTT\n\n" if self._vtt else ""

    def follows(self, start: float) -> bool:
        """Whether a segment that starts then can be shown at about its own time."""
        return start >= self._end / 1000 - _OVERLAP

    def cues(self, parts: Sequence[Timed]) -> str:
        """Render the cues of one segment, which is given whole or word by word."""
        words = [word for part in parts for word in _words(*part)]
        return "".join(self._cue(group) for group in _groups(words))

    def _cue(self, words: list[_Word]) -> str:
        start = max(round(words[0].start * 1000), self._end)
        self._end = max(round(words[-1].end * 1000), start + 1)
        self._count += 1
        text = "\n".join(_balanced(words))
        # SRT has no escapes, and its readers take any line with this arrow for a new cue.
        text = html.escape(text, quote=False) if self._vtt else re.sub("--+>", "->", text)
        times = f"{self._time(start)} --> {self._time(self._end)}"
        return f"{times}\n{text}\n\n" if self._vtt else f"{self._count}\n{times}\n{text}\n\n"

    def _time(self, milliseconds: int) -> str:
        minutes, rest = divmod(milliseconds, 60_000)
        point = "." if self._vtt else ","
        return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{point}{rest % 1000:03}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    marks = sum(unicodedata.category(letter) in ("Mn", "Me") for letter in text)
    return len(text) - marks + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def _words(start: float, end: float, text: str) -> Iterator[_Word]:
    """Split the text where a line may break, and share its time among the parts by length."""
    text = " " * text[:1].isspace() + one_line(text)
    pieces = [piece for word in re.findall(r" ?\S+", text) for piece in _breakable(word)]
    pace = max(0, end - start) / (sum(map(len, pieces)) or 1)
    for piece in pieces:
        yield _Word(start, start := start + pace * len(piece), piece)


def _breakable(word: str) -> list[str]:
    """Split a word into letters if its script has no spaces or it is longer than a line."""
    if _width(word) <= min(len(word), _COLUMNS):
        return [word]
    letters: list[str] = []
    for letter in word:
        if letters and (letters[-1] == " " or unicodedata.category(letter)[0] in "MP"):
            letters[-1] += letter
        else:
            letters.append(letter)
    return letters


def _groups(words: list[_Word]) -> Iterator[list[_Word]]:
    """Group the words into cues of about equal size, so that none is left with a single word."""
    sizes = [_width(word.text) for word in words]
    cues = math.ceil(sum(sizes) / (_LINES * _COLUMNS - 4)) or 1
    if words:
        cues = max(cues, math.ceil((words[-1].end - words[0].start) / _LONGEST))
    group: list[_Word] = []
    share, filled = sum(sizes) / cues, 0
    for word, size in zip(words, sizes, strict=True):
        if group and (
            filled >= share
            or word.start - group[-1].end > _PAUSE
            or len(_wrapped([*group, word], _COLUMNS)) > _LINES
        ):
            yield group
            group, filled = [], 0
        group.append(word)
        filled += size
    if group:
        yield group


def _wrapped(words: list[_Word], columns: int) -> list[str]:
    lines: list[str] = []
    used = 0
    for word in words:
        used += _width(word.text)
        if lines and used <= columns:
            lines[-1] += word.text
        else:
            lines.append(word.text.lstrip())
            used = _width(lines[-1])
    return lines


def _balanced(words: list[_Word]) -> list[str]:
    """Wrap the words into as few lines as possible, of about equal width."""
    count = len(_wrapped(words, _COLUMNS))
    tries = (_wrapped(words, columns) for columns in range(_COLUMNS // 2, _COLUMNS + 1))
    return next(lines for lines in tries if len(lines) <= count)
