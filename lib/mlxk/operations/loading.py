"""What every engine does before it loads a model: find, fetch, check, and plan the memory."""

from dataclasses import dataclass

from mlxk.core.cache.location import hub_is_offline
from mlxk.core.cache.usage import mark_used
from mlxk.core.errors import Failure
from mlxk.core.model import traits
from mlxk.core.model.folder import ModelFolder
from mlxk.core.model.integrity import require_healthy
from mlxk.core.model.lookup import Catalogue
from mlxk.core.model.memory import Footprint, footprint
from mlxk.core.model.names import ModelName
from mlxk.core.model.support import why_not_runnable
from mlxk.core.progress import UNWATCHED, Progress, notices

_TOOLS = {
    "text": "mlxk-gen",
    "vision": "mlxk-gen",
    "speech": "mlxk-transcribe",
    "embedding": "mlxk-embed",
}
_LEAST_TOKENS = 2048
"""A model fits when its weights do, with the KV cache of this many tokens (or its context)."""


@dataclass(frozen=True)
class LoadOptions:
    offline: bool = False
    trust_remote_code: bool = False
    memory_limit: int | None = None
    force: bool = False


@dataclass(frozen=True)
class Plan:
    """`kv_tokens` is how many tokens may be cached at once, over all jobs; None is unbounded."""

    widen: bool
    kv_tokens: int | None
    needed_bytes: int


def ready_model(
    name: str, kinds: tuple[traits.Kind, ...], options: LoadOptions, progress: Progress = UNWATCHED
) -> ModelFolder:
    """A healthy model of one of `kinds` that an engine can load. No engine is imported."""
    model = _find_or_pull(ModelName.parse(name), options, progress)
    require_healthy(model)
    kind = traits.kind(model)
    if kind not in kinds and kind in _TOOLS:
        article = "an" if kind == "embedding" else "a"
        message = f"{model.name} is {article} {kind} model; use {_TOOLS[kind]}"
        raise Failure("unsupported_model", message, name=model.name)
    if model.config.get("model_file"):
        if not options.trust_remote_code:
            raise refused_code(model)
    elif reason := why_not_runnable(model):
        raise Failure("unsupported_model", f"{model.name} cannot run: {reason}", name=model.name)
    return model


def refused_code(model: ModelFolder) -> Failure:
    message = f"{model.name} needs to run its own code; read it, then pass --trust-remote-code"
    return Failure("remote_code_refused", message, name=model.name)


def _find_or_pull(wanted: ModelName, options: LoadOptions, progress: Progress) -> ModelFolder:
    try:
        return Catalogue().find(wanted)
    except Failure as failure:
        missing = failure.type in ("model_not_found", "hash_not_found")
        if not missing or not wanted.is_full or options.offline or hub_is_offline():
            raise
    from mlxk.operations.pull import fetch_for_use

    notices.warning(f"downloading {wanted}, which is not in the cache yet")
    return fetch_for_use(wanted, progress)


def plan_load(model: ModelFolder, options: LoadOptions) -> Plan:
    """Decide how the model goes into memory, and note that it was used. This imports MLX."""
    from mlxk.core.engine import device

    room = device.available_bytes() if options.memory_limit is None else options.memory_limit
    plan = fit(model, footprint(model), room, cpu=device.on_cpu(), force=options.force)
    if reason := device.why_untuned():
        notices.warning(f"running many times slower than it could: {reason}")
    mark_used(model)
    return plan


def fit(model: ModelFolder, sizes: Footprint, room: int, *, cpu: bool, force: bool) -> Plan:
    """Give up the batch's width first, then float32, and only then refuse."""
    tokens = min(traits.context_length(model) or _LEAST_TOKENS, _LEAST_TOKENS)
    widen = cpu and sizes.needs(tokens, widen=True) <= room
    needed = sizes.needs(tokens, widen=widen)
    if needed > room and not force:
        message = (
            f"{model.name} needs about {needed / 1e6:,.1f} MB and {room / 1e6:,.1f} MB are "
            "available; free some memory, use a quantized model, or pass --force"
        )
        figures = {"needed_bytes": needed, "available_bytes": room}
        raise Failure("insufficient_memory", message, name=model.name, **figures)
    if force or not sizes.kv_values:
        return Plan(widen, None, needed)
    return Plan(widen, tokens + (room - needed) // sizes.token_bytes(widen=widen), needed)
