"""What every engine does before it loads a model: find, fetch, check, and plan the memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlxk.core.cache.location import hub_is_offline
from mlxk.core.errors import Failure
from mlxk.core.health.integrity import require_healthy
from mlxk.core.models import traits
from mlxk.core.models.compatibility import why_not_runnable
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import Catalogue
from mlxk.core.models.memory import Footprint, footprint
from mlxk.core.models.names import ModelName
from mlxk.core.models.usage import mark_used
from mlxk.core.progress import UNWATCHED, Progress, notices

_TOOLS = {
    "text": "mlxk-gen",
    "vision": "mlxk-gen",
    "speech": "mlxk-transcribe",
    "embedding": "mlxk-embed",
}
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
class Plan:
    """`kv_tokens` is how many tokens may be cached at once, over all jobs; None is unbounded."""

    widen: bool
    kv_tokens: int | None
    needed_bytes: int
    prefix_bytes: int = 0
    """What may be spent on KV caches kept for prompts that start alike."""


def ready_model(
    name: str, kinds: tuple[traits.Kind, ...], options: LoadOptions, progress: Progress = UNWATCHED
) -> ModelFolder:
    """A healthy model of one of `kinds` that an engine can load. No engine is imported."""
    model = _find_or_pull(ModelName.parse(name), options, progress)
    require_kind(model, kinds)
    require_runnable(model, trusted=options.trust_remote_code)
    return model


def require_kind(model: ModelFolder, kinds: tuple[traits.Kind, ...]) -> None:
    kind = traits.kind(model)
    if kind not in kinds and kind in _TOOLS:
        article = "an" if kind == "embedding" else "a"
        message = f"{model.name} is {article} {kind} model; use {_TOOLS[kind]}"
        raise Failure("unsupported_model", message, name=model.name)


def require_runnable(model: ModelFolder, *, trusted: bool = False) -> None:
    require_healthy(model)
    if model.config.get("model_file"):
        if not trusted:
            raise refused_code(model)
    elif reason := why_not_runnable(model):
        raise Failure("unsupported_model", f"{model.name} cannot run: {reason}", name=model.name)


def refused_code(model: ModelFolder) -> Failure:
    message = f"{model.name} needs to run its own code; read it, then pass --trust-remote-code"
    return Failure("remote_code_refused", message, name=model.name)


@contextmanager
def loading(model: ModelFolder) -> Iterator[None]:
    """Around an engine's import and load: what a library raises here is about the model."""
    gc.disable()  # the imports make a million objects that stay; collecting them is wasted time
    try:
        yield
    except (Failure, MemoryError, PermissionError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise refused_code(model) from error
        message = f"{model.name} does not load: {type(error).__name__}: {str(error)[:300]}"
        raise Failure("unsupported_model", message, name=model.name) from error
    finally:
        gc.enable()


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


def plan_load(model: ModelFolder, options: LoadOptions, shares: int = 1) -> Plan:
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


def fit(model: ModelFolder, sizes: Footprint, room: int, *, cpu: bool, force: bool) -> Plan:
    """Give up the batch's width first, then float32, and only then refuse."""
    tokens = min(traits.context_length(model) or _LEAST_TOKENS, _LEAST_TOKENS)
    widen = cpu and sizes.needs(tokens, widen=True) <= room
    needed = sizes.needs(tokens, widen=widen)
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
        return Plan(widen, None, needed, prefix_bytes)
    # Half of the spare memory: a batch's cache is copied when a job joins or leaves.
    return Plan(widen, tokens + spare // 2 // sizes.token_bytes(widen=widen), needed, prefix_bytes)
