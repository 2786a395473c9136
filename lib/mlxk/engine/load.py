"""Checks a model, plans its memory and builds the engine that runs it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlxk.core.errors import Failure
from mlxk.core.health.integrity import require_healthy
from mlxk.core.models import traits
from mlxk.core.models.compatibility import why_not_runnable
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import Engine
from mlxk.engine.memory_plan import MemoryPlan

_TOOLS = {
    "text": "mlxk-gen",
    "vision": "mlxk-gen",
    "speech": "mlxk-transcribe",
    "embedding": "mlxk-embed",
}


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


@dataclass(frozen=True)
class EngineOptions:
    batch_size: int = 32
    prefix_cache: bool = True
    adapter: str | None = None
    trust_remote_code: bool = False
    sharded: bool = False


def open_engine(model: ModelFolder, plan: MemoryPlan, options: EngineOptions) -> Engine:
    with loading(model):
        if traits.kind(model) == "text":
            return _text_engine(model, plan, options)
        if options.sharded:
            raise Failure("unsupported_model", "only text models can be sharded", name=model.name)
        from mlxk.engine.text.vision import VisionEngine

        return VisionEngine(
            model,
            adapter=options.adapter,
            trusted=options.trust_remote_code,
            upcast=plan.upcast,
            kv_tokens=plan.kv_tokens,
        )


def _text_engine(model: ModelFolder, plan: MemoryPlan, options: EngineOptions) -> Engine:
    from mlxk.engine.text import loader
    from mlxk.engine.text.engine import TextEngine

    if options.sharded:
        parts = loader.load_sharded(model, trusted=options.trust_remote_code, upcast=plan.upcast)
    else:
        parts = loader.load(
            model.path,
            adapter=options.adapter,
            trusted=options.trust_remote_code,
            upcast=plan.upcast,
        )
    kv_tokens, prefix_bytes = plan.kv_tokens, plan.prefix_bytes if options.prefix_cache else 0
    if options.sharded:
        from mlxk.engine.text.distributed import least

        # Every rank has to make the same decisions, whatever memory it has.
        kv_tokens, prefix_bytes = least(kv_tokens or 0) or None, 0
    return TextEngine(
        model, *parts, width=options.batch_size, kv_tokens=kv_tokens, prefix_bytes=prefix_bytes
    )
