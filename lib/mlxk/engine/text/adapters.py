"""Applies a LoRA adapter, so that one which does not fit the model is an error."""

from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
from mlx.nn import Module
from mlx.utils import tree_flatten

from mlxk.core.errors import Failure

_WEIGHT_FILES = ("adapters.safetensors", "weights.safetensors")


def with_adapter(model: Module, folder: str, apply: Callable[[Module, str], Module]) -> Module:
    """`apply` is the function of the library that loaded the model."""
    try:
        model = apply(model, folder)
        _require_all_used(model, Path(folder))
    except (OSError, ValueError, RuntimeError, AttributeError, LookupError) as error:
        message = f"the adapter in {folder} does not load onto this model: {error}"
        raise Failure("invalid_input", message, file=folder) from error
    model.eval()
    return model


def _require_all_used(model: Module, folder: Path) -> None:
    """mlx-vlm passes over the tensors that it has no place for, and runs the plain model."""
    file = next(folder / name for name in _WEIGHT_FILES if (folder / name).is_file())
    places = dict(tree_flatten(model.parameters()))
    if unused := [name for name in mx.load(str(file)) if name not in places]:
        raise ValueError(f"the model has no place for {unused[0]}")
