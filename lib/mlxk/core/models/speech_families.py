"""Tells from a config which family of speech models it describes."""

from collections.abc import Mapping

# Each model_type, and the package under mlx_audio.stt.models that implements it.
SPEECH_FAMILIES = {
    "canary": "canary",
    "cohere_asr": "cohere_asr",
    "fireredasr2": "fireredasr2",
    "fun_asr_nano": "fun_asr_nano",
    "glmasr": "glmasr",
    "granite_speech": "granite_speech",
    "granite_speech5_ctc": "granite_speech5_ctc",
    "granite_speech_nar": "granite_speech_nar",
    "granite_speech_plus": "granite_speech",
    "higgs_audio_3": "higgs_audio_3",
    "ming_v3_asr": "ming_v3_asr",
    "mms": "mms",
    "moonshine": "moonshine",
    "nemo_speechlm": "nemotron_transcribe",
    "nemotron_asr": "nemotron_asr",
    "nemotron_asr_streaming": "nemotron_asr",
    "nemotron_transcribe": "nemotron_transcribe",
    "parakeet": "parakeet",
    "parakeet_ctc": "parakeet",
    "qwen2_audio": "qwen2_audio",
    "qwen3_asr": "qwen3_asr",
    "sensevoice": "sensevoice",
    "voxtral": "voxtral",
    "voxtral_realtime": "voxtral_realtime",
}
_NEMO_PARAKEETS = ("EncDecRNNTBPEModel", "EncDecHybridRNNTCTCBPEModel", "EncDecCTCModelBPE")


def speech_family(config: Mapping[str, object]) -> str | None:
    """Return "whisper", a family of mlx-audio, or None if the model does not transcribe."""
    model_type = config.get("model_type")
    if model_type == "whisper" or (model_type is None and "n_audio_ctx" in config):
        return "whisper"
    if model_type == "wav2vec2":  # Only a checkpoint with a CTC head writes text.
        return "mms" if "ForCTC" in str(config.get("architectures")) else None
    if isinstance(model_type, str) and model_type in SPEECH_FAMILIES:
        return SPEECH_FAMILIES[model_type]
    return "parakeet" if str(config.get("target")).endswith(_NEMO_PARAKEETS) else None
