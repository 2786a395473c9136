"""Windows and segments for the models that, unlike Whisper, only turn audio into timed text."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import mlx.core as mx
import numpy as np

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.speech.base import Window
from mlxk.engine.speech.transcript import RATE, Segment, SpeechOptions, Word
from mlxk.engine.speech.voice_activity import Samples

_CUT_FRAME = RATE // 20
_CUT_RANGE = 12 * RATE
"""A window that ends in speech is cut at its quietest moment, within this many last samples."""
_PAUSE_SECONDS = 0.8
_MAX_SEGMENT_SECONDS = 15
_ONE_LANGUAGE = re.compile(r"^language:\s*(?:- *)?(\w+)\s*$(?!\s*- )", re.MULTILINE)


@dataclass(frozen=True)
class Recognition:
    """What a model heard: `tokens` with seconds from the start of its audio, or else `text`."""

    tokens: list[Word] = field(default_factory=list)
    text: str = ""
    language: str | None = None
    is_truncated: bool = False


def refuse_options(folder: ModelFolder, options: SpeechOptions, supported: set[str]) -> None:
    """Refuse the options that are set and not `supported`. A model's one language may be named."""
    own = _ONE_LANGUAGE.search(folder.card)
    is_own = own and re.match(rf"{own[1]}\b", (options.language or "").replace("_", "-"), re.I)
    for name in ("language", "translate", "prompt", "word_timestamps", "temperature"):
        if getattr(options, name) and name not in supported and not (name == "language" and is_own):
            flag = "--" + name.replace("_", "-")
            message = f"{folder.name} cannot honour {flag}; leave it out, or use a Whisper model"
            raise Failure("unsupported_model", message, name=folder.name)


class UtteranceDecoder:
    """Gives a model each window up to a pause, and groups what it hears into segments."""

    def __init__(self, recognize: Callable[[Samples], Recognition], options: SpeechOptions) -> None:
        self.language = options.language
        self.warnings: list[str] = []
        self._recognize, self._keeps_words = recognize, options.word_timestamps

    def decode(self, window: Window) -> tuple[list[Segment], int]:
        covered = len(window.samples) if window.complete else _quietest(window.samples)
        heard = self._recognize(window.samples[:covered])
        mx.clear_cache()  # The next window's buffers have other sizes, so these would pile up.
        self.language = heard.language or self.language
        if heard.is_truncated:
            at = window.offset // RATE
            self.warnings.append(f"the model did not stop after {at} s; words may be wrong")
        start, end = window.activity.bounds(0, covered)
        words = _words(heard.tokens) or _words([Word(heard.text, start / RATE, end / RATE, None)])
        segments = [self._segment(window, group) for group in _sentences(words, covered / RATE)]
        return segments, covered

    def _segment(self, window: Window, words: list[Word]) -> Segment:
        words = [replace(w, start=window.time(w.start), end=window.time(w.end)) for w in words]
        text = "".join(word.word for word in words)
        return Segment(words[0].start, words[-1].end, text, words if self._keeps_words else None)


def _quietest(samples: Samples) -> int:
    """Return the middle of the quietest quarter of a second near the end."""
    power = np.square(samples[-_CUT_RANGE:]).reshape(-1, _CUT_FRAME).sum(axis=1)
    frame = int(np.convolve(power, np.ones(5), "valid").argmin()) + 2
    return len(samples) - _CUT_RANGE + frame * _CUT_FRAME + _CUT_FRAME // 2


def _is_unspaced(text: str) -> bool:
    """Whether the text starts in a script that is written without spaces."""
    return unicodedata.name(text[0], "").startswith(("CJK", "HIRAGANA", "KATAKANA"))


def _words(tokens: list[Word]) -> list[Word]:
    """Join tokens into words. A word is as probable as its least probable token."""
    words: list[Word] = []
    after_space = False
    for token in tokens:
        if text := token.word.strip():
            is_spaced = after_space or token.word[0].isspace()
            if not words or is_spaced or _is_unspaced(text):
                is_spaced = is_spaced if words else not _is_unspaced(text)
                words.append(replace(token, word=" " * is_spaced + text))
            else:
                last = words[-1]
                known = [p for p in (last.probability, token.probability) if p is not None]
                words[-1] = Word(last.word + text, last.start, token.end, min(known, default=None))
        after_space = token.word[-1].isspace() if token.word else after_space
    return words


def _sentences(words: list[Word], seconds: float) -> Iterator[list[Word]]:
    """Group the words at full stops and pauses, in order and inside `seconds` of audio."""
    group: list[Word] = []
    end = 0.0
    for word in words:
        start = max(min(word.start, seconds - 0.01), end)
        # A group only ends where there is time left for another.
        if (
            group
            and group[0].start < end < seconds
            and (
                group[-1].word.endswith(tuple(".?!。？！"))
                or start - end > _PAUSE_SECONDS
                or word.end - group[0].start > _MAX_SEGMENT_SECONDS
            )
        ):
            yield group
            group = []
        end = min(max(word.end, start + 0.01), seconds)
        group.append(replace(word, start=start, end=end))
    if group:
        yield group
