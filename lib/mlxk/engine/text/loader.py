"""Loading a text model with mlx-lm."""

from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm import utils

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine import device


def load_tokenizer(path: Path, *, trusted: bool) -> Any:
    # Left unsaid, Transformers would ask on stdin whether to run the model's code.
    return utils.load_tokenizer(path, {"trust_remote_code": trusted})


def load(path: Path, *, adapter: str | None, trusted: bool, upcast: bool) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    model, _ = utils.load_model(path, lazy=True, trust_remote_code=trusted)
    if adapter:
        try:
            model = utils.load_adapters(model, adapter).eval()
        except (OSError, ValueError, RuntimeError, AttributeError, KeyError) as error:
            message = f"the adapter in {adapter} does not load onto this model: {error}"
            raise Failure("invalid_input", message, file=adapter) from error
    with device.materializing(model, upcast=upcast):
        return model, load_tokenizer(path, trusted=trusted)


def load_sharded(folder: ModelFolder, *, trusted: bool, upcast: bool) -> tuple[Any, Any]:
    """This rank's share of the model."""
    # With no tokenizer_config, sharded_load would trust the tokenizer's code whatever it is told.
    trust = {"trust_remote_code": trusted}
    model, tokenizer = utils.sharded_load(str(folder.path), tokenizer_config=trust, **trust)
    if hasattr(model, "shard"):  # the others are split by layers
        _require_even_split(folder, mx.distributed.init().size())
    device.materialize(model, upcast=upcast)
    return model, tokenizer


def _require_even_split(folder: ModelFolder, ranks: int) -> None:
    """mlx-lm does not check this, and then cuts attention heads in half."""
    heads = traits.dimension(folder, "num_attention_heads") or ranks
    shared = traits.dimension(folder, "num_key_value_heads") or heads
    if heads % ranks or (shared % ranks and ranks % shared):
        fitting = ", ".join(str(n) for n in range(1, shared + 1) if not shared % n)
        message = f"the heads of {folder.name} do not divide among {ranks} ranks; use {fitting}"
        raise Failure("unsupported_model", message, name=folder.name)
