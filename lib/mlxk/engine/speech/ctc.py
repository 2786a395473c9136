"""wav2vec2, MMS and Parakeet CTC: mlx-audio's networks, with greedy decoding of our own.

mlx-audio's decoders merge a token that is really spoken twice, and give wav2vec2 no times.
"""

import re
from functools import partial

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_audio.stt.models.parakeet.audio import log_mel_spectrogram
from numpy.typing import NDArray

from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import nan_failure
from mlxk.engine.speech.mlx_audio_loader import damaged
from mlxk.engine.speech.transcript import RATE, SpeechOptions, Word
from mlxk.engine.speech.utterances import Recognition, UtteranceDecoder, refuse_options
from mlxk.engine.speech.voice_activity import Samples


class CtcModel:
    """A network that scores every token at every moment of the audio."""

    def __init__(self, folder: ModelFolder, network: nn.Module) -> None:
        self._folder = folder
        if hasattr(network, "wav2vec2"):
            features = folder.settings("preprocessor_config.json")
            self._logits = partial(_wav2vec2_logits, network, features.get("do_normalize", True))
            pieces = _wav2vec2_pieces(folder, network.config.vocab_size)
            pieces[network.config.pad_token_id] = ""
        else:
            self._logits = partial(_parakeet_logits, network)
            pieces = [*(piece.replace("▁", " ") for piece in network.vocabulary), ""]
        self._pieces = ["" if re.fullmatch(r"<.+>|\[[A-Z]+\]", p) else p for p in pieces]

    def decoder(self, options: SpeechOptions) -> UtteranceDecoder:
        refuse_options(self._folder, options, {"word_timestamps"})
        return UtteranceDecoder(self._recognize, options)

    def _recognize(self, samples: Samples) -> Recognition:
        scores = np.array(mx.softmax(self._logits(mx.array(samples)).astype(mx.float32), axis=-1))
        if not np.isfinite(scores).all():
            raise nan_failure()
        return Recognition(greedy_tokens(scores, self._pieces, len(samples) / RATE))


def greedy_tokens(scores: NDArray[np.float32], pieces: list[str], seconds: float) -> list[Word]:
    """Return one token for each run of frames with the same best token. A blank has no text."""
    best, step = scores.argmax(axis=1), seconds / len(scores)
    starts = np.flatnonzero(np.diff(best, prepend=-1)).tolist()
    return [
        Word(text, start * step, end * step, round(float(scores[start:end].max()), 4))
        for start, end in zip(starts, [*starts[1:], len(best)], strict=True)
        if (text := pieces[best[start]])
    ]


def _wav2vec2_logits(network: nn.Module, normalizes: bool, audio: mx.array) -> mx.array:
    if normalizes:
        audio = (audio - audio.mean()) * mx.rsqrt(audio.var() + 1e-7)
    logits: mx.array = network(audio[None])[0]
    return logits


def _parakeet_logits(network: nn.Module, audio: mx.array) -> mx.array:
    features, lengths = network.encoder(log_mel_spectrogram(audio, network.preprocessor_config))
    logits: mx.array = network.decoder(features)[0, : int(lengths[0])]
    return logits


def _wav2vec2_pieces(folder: ModelFolder, count: int) -> list[str]:
    vocabulary, settings = folder.settings("vocab.json"), folder.settings("tokenizer_config.json")
    # MMS has a vocabulary for each language. Its main weights are those for `target_lang`.
    if isinstance(own := vocabulary.get(settings.get("target_lang") or "eng"), dict):
        vocabulary = own
    texts = {number: text for text, number in vocabulary.items() if isinstance(number, int)}
    if not texts:
        raise damaged(folder, "it has no vocabulary in vocab.json")
    delimiter = settings.get("word_delimiter_token") or "|"
    return [" " if texts.get(n) == delimiter else texts.get(n, "") for n in range(count)]
