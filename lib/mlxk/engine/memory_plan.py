"""Decides whether a model fits in memory, and how much is left for its KV caches."""

from dataclasses import dataclass, replace

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.memory import Footprint, footprint, planned_tokens
from mlxk.core.models.usage import mark_used
from mlxk.core.progress import notices
from mlxk.engine.options import EngineOptions

_MOST_FOR_PREFIXES = 2 * 2**30


@dataclass(frozen=True)
class MemoryPlan:
    needed_bytes: int
    """The peak of a process that runs one job on this model."""
    model_bytes: int
    """The part of that which belongs to the model, and which a second model would not share."""
    kv_tokens: int | None
    """How many tokens may be cached at once, over all jobs. None is any number."""
    prefix_bytes: int
    """What may be spent on the KV caches that are kept for prompts which start alike."""


def plan_load(model: ModelFolder, options: EngineOptions, ranks: int = 1) -> MemoryPlan:
    """Plan the model's memory on `ranks` machines like this one, and note that it was used."""
    from mlxk.engine import device

    room = device.available_bytes() if options.memory_limit is None else options.memory_limit
    sizes, is_limit = loaded_footprint(model, options), options.memory_limit is not None
    plan = fit(model, sizes, room * ranks, force=options.force, is_limit=is_limit)
    if reason := device.why_untuned():
        notices.warning(f"running many times slower than it could: {reason}")
    mark_used(model)
    return plan


def loaded_footprint(model: ModelFolder, options: EngineOptions) -> Footprint:
    """The sizes of the model together with its draft model, if it has one."""
    sizes = footprint(model)
    if not options.draft_model:
        return sizes
    draft = footprint(options.draft_model)
    kv_cache = replace(sizes.kv_cache, full=sizes.kv_cache.full + draft.kv_cache.of(1))
    return replace(sizes, stored=sizes.stored + draft.stored, kv_cache=kv_cache)


def fit(
    model: ModelFolder, sizes: Footprint, room: int, *, force: bool, is_limit: bool = False
) -> MemoryPlan:
    """Narrow the batch to the room that there is, and refuse only if one job does not fit."""
    tokens = planned_tokens(model)
    model_bytes = sizes.stored + sizes.kv_cache.of(tokens)
    needed = model_bytes + sizes.runtime
    if needed > room and not force:
        remedy = "free some memory, use a quantized model, or see --memory-limit and --force"
        if is_limit:
            remedy = "--memory-limit allows no more, so give a larger size with a unit, such as 8G"
        message = (
            f"{model.name} needs about {needed / 1e6:,.1f} MB and {room / 1e6:,.1f} MB are "
            f"available; {remedy}"
        )
        figures = {"needed_bytes": needed, "available_bytes": room}
        raise Failure("insufficient_memory", message, name=model.name, **figures)
    spare = max(0, room - needed)
    # Half of the spare memory, since a batch's cache is copied when a job joins or leaves.
    more = None if force else sizes.kv_cache.tokens_in(spare // 2)
    kv_tokens = None if more is None else tokens + more
    return MemoryPlan(needed, model_bytes, kv_tokens, min(spare // 4, _MOST_FOR_PREFIXES))
