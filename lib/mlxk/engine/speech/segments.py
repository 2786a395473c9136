"""A window's tokens as timed pieces of text."""

from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
from mlx_whisper.audio import FRAMES_PER_SECOND, TOKENS_PER_SECOND

from mlxk.engine.speech.transcript import Word

_LEAST_ADVANCE = 1.0
_LEAST_LENGTH = 1 / TOKENS_PER_SECOND


@dataclass
class Piece:
    """Seconds from the start of the window."""

    start: float
    end: float
    tokens: list[int]
    words: list[Word] = field(default_factory=list)

    def timed(self, times: int) -> list[int]:
        """The tokens between those of their times, as the model writes them."""
        start, end = (times + round(time * TOKENS_PER_SECOND) for time in (self.start, self.end))
        return [start, *self.tokens, end]


def split(
    tokens: list[int], times: int, seconds: float, *, whole: bool
) -> tuple[list[Piece], float]:
    """The finished pieces in `seconds` of audio, and where the next window starts.

    Tokens from `times` on are times. A piece that was opened and not closed ran into the end of
    the window, and the next one reads it again. If `whole`, silence or nothing follows.
    """
    pieces: list[Piece] = []
    current: Piece | None = None
    for token in tokens:
        time = (token - times) / TOKENS_PER_SECOND
        if token < times:
            current = current or Piece(pieces[-1].end if pieces else 0, seconds, [])
            current.tokens.append(token)
        elif current and current.tokens:
            current.end = time
            pieces.append(current)
            current = None
        else:
            current = Piece(time, seconds, [])
    resume = seconds
    least_left = _LEAST_ADVANCE if whole else 0
    if current and pieces and _LEAST_ADVANCE <= pieces[-1].end < seconds - least_left:
        resume = pieces[-1].end
    elif current and current.tokens:
        pieces.append(current)
    return _inside(pieces, resume), resume


def _inside(pieces: list[Piece], seconds: float) -> list[Piece]:
    """In order, each with a length, and none in the padding after the audio."""
    kept: list[Piece] = []
    for piece in pieces:
        piece.start = max(piece.start, kept[-1].end if kept else 0)
        if piece.start >= seconds:
            break
        piece.end = min(piece.end, seconds)
        if piece.end > piece.start:
            kept.append(piece)
        elif kept:
            kept[-1].tokens += piece.tokens
        else:
            kept.append(Piece(piece.start, min(piece.start + _LEAST_LENGTH, seconds), piece.tokens))
    return kept


class _Encoded:
    """The model for `add_word_timestamps`, which would otherwise encode the window again."""

    def __init__(self, model: Any) -> None:
        self._decoder, self.alignment_heads = model.decoder, model.alignment_heads

    def forward_with_cross_qk(self, features: Any, tokens: Any) -> tuple[Any, Any]:
        logits, _, scores = self._decoder(tokens, features)
        return logits.astype(mx.float32), scores


def time_words(pieces: list[Piece], model: Any, features: Any, tokenizer: Any, frames: int) -> None:
    """Give each piece its words, in order and inside the piece."""
    from mlx_whisper.timing import add_word_timestamps  # this is what imports numba

    found: list[dict[str, Any]] = [
        {"seek": 0, "start": piece.start, "end": piece.end, "tokens": piece.tokens}
        for piece in pieces
    ]
    add_word_timestamps(
        segments=found,
        model=_Encoded(model),
        tokenizer=tokenizer,
        mel=features[0],
        num_frames=max(frames, FRAMES_PER_SECOND // 10),
        last_speech_timestamp=0.0,
    )
    for piece, aligned in zip(pieces, found, strict=True):
        end = piece.start
        for word in aligned["words"]:
            start = min(max(float(word["start"]), end), piece.end)
            end = min(max(float(word["end"]), start), piece.end)
            if text := word["word"].replace("\ufffd", ""):
                piece.words.append(Word(text, start, end, round(word["probability"], 4)))
