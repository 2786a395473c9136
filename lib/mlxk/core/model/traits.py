"""What kind of model a folder holds, and its dimensions."""

from typing import Any, Literal

from mlxk.core.model.folder import ModelFolder

Kind = Literal["text", "vision", "speech", "embedding", "unknown"]

_CONTEXT_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "context_length",
    "max_sequence_length",
    "seq_len",
)
_ENCODERS = ("bert", "modernbert", "xlm-roberta", "xlm_roberta")


def architecture(model: ModelFolder) -> str | None:
    name = model.config.get("model_type")
    if isinstance(name, str):
        return name
    return "whisper" if "n_audio_ctx" in model.config else None


def kind(model: ModelFolder) -> Kind:
    name = architecture(model)
    if name is None:
        return "unknown"
    if name == "whisper":
        return "speech"
    if name in _ENCODERS or "modules.json" in model.files:
        return "embedding"
    return "vision" if model.config.get("vision_config") else "text"


def dimension(model: ModelFolder, *keys: str) -> int | None:
    """The first of `keys` that the config, or its language model's part, gives a number."""
    for config in (model.config, model.config.get("text_config")):
        for key in keys:
            value = config.get(key) if isinstance(config, dict) else None
            if isinstance(value, int) and value > 0:
                return value
    return None


def context_length(model: ModelFolder) -> int | None:
    return dimension(model, *_CONTEXT_KEYS)


def quantization(model: ModelFolder) -> dict[str, Any] | None:
    """`bits`, `group_size` and `mode`, without the per-layer exceptions."""
    found = model.config.get("quantization") or model.config.get("quantization_config")
    if not isinstance(found, dict):
        return None
    mode = found.get("mode") or found.get("quant_method") or "affine"
    return {"bits": found.get("bits"), "group_size": found.get("group_size"), "mode": mode}


def weight_files(model: ModelFolder) -> list[str]:
    """The files that an engine would load."""
    top = [name for name, status in model.files.items() if status and "/" not in name]
    tensors = [name for name in top if name.endswith(".safetensors")]
    usual = [name for name in tensors if name.startswith("model")]
    return usual or tensors or [name for name in top if name == "weights.npz"]
