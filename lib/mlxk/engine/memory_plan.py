"""Decides whether a model fits in memory, and how much is left for its KV caches."""

from dataclasses import dataclass

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.memory import Footprint, footprint
from mlxk.core.models.usage import mark_used
from mlxk.core.progress import notices

_MOST_FOR_PREFIXES = 2 * 2**30


_LEAST_TOKENS = 2048
"""A model fits when its weights do, with the KV cache of this many tokens (or its context)."""


@dataclass(frozen=True)
class LoadOptions:
    offline: bool = False
    trust_remote_code: bool = False
    memory_limit: int | None = None
    force: bool = False


@dataclass(frozen=True)
class MemoryPlan:
    """`kv_tokens` is how many tokens may be cached at once, over all jobs; None is unbounded."""

    upcast: bool
    kv_tokens: int | None
    needed_bytes: int
    prefix_bytes: int = 0
    """What may be spent on KV caches kept for prompts that start alike."""


def plan_load(model: ModelFolder, options: LoadOptions, shares: int = 1) -> MemoryPlan:
    """Decide how the model goes into memory, and note that it was used. This imports MLX.

    A sharded model has `shares` machines like this one.
    """
    from mlxk.engine import device

    room = device.available_bytes() if options.memory_limit is None else options.memory_limit
    plan = fit(model, footprint(model), room * shares, cpu=device.on_cpu(), force=options.force)
    if reason := device.why_untuned():
        notices.warning(f"running many times slower than it could: {reason}")
    mark_used(model)
    return plan


def fit(model: ModelFolder, sizes: Footprint, room: int, *, cpu: bool, force: bool) -> MemoryPlan:
    """Give up the batch's width first, then float32, and only then refuse."""
    tokens = min(traits.context_length(model) or _LEAST_TOKENS, _LEAST_TOKENS)
    upcast = cpu and sizes.needs(tokens, upcast=True) <= room
    needed = sizes.needs(tokens, upcast=upcast)
    if needed > room and not force:
        message = (
            f"{model.name} needs about {needed / 1e6:,.1f} MB and {room / 1e6:,.1f} MB are "
            "available; free some memory, use a quantized model, or see --memory-limit and --force"
        )
        figures = {"needed_bytes": needed, "available_bytes": room}
        raise Failure("insufficient_memory", message, name=model.name, **figures)
    spare = max(0, room - needed)
    prefix_bytes = min(spare // 4, _MOST_FOR_PREFIXES)
    if force or not sizes.kv_values:
        return MemoryPlan(upcast, None, needed, prefix_bytes)
    # Half of the spare memory: a batch's cache is copied when a job joins or leaves.
    return MemoryPlan(
        upcast, tokens + spare // 2 // sizes.token_bytes(upcast=upcast), needed, prefix_bytes
    )
