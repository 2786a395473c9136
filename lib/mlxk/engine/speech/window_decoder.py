"""A loaded Whisper model, and its way through one recording, 30 seconds at a time."""

import codecs
from dataclasses import replace
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_whisper.audio import HOP_LENGTH, N_FFT, N_FRAMES, log_mel_spectrogram, pad_or_trim
from mlx_whisper.tokenizer import LANGUAGES, TO_LANGUAGE_CODE, get_tokenizer
from mlx_whisper.whisper import sinusoids

from mlxk.core.errors import Failure
from mlxk.engine import device
from mlxk.engine.speech import checkpoint, decoding
from mlxk.engine.speech.checkpoint import load_whisper
from mlxk.engine.speech.segments import Piece, split, time_words
from mlxk.engine.speech.transcript import RATE, Segment, SpeechOptions
from mlxk.engine.speech.voice_activity import VoiceActivity

WINDOW = N_FRAMES * HOP_LENGTH
"""The samples that Whisper hears at once."""


def load(folder: Path, *, upcast: bool) -> Any:
    model = load_whisper(folder)
    device.materialize(model, upcast=upcast)
    checkpoint.fuse(model)
    if upcast:  # this is no parameter, so widening left it rounded to the checkpoint's type
        positions = sinusoids(model.dims.n_audio_ctx, model.dims.n_audio_state)
        model.encoder._positional_embedding = positions
    return model


def language_code(model: Any, name: str, options: SpeechOptions) -> str | None:
    """The language that `options` fix, if any. Refuses what the model `name` cannot do."""
    # Turbo and distilled models lost most of their decoder, and were not taught to translate again.
    pruned = model.dims.n_text_layer < model.dims.n_audio_layer
    if options.translate and (pruned or not model.is_multilingual):
        kind = "turbo and distilled" if model.is_multilingual else "English-only"
        message = f"{name} cannot translate, as {kind} models never learned to; use another Whisper"
        raise Failure("unsupported_model", message, name=name)
    if options.language is None:
        return None if model.is_multilingual else "en"
    wanted = options.language.lower()
    code: str = TO_LANGUAGE_CODE.get(wanted) or wanted.replace("_", "-").partition("-")[0]
    if code not in LANGUAGES:
        message = f"Whisper knows no language {options.language!r}; give a code such as en or de"
        raise Failure("invalid_input", message)
    if code not in list(LANGUAGES)[: model.num_languages if model.is_multilingual else 1]:
        remedy = "a large-v3 model" if model.is_multilingual else "a model without .en"
        message = f"{name} does not know {LANGUAGES[code].title()}; use {remedy}"
        raise Failure("unsupported_model", message, name=name)
    return code


class WindowDecoder:
    """What one window hands to the next: the language, the text so far and the time."""

    def __init__(self, model: Any, options: SpeechOptions, language: str | None) -> None:
        self.language = language
        self.position = 0
        self.warnings: list[str] = []
        self._model, self._options = model, options
        self._context: list[int] = []
        self._last_text = ""
        # A character's bytes may be spread over two segments, and a half is of use to nobody.
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
        self._most_context = model.dims.n_text_ctx // 2 - 1
        self._prompt: list[int] = []
        if options.prompt:
            self._prompt = self._tokenizer().encoding.encode_ordinary(" " + options.prompt)
        if len(self._prompt) > self._most_context:
            self._prompt = self._prompt[-self._most_context :]
            self.warnings.append(f"only the prompt's last {self._most_context} tokens were used")

    def hear(self, samples: Any) -> list[Segment]:
        """The final segments in up to `WINDOW` samples from `position`, which this moves on."""
        activity = VoiceActivity(samples)
        start, end = activity.span()
        if start:  # Whisper expects speech within a second, and invents some for silence
            self.position += start
            return []
        frames = end // HOP_LENGTH
        features = self._encode(samples[:end], frames)
        self.language = self.language or self._detect(features)
        tokenizer = self._tokenizer()
        temperature = self._options.temperature
        reading = decoding.read(
            self._model, features, tokenizer, self._prompt, self._context, temperature
        )
        whole = end < WINDOW
        pieces, resume = split(reading.tokens, tokenizer.timestamp_begin, end / RATE, whole=whole)
        pieces = [piece for piece in pieces if activity.near(piece.start, piece.end)]
        if self._options.word_timestamps:
            time_words(pieces, self._model, features, tokenizer, frames)
        segments = [s for piece in pieces if (s := self._segment(piece, reading)).text]
        self._remember(pieces, reading, "".join(segment.text for segment in segments))
        self.position += round(resume * RATE)
        mx.clear_cache()  # the next window's buffers have other sizes, so these would pile up
        return segments

    def _tokenizer(self) -> Any:
        return get_tokenizer(
            self._model.is_multilingual,
            num_languages=self._model.num_languages,
            language=self.language,
            task="translate" if self._options.translate else "transcribe",
        )

    def _encode(self, samples: Any, frames: int) -> Any:
        mel = log_mel_spectrogram(samples, self._model.dims.n_mels, padding=N_FFT)[:frames]
        mel = pad_or_trim(mel, N_FRAMES, axis=-2).astype(self._model.encoder.conv1.weight.dtype)
        features = self._model.encoder(mel[None])
        mx.eval(features)
        return features

    def _detect(self, features: Any) -> str:
        _, (chances,) = self._model.detect_language(features, self._tokenizer())
        return str(max(chances, key=chances.get))

    def _segment(self, piece: Piece, reading: decoding.Reading) -> Segment:
        def clock(seconds: float) -> float:
            return round(self.position / RATE + seconds, 3)

        words = [replace(w, start=clock(w.start), end=clock(w.end)) for w in piece.words]
        return Segment(
            clock(piece.start),
            clock(piece.end),
            self._utf8.decode(self._tokenizer().encoding.decode_bytes(piece.tokens)).rstrip(),
            words if self._options.word_timestamps else None,
            piece.tokens,
            reading.temperature,
            reading.logprob,
            reading.compression,
            reading.no_speech,
        )

    def _remember(self, pieces: list[Piece], reading: decoding.Reading, text: str) -> None:
        if reading.looped:
            at = self.position // RATE
            self.warnings.append(f"the model repeated itself after {at} s; words may be missing")
        if self._options.no_context or not reading.sure or text == self._last_text:
            self._context = []
        else:
            times = self._tokenizer().timestamp_begin
            self._context += [token for piece in pieces for token in piece.timed(times)]
            del self._context[: -self._most_context]
        self._last_text = text
