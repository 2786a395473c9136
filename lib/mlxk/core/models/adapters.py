"""Recognises the LoRA adapters that lie in a model's folder, which no load applies by itself."""

import re

from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import notices

PEFT_REMEDY = "merge it into its model with PEFT, whose layout is not read"
_WEIGHTS = re.compile(r"(?:adapters/)?adapters\.safetensors|adapter_model\.(?:safetensors|bin)")
"""mlx-lm trains into ./adapters, and PEFT saves adapter_model."""


def _adapter_weights(model: ModelFolder) -> str | None:
    return min(filter(_WEIGHTS.fullmatch, model.files), default=None)


def why_only_an_adapter(model: ModelFolder) -> str | None:
    if "config.json" in model.files or not (name := _adapter_weights(model)):
        return None
    if name.startswith("adapter_model"):
        return f"it is only an adapter; {PEFT_REMEDY}"
    return "it is only an adapter; name its base model, and pass the folder as --adapter"


def warn_of_idle_adapter(model: ModelFolder) -> None:
    if name := _adapter_weights(model):
        is_peft = name.startswith("adapter_model")
        remedy = PEFT_REMEDY if is_peft else "pass its folder as --adapter, or fuse it with mlx-lm"
        cause = f"{model.name} holds an adapter, {name}, that is not applied"
        notices.warning(f"{cause}; unless it is merged already, {remedy}")
