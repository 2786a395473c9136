"""The speech models other than Whisper, such as Parakeet, Qwen3-ASR and Voxtral."""

import inspect
import tempfile
import wave
from functools import partial

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_audio.stt.models.parakeet.parakeet import ParakeetCTC
from mlx_audio.stt.models.whisper.tokenizer import LANGUAGES, TO_LANGUAGE_CODE

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine import device
from mlxk.engine.speech.base import SpeechModel, language_code
from mlxk.engine.speech.ctc import CtcModel
from mlxk.engine.speech.mlx_audio_loader import load_network, load_processors
from mlxk.engine.speech.transcript import RATE, SpeechOptions, Word
from mlxk.engine.speech.utterances import Recognition, UtteranceDecoder, refuse_options
from mlxk.engine.speech.voice_activity import Samples
from mlxk.engine.speech.voxtral_processor import VoxtralProcessor

_MAX_TOKENS = 512
_TIMED = ("parakeet", "nemotron_asr")
# The families whose `language` argument means what is spoken. Granite's means a translation.
_TAKE_LANGUAGE = (
    "canary",
    "cohere_asr",
    "fun_asr_nano",
    "nemotron_asr",
    "qwen3_asr",
    "sensevoice",
    "voxtral",
)


def load_speech_model(folder: ModelFolder, family: str, *, trusted: bool) -> SpeechModel:
    network = load_network(folder, family)
    if family == "mms" or isinstance(network, ParakeetCTC):
        return CtcModel(folder, network)
    if family == "voxtral":
        network._processor = VoxtralProcessor(folder, network.config.audio_config.num_mel_bins)
    else:
        network = load_processors(folder, network, trusted=trusted)
    return GenerativeModel(folder, family, network)


class GenerativeModel:
    """A model that is run through its own `generate`.

    That method ignores the arguments that it does not know, so an option counts as supported only
    if the signature names it.
    """

    def __init__(self, folder: ModelFolder, family: str, network: nn.Module) -> None:
        self._folder, self._family, self._network = folder, family, network
        self._parameters = inspect.signature(network.generate).parameters

    def decoder(self, options: SpeechOptions) -> UtteranceDecoder:
        abilities = {
            "language": self._family in _TAKE_LANGUAGE,
            "translate": self._family == "canary",
            "prompt": "hotwords" in self._parameters,
            "temperature": "temperature" in self._parameters,
            "word_timestamps": self._family in _TIMED,
        }
        refuse_options(self._folder, options, {name for name, able in abilities.items() if able})
        wanted: dict[str, object] = {
            "max_tokens": _MAX_TOKENS,
            "temperature": options.temperature,
            "hotwords": [options.prompt] if options.prompt else None,
            "generation_stream": mx.default_stream(mx.default_device()),
            "dtype": mx.float32 if device.on_cpu() else None,
            **(self._language_arguments(options) if abilities["language"] else {}),
        }
        arguments = {k: v for k, v in wanted.items() if k in self._parameters and v is not None}
        decoder = UtteranceDecoder(partial(self._recognize, arguments), options)
        decoder.language = _code(options.language)
        return decoder

    def _language_arguments(self, options: SpeechOptions) -> dict[str, str | None]:
        if (code := _code(options.language)) is None:
            if options.translate:
                raise Failure("invalid_input", "this model translates only with --language")
            return {"language": ""} if self._family == "voxtral" else {}  # Else it assumes English.
        config, name = getattr(self._network, "config", None), LANGUAGES.get(code, code).title()
        known = (
            getattr(config, "support_languages", None)
            or getattr(config, "supported_languages", None)
            or getattr(self._network, "lid_dict", LANGUAGES)
        )
        if code not in known and name not in known:
            message = f"{self._folder.name} does not know the language {options.language!r:.40}"
            raise Failure("invalid_input", message)
        return {
            "language": name if self._family == "qwen3_asr" else code,
            "source_lang": code,
            "target_lang": "en" if options.translate else code,
        }

    def _recognize(self, arguments: dict[str, object], samples: Samples) -> Recognition:
        mx.random.seed(0)  # A run can be repeated at any temperature.
        # A file is the one input that every family takes, and resamples to its own rate.
        with tempfile.NamedTemporaryFile(prefix="mlxk-audio-", suffix=".wav") as file:
            with wave.open(file, "wb") as clip:
                clip.setparams((1, 2, RATE, 0, "NONE", ""))
                clip.writeframes((samples * 32768).astype(np.int16).tobytes())
            file.flush()
            result = self._network.generate(file.name, **arguments)
        if hasattr(result, "sentences"):
            tokens = [token for sentence in result.sentences for token in sentence.tokens]
            return Recognition([Word(t.text, t.start, t.end, None) for t in tokens])
        language = result.language[0] if isinstance(result.language, list) else result.language
        return Recognition(
            text=" ".join(result.text.split()),
            language=code if (code := _code(language)) in LANGUAGES else None,
            is_truncated=result.generation_tokens >= _MAX_TOKENS,
        )


def _code(language: str | None) -> str | None:
    return language_code(language, TO_LANGUAGE_CODE) if language else None
