"""Loads a text or vision model and builds the engine that runs it."""

from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm import utils

from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine import device
from mlxk.engine.base import Engine
from mlxk.engine.memory_plan import MemoryPlan
from mlxk.engine.options import EngineOptions
from mlxk.engine.text.distributed import least
from mlxk.engine.text.engine import TextEngine
from mlxk.engine.text.request import Completion, Delta, GenerationRequest


def load_generation_engine(
    folder: ModelFolder, plan: MemoryPlan, options: EngineOptions
) -> Engine[GenerationRequest, Delta | Completion]:
    """Load a text or vision model. Errors of the libraries are left for the caller to report."""
    trusted = options.trust_remote_code
    if traits.kind(folder) == "vision":
        if options.sharded:
            raise Failure("unsupported_model", "only text models can be sharded", name=folder.name)
        require_extra("vision")
        from mlxk.engine.text.vision import VisionEngine

        return VisionEngine(
            folder,
            load_tokenizer(folder.path, trusted=trusted),
            adapter=options.adapter,
            trusted=trusted,
            kv_tokens=plan.kv_tokens,
        )
    kv_tokens, prefix_bytes = plan.kv_tokens, plan.prefix_bytes if options.prefix_cache else 0
    if options.sharded:
        parts = load_sharded(folder, trusted=trusted)
        # Every rank has to make the same decisions, whatever memory it has.
        kv_tokens, prefix_bytes = least(kv_tokens or 0) or None, 0
    else:
        parts = load(folder.path, adapter=options.adapter, trusted=trusted)
    return TextEngine(
        folder, *parts, width=options.batch_size, kv_tokens=kv_tokens, prefix_bytes=prefix_bytes
    )


def load_tokenizer(path: Path, *, trusted: bool) -> Any:
    # Left unsaid, Transformers would ask on stdin whether to run the model's code.
    return utils.load_tokenizer(path, {"trust_remote_code": trusted})


def load(path: Path, *, adapter: str | None, trusted: bool) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    model, _ = utils.load_model(path, lazy=True, trust_remote_code=trusted)
    if adapter:
        try:
            model = utils.load_adapters(model, adapter).eval()
        except (OSError, ValueError, RuntimeError, AttributeError, KeyError) as error:
            message = f"the adapter in {adapter} does not load onto this model: {error}"
            raise Failure("invalid_input", message, file=adapter) from error
    with device.materializing(model):
        return model, load_tokenizer(path, trusted=trusted)


def load_sharded(folder: ModelFolder, *, trusted: bool) -> tuple[Any, Any]:
    """This rank's share of the model."""
    # With no tokenizer_config, sharded_load would trust the tokenizer's code whatever it is told.
    trust = {"trust_remote_code": trusted}
    model, tokenizer = utils.sharded_load(str(folder.path), tokenizer_config=trust, **trust)
    if hasattr(model, "shard"):  # the others are split by layers
        _require_even_split(folder, mx.distributed.init().size())
    device.materialize(model)
    return model, tokenizer


def _require_even_split(folder: ModelFolder, ranks: int) -> None:
    """mlx-lm does not check this, and then cuts attention heads in half."""
    heads = traits.dimension(folder, "num_attention_heads") or ranks
    shared = traits.dimension(folder, "num_key_value_heads") or heads
    if heads % ranks or (shared % ranks and ranks % shared):
        fitting = ", ".join(str(n) for n in range(1, shared + 1) if not shared % n)
        message = f"the heads of {folder.name} do not divide among {ranks} ranks; use {fitting}"
        raise Failure("unsupported_model", message, name=folder.name)
