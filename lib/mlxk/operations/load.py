"""Opens a model for a task, in this process or on a server."""

from typing import TypeVar

from mlxk.core.cache.repository import hub_is_offline
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.engine.base import LoadedModel
from mlxk.engine.load import load_engine, require_runnable
from mlxk.engine.memory_plan import LoadOptions
from mlxk.engine.options import EngineOptions
from mlxk.engine.tasks import EMBED, GENERATE, TRANSCRIBE, Task

Request = TypeVar("Request")
Result = TypeVar("Result")


def open_model(
    task: Task[Request, Result],
    name: str | None,
    options: EngineOptions,
    *,
    server: str | None = None,
    partials: bool = True,
    progress: Progress = UNWATCHED,
) -> LoadedModel[Request, Result]:
    """Find or download a model and load it, or have `server` load it.

    Only a server can do without a name. It sends partial results only if `partials` is true.
    """
    if server:
        from mlxk.engine.remote.client import Client
        from mlxk.engine.remote.engine import RemoteEngine

        client = Client(server, task.route, name, partials=partials)
        engine = RemoteEngine[Request, Result](client, options.batch_size)
        return LoadedModel(client.model.name, client.model.hash, engine)
    model = _find_or_pull(ModelName.parse(name or ""), options, progress)
    task.require_kind(model)
    return LoadedModel(model.name, model.hash, load_engine(model, options))


def ready_model(
    name: str, kinds: tuple[traits.Kind, ...], options: LoadOptions, progress: Progress = UNWATCHED
) -> ModelFolder:
    """A healthy model of one of `kinds` that an engine can load. No engine is imported."""
    model = _find_or_pull(ModelName.parse(name), options, progress)
    next(task for task in (GENERATE, EMBED, TRANSCRIBE) if task.kinds == kinds).require_kind(model)
    require_runnable(model, trusted=options.trust_remote_code)
    return model


def _find_or_pull(
    wanted: ModelName, options: EngineOptions | LoadOptions, progress: Progress
) -> ModelFolder:
    try:
        return ModelResolver().find(wanted)
    except Failure as failure:
        missing = failure.type in ("model_not_found", "hash_not_found")
        if not missing or not wanted.is_full or options.offline or hub_is_offline():
            raise
    from mlxk.operations.pull import fetch_for_use

    notices.warning(f"downloading {wanted}, which is not in the cache yet")
    return fetch_for_use(wanted, progress)
