"""Checks a model, plans its memory and builds the engine that runs it."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlxk.core.errors import Failure
from mlxk.core.health.integrity import require_healthy, require_one_set
from mlxk.core.models import traits
from mlxk.core.models.adapters import warn_of_idle_adapter
from mlxk.core.models.compatibility import refused_code, why_not_runnable, why_refused
from mlxk.core.models.folder import ModelFolder
from mlxk.core.workspace.changes import warn_of_lost_settings
from mlxk.engine.base import Engine
from mlxk.engine.embedding.request import BATCH_SIZE
from mlxk.engine.memory_plan import MemoryPlan, plan_load
from mlxk.engine.options import EngineOptions
from mlxk.engine.startup import warm_up


def load_engine(model: ModelFolder, options: EngineOptions) -> Engine[Any, Any]:
    """Check a model, plan its memory and build the engine for its kind. This imports MLX."""
    for folder in filter(None, (model, options.draft_model)):
        require_runnable(folder, trusted=options.trust_remote_code)
        require_one_set(folder)
        warn_of_lost_settings(folder)
    if not options.adapter:
        warn_of_idle_adapter(model)
    importlib.import_module("mlxk.engine.device")  # It must come before any import of MLX.
    ranks = 1
    if options.sharded:
        from mlxk.engine.text.distributed import rank_count

        ranks = rank_count()
    plan = plan_load(model, options, ranks)
    with loading(model):
        if traits.kind(model) != "speech":
            warm_up(model)
        return _build(model, plan, options)


def _build(model: ModelFolder, plan: MemoryPlan, options: EngineOptions) -> Engine[Any, Any]:
    kind = traits.kind(model)
    if kind == "speech":
        from mlxk.engine.speech.engine import SpeechEngine

        return SpeechEngine(model, plan, options)
    if kind in ("embedding", "reranker"):
        from mlxk.engine.embedding.engine import EmbeddingEngine, RerankEngine

        encoder = EmbeddingEngine if kind == "embedding" else RerankEngine
        return encoder(model, options.batch_size or BATCH_SIZE, trusted=options.trust_remote_code)
    from mlxk.engine.text.loader import load_generation_engine

    return load_generation_engine(model, plan, options)


def require_runnable(model: ModelFolder, *, trusted: bool = False) -> None:
    require_healthy(model, to_copy=False)
    if model.config.get("model_file"):
        if not trusted:
            raise refused_code(model)
    elif reason := why_refused(model):
        raise Failure("unsupported_model", f"{model.name} cannot run: {reason}", name=model.name)


@contextmanager
def loading(model: ModelFolder) -> Iterator[None]:
    """Report what a library raises during an engine's import and load as the model's fault."""
    gc.disable()  # The imports make a million objects that stay, so collecting them is wasted.
    try:
        yield
    except (Failure, MemoryError, PermissionError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise refused_code(model) from error
        message = f"{model.name} does not load: {type(error).__name__}: {str(error)[:300]}"
        if reason := why_not_runnable(model):
            message = f"{model.name} cannot run: {reason}"
        raise Failure("unsupported_model", message, name=model.name) from error
    finally:
        gc.freeze()  # With `unfreeze`, this moves them to the oldest generation without a scan.
        gc.unfreeze()
        gc.enable()
