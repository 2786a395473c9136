"""Whisper, with mlx-whisper's model, tokenizer and decoder."""

import codecs
from dataclasses import replace

import mlx.core as mx
from mlx_whisper.audio import HOP_LENGTH, N_FFT, N_FRAMES, log_mel_spectrogram, pad_or_trim
from mlx_whisper.tokenizer import LANGUAGES, TO_LANGUAGE_CODE, Tokenizer, get_tokenizer
from mlx_whisper.whisper import Whisper, sinusoids

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine import device
from mlxk.engine.speech.base import Window, language_code
from mlxk.engine.speech.checkpoint import fuse_attention, load_whisper
from mlxk.engine.speech.pace import doubtful_pause
from mlxk.engine.speech.transcript import RATE, Segment, SpeechOptions
from mlxk.engine.speech.voice_activity import Samples, leading_noise
from mlxk.engine.speech.whisper_decoding import Hypothesis, decode_with_fallback
from mlxk.engine.speech.whisper_language import LanguageCheck
from mlxk.engine.speech.whisper_segments import TokenSpan, add_word_times, split


class WhisperModel:
    def __init__(self, folder: ModelFolder) -> None:
        self._name = folder.name
        self._model = model = load_whisper(folder.path)
        device.materialize(model)
        fuse_attention(model)
        if device.on_cpu():  # This is no parameter, so it still has the checkpoint's type.
            positions = sinusoids(model.dims.n_audio_ctx, model.dims.n_audio_state)
            model.encoder._positional_embedding = positions

    def decoder(self, options: SpeechOptions) -> "WhisperDecoder":
        if options.translate:
            self._require_translation()
        return WhisperDecoder(self._model, options, self._language_code(options.language))

    def _require_translation(self) -> None:
        model, name = self._model, self._name
        # Turbo and distilled models lost most of their decoder, and did not learn it again.
        if model.dims.n_text_layer < model.dims.n_audio_layer or not model.is_multilingual:
            kind = "turbo and distilled" if model.is_multilingual else "English-only"
            cause = f"{name} cannot translate, as {kind} models never learned to"
            raise Failure("unsupported_model", f"{cause}; use another Whisper", name=name)

    def _language_code(self, language: str | None) -> str | None:
        """Return the code of the language, or None if it has to be detected."""
        model = self._model
        if language is None:
            return None if model.is_multilingual else "en"
        code = language_code(language, TO_LANGUAGE_CODE)
        if code not in LANGUAGES:
            message = f"Whisper knows no language {language!r}; give a code such as en or de"
            raise Failure("invalid_input", message)
        if code not in list(LANGUAGES)[: model.num_languages if model.is_multilingual else 1]:
            remedy = "a large-v3 model" if model.is_multilingual else "a model without .en"
            message = f"{self._name} does not know {LANGUAGES[code].title()}; use {remedy}"
            raise Failure("unsupported_model", message, name=self._name)
        return code


class WhisperDecoder:
    """Decodes one recording, and carries its language and earlier text from window to window."""

    def __init__(self, model: Whisper, options: SpeechOptions, language: str | None) -> None:
        self.language = language
        self.warnings: list[str] = []
        self._model, self._options = model, options
        self._context: list[int] = []
        self._last_text = ""
        self._check = LanguageCheck()
        # The bytes of one character may be spread over two segments.
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
        self._max_context = model.dims.n_text_ctx // 2 - 1
        self._prompt: list[int] = []
        if options.prompt:
            self._prompt = self._tokenizer().encoding.encode_ordinary(" " + options.prompt)
        if len(self._prompt) > self._max_context:
            self._prompt = self._prompt[-self._max_context :]
            self.warnings.append(f"only the prompt's last {self._max_context} tokens were used")

    def decode(self, window: Window) -> tuple[list[Segment], int]:
        frames, seconds = len(window.samples) // HOP_LENGTH, len(window.samples) / RATE
        features = _encode(self._model, window.samples, frames)
        chances = self._hear_language(features)
        tokenizer = self._tokenizer()
        best = decode_with_fallback(
            self._model, features, tokenizer, self._prompt, self._context, self._options.temperature
        )
        spans, covered = split(
            best.tokens, tokenizer.timestamp_begin, seconds, complete=window.complete
        )
        spans = [span for span in spans if window.activity.near(span.start, span.end)]
        said = [(tokenizer.decode(span.tokens), span.start, span.end) for span in spans]
        if not said and self._last_text:  # Right after speech, Whisper may give up on a window.
            said = [("", 0, seconds)]
        if pause := doubtful_pause(said, window.samples):  # Heard alone, no sentence is skipped.
            return self.decode(replace(window, samples=window.samples[:pause], complete=True))
        if self._options.word_timestamps:
            add_word_times(spans, self._model, features, tokenizer, frames)
        segments = [s for span in spans if (s := self._segment(window, span, best)).text]
        if chances and segments:
            self.warnings += self._check.warnings(str(self.language), chances, segments[0].start)
        if best.looped:
            at = window.offset // RATE
            self.warnings.append(f"the model repeated itself after {at} s; words may be missing")
        self._update_context(spans, best, "".join(segment.text for segment in segments))
        mx.clear_cache()  # The next window's buffers have other sizes, so these would pile up.
        return segments, round(covered * RATE)

    def _tokenizer(self) -> Tokenizer:
        return get_tokenizer(
            self._model.is_multilingual,
            num_languages=self._model.num_languages,
            language=self.language,
            task="translate" if self._options.translate else "transcribe",
        )

    def _hear_language(self, features: mx.array) -> dict[str, float]:
        """Settle the recording's language, and return the chance of each in this window."""
        if self._options.language or not self._model.is_multilingual:
            return {}
        _, (chances,) = self._model.detect_language(features, self._tokenizer())
        self.language = self.language or max(chances, key=chances.get)
        return dict(chances)

    def _segment(self, window: Window, span: TokenSpan, best: Hypothesis) -> Segment:
        words = [replace(w, start=window.time(w.start), end=window.time(w.end)) for w in span.words]
        # Whisper stretches a segment back over the noise before it.
        samples = window.samples[round(span.start * RATE) : round(span.end * RATE)]
        return Segment(
            window.time(span.start + (0 if words else leading_noise(samples) / RATE)),
            window.time(span.end),
            self._utf8.decode(self._tokenizer().encoding.decode_bytes(span.tokens)).rstrip(),
            words if self._options.word_timestamps else None,
            span.tokens,
            best.temperature,
            best.avg_logprob,
            best.compression_ratio,
            best.no_speech_prob,
        )

    def _update_context(self, spans: list[TokenSpan], best: Hypothesis, text: str) -> None:
        if self._options.no_context or not best.confident or text == self._last_text:
            self._context = []
        else:
            begin = self._tokenizer().timestamp_begin
            self._context += [token for span in spans for token in span.with_timestamps(begin)]
            del self._context[: -self._max_context]
        self._last_text = text


def _encode(model: Whisper, samples: Samples, frames: int) -> mx.array:
    mel = log_mel_spectrogram(samples, model.dims.n_mels, padding=N_FFT)[:frames]
    mel = pad_or_trim(mel, N_FRAMES, axis=-2).astype(model.encoder.conv1.weight.dtype)
    features: mx.array = model.encoder(mel[None])
    mx.eval(features)
    return features
