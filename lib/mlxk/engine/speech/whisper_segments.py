"""Splits Whisper's tokens for one window at their timestamps, and times the words."""

from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
from mlx_whisper.audio import FRAMES_PER_SECOND, TOKENS_PER_SECOND
from mlx_whisper.tokenizer import Tokenizer
from mlx_whisper.whisper import Whisper

from mlxk.engine.speech.transcript import Word

_MIN_ADVANCE = 1.0
_MIN_LENGTH = 1 / TOKENS_PER_SECOND


@dataclass
class TokenSpan:
    """The tokens between two timestamps, which count seconds from the start of the window."""

    start: float
    end: float
    tokens: list[int]
    words: list[Word] = field(default_factory=list)

    def with_timestamps(self, timestamp_begin: int) -> list[int]:
        """Return the tokens with a timestamp token at each end, as the model writes them."""
        start, end = (
            timestamp_begin + round(time * TOKENS_PER_SECOND) for time in (self.start, self.end)
        )
        return [start, *self.tokens, end]


def split(
    tokens: list[int], timestamp_begin: int, seconds: float, *, complete: bool
) -> tuple[list[TokenSpan], float]:
    """Return the finished spans in `seconds` of audio, and where the next window starts.

    A span that was opened and not closed ran into the end of the window, and the next window
    decodes it again. If the window is `complete`, silence or nothing follows it.
    """
    spans: list[TokenSpan] = []
    current: TokenSpan | None = None
    for token in tokens:
        time = (token - timestamp_begin) / TOKENS_PER_SECOND
        if token < timestamp_begin:
            current = current or TokenSpan(spans[-1].end if spans else 0, seconds, [])
            current.tokens.append(token)
        elif current and current.tokens:
            current.end = time
            spans.append(current)
            current = None
        else:
            current = TokenSpan(time, seconds, [])
    resume = seconds
    min_left = _MIN_ADVANCE if complete else 0
    if current and spans and _MIN_ADVANCE <= spans[-1].end < seconds - min_left:
        resume = spans[-1].end
    elif current and current.tokens:
        spans.append(current)
    return _inside(spans, resume), resume


def _inside(spans: list[TokenSpan], seconds: float) -> list[TokenSpan]:
    """Put the spans in order, give each a length, and drop those after the end of the audio."""
    kept: list[TokenSpan] = []
    for span in spans:
        span.start = max(span.start, kept[-1].end if kept else 0)
        if span.start >= seconds:
            break
        span.end = min(span.end, seconds)
        if span.end > span.start:
            kept.append(span)
        elif kept:
            kept[-1].tokens += span.tokens
        else:
            kept.append(TokenSpan(span.start, min(span.start + _MIN_LENGTH, seconds), span.tokens))
    return kept


class _Encoded:
    """Stands for the model in `add_word_timestamps`, which would encode the window again."""

    def __init__(self, model: Whisper) -> None:
        self._decoder, self.alignment_heads = model.decoder, model.alignment_heads

    def forward_with_cross_qk(
        self, features: mx.array, tokens: mx.array
    ) -> tuple[mx.array, list[mx.array]]:
        logits, _, scores = self._decoder(tokens, features)
        return logits.astype(mx.float32), scores


def add_word_times(
    spans: list[TokenSpan], model: Whisper, features: mx.array, tokenizer: Tokenizer, frames: int
) -> None:
    """Give each span its words, in order and inside the span."""
    from mlx_whisper.timing import add_word_timestamps  # this is what imports numba

    found: list[dict[str, Any]] = [
        {"seek": 0, "start": span.start, "end": span.end, "tokens": span.tokens} for span in spans
    ]
    add_word_timestamps(
        segments=found,
        model=_Encoded(model),
        tokenizer=tokenizer,
        mel=features[0],
        num_frames=max(frames, FRAMES_PER_SECOND // 10),
        last_speech_timestamp=0.0,
    )
    for span, aligned in zip(spans, found, strict=True):
        end = span.start
        for word in aligned["words"]:
            start = min(max(float(word["start"]), end), span.end)
            end = min(max(float(word["end"]), start), span.end)
            if text := word["word"].replace("\ufffd", ""):
                span.words.append(Word(text, start, end, round(word["probability"], 4)))
