"""Applies a LoRA adapter, so that one which does not fit the model is an error."""

import re
from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
from mlx.nn import Module
from mlx.utils import tree_flatten

from mlxk.core.errors import Failure
from mlxk.core.models.adapters import PEFT_REMEDY
from mlxk.core.progress import notices

_WEIGHT_FILES = ("adapters.safetensors", "weights.safetensors")
_HALVES = (".lora_a", ".lora_b")
_LAYER = re.compile(r"\.\d+")


def with_adapter(model: Module, folder: str, apply: Callable[[Module, str], Module]) -> Module:
    """`apply` is the function of the library that loaded the model."""
    try:
        model = apply(model, folder)
        _check_tensors(model, Path(folder))
    except (OSError, ValueError, RuntimeError, AttributeError, LookupError) as error:
        message = f"the adapter in {folder} does not load onto this model: {error}"
        if not Path(folder, "adapter_config.json").exists():
            message = f"{folder} is no adapter, since it has no adapter_config.json"
        elif any(Path(folder).glob("adapter_model.*")):
            message = f"the adapter in {folder} is PEFT's, not mlx-lm's; {PEFT_REMEDY}"
        raise Failure("invalid_input", message, file=folder) from error
    model.eval()
    return model


def _check_tensors(model: Module, folder: Path) -> None:
    """Both libraries pass over tensors that are missing, and mlx-vlm those without a place."""
    file = next(folder / name for name in _WEIGHT_FILES if (folder / name).is_file())
    places, given = dict(tree_flatten(model.parameters())), set(map(str, mx.load(str(file))))
    if not given:
        raise ValueError("it has no tensors")
    if unused := given - places.keys():
        raise ValueError(f"the model has no place for {min(unused)}")
    missing = sorted(name for name in places.keys() - given if name.endswith(_HALVES))
    modules = {name.rpartition(".")[0] for name in given}
    if half := next((name for name in missing if name.rpartition(".")[0] in modules), None):
        raise ValueError(f"it lacks {half}")
    # A config need not list its modules, so only a gap among the layers shows a loss.
    kinds = {_LAYER.sub("", name) for name in given}
    if gap := next((name for name in missing if _LAYER.sub("", name) in kinds), None):
        notices.warning(f"the adapter in {folder} lacks {gap}, so it is applied only in part")
