"""Builds Voxtral's input and decodes its output.

mlx-audio leaves this to a processor of Transformers, which needs Torch and mistral-common.
"""

import base64
from pathlib import Path

import mlx.core as mx
import tiktoken
from mlx_audio.stt.models.whisper.audio import N_FRAMES, N_SAMPLES, log_mel_spectrogram

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.speech.audio_decoder import decode_audio

_FRAMES_PER_TOKEN = 8


class VoxtralProcessor:
    """Has the methods that mlx-audio calls on the processor, and on the processor's tokenizer."""

    def __init__(self, folder: ModelFolder, mel_bins: int) -> None:
        tekken = folder.settings("tekken.json")
        if not tekken.get("special_tokens"):
            message = f"{folder.name} has no tokenizer in tekken.json; pull or convert it again"
            raise Failure("model_unhealthy", message, name=folder.name)
        self._mel_bins = mel_bins
        self._special = {token["token_str"]: token["rank"] for token in tekken["special_tokens"]}
        # The special tokens come first, and the ranks of the others count from after them.
        self._offset: int = tekken["config"]["default_num_special_tokens"]
        entries = tekken["vocab"][: tekken["config"]["default_vocab_size"] - self._offset]
        self._encoding = tiktoken.Encoding(
            "tekken",
            pat_str=tekken["config"]["pattern"],
            mergeable_ranks={base64.b64decode(e["token_bytes"]): e["rank"] for e in entries},
            special_tokens={},
        )
        self.tokenizer = self
        self.eos_token_ids = [self._special[name] for name in ("</s>", "[/INST]", "<pad>")]

    def encode(self, text: str) -> list[int]:
        return [token + self._offset for token in self._encoding.encode_ordinary(text)]

    def decode(self, tokens: list[int]) -> str:
        ranks = [int(token) - self._offset for token in tokens]
        return self._encoding.decode([rank for rank in ranks if rank >= 0])

    def apply_transcription_request(
        self, *, audio: str, language: str, model_id: object
    ) -> dict[str, mx.array]:
        """`audio` is the path of at most 30 s of it. Without a language, the model detects one."""
        samples = mx.array(decode_audio(Path(audio).read_bytes()))
        padding = N_SAMPLES - len(samples)
        features = log_mel_spectrogram(samples, self._mel_bins, padding)[:N_FRAMES]
        places = ["[AUDIO]"] * (N_FRAMES // _FRAMES_PER_TOKEN)
        names = ["<s>", "[INST]", "[BEGIN_AUDIO]", *places, "[/INST]"]
        tokens = [self._special[name] for name in names]
        tokens += self.encode(f"lang:{language}") if language else []
        tokens.append(self._special["[TRANSCRIBE]"])
        return {"input_ids": mx.array([tokens]), "input_features": features.T[None]}
