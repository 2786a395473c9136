"""Opens a model for a task, in this process or on a server."""

from typing import TypeVar

from mlxk.core.cache.repository import hub_is_offline
from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.engine.base import LoadedModel, ModelIdentity, stamp_of
from mlxk.engine.options import EngineOptions
from mlxk.engine.tasks import GENERATE, TRANSCRIBE, Task

Request = TypeVar("Request")
Result = TypeVar("Result")

AUTO = "auto"
"""As a server, this means the user's private one, which is started when it is needed."""

_AUTO_BATCH_SIZE = 32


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

    Only a server with a URL can do without a name. A server sends partial results only if
    `partials` is true.
    """
    if server and server != AUTO:
        return _open_remote(task, server, name, options, partials)
    model = find_or_pull(name or "", options, progress)
    task.require_kind(model)

    def load() -> LoadedModel[Request, Result]:
        if server and _suits_auto(task, model, options):
            exact = f"{model.name}@{model.hash}" if model.repository else str(model.path)
            return _open_remote(task, AUTO, exact, options, partials)
        from mlxk.engine.load import load_engine  # A server's client is spared its imports.

        return LoadedModel(model.name, model.hash, load_engine(model, options), stamp_of(model))

    try:
        return load()
    except Failure as failure:
        lacks_memory = failure.type == "insufficient_memory" and options.memory_limit is None
        if not (server and lacks_memory and _stop_idle_servers()):
            raise
    return load()


def identify_model(
    task: Task[Request, Result],
    name: str | None,
    options: EngineOptions,
    *,
    server: str | None = None,
) -> ModelIdentity | None:
    """Say which model `open_model` would open, without loading it, or raise what that would.

    None means that it would first have to download the model.
    """
    if server and server != AUTO:
        from mlxk.engine.remote.client import Client
        from mlxk.engine.remote.endpoints import UrlEndpoint

        ready = Client(UrlEndpoint(server), task.route, name).open(load=False)
        return ModelIdentity(ready.name, ready.hash, ready.version)
    if not (model := _find(ModelName.parse(name or ""), options)):
        return None
    task.require_kind(model)
    from mlxk.core.models.usage import mark_used

    mark_used(model)  # A nightly run needs its model even on a night with nothing new.
    return ModelIdentity(model.name, model.hash, stamp_of(model))


def find_or_pull(name: str, options: EngineOptions, progress: Progress = UNWATCHED) -> ModelFolder:
    """Find a model on this machine, or download it if it is named in full."""
    if model := _find(wanted := ModelName.parse(name), options):
        return model
    from mlxk.operations.pull import fetch_for_use

    notices.warning(f"downloading {wanted}, which is not in the cache yet")
    return fetch_for_use(wanted, progress)


def _find(wanted: ModelName, options: EngineOptions) -> ModelFolder | None:
    may_download = wanted.may_download and not (options.offline or hub_is_offline())
    try:
        model = ModelResolver().find(wanted)
    except Failure as failure:
        if may_download and failure.type in ("model_not_found", "hash_not_found"):
            return None
        raise
    return None if may_download and _is_cut_off(model) else model


def _is_cut_off(model: ModelFolder) -> bool:
    """Whether the model's first download has yet to finish."""
    begun = model.repository.noted("pulling") if model.repository else []
    if not (model.hash in begun if model.hash else begun):
        return False
    from mlxk.core.health.integrity import check_sizes

    return bool(check_sizes(model).problems)


def _suits_auto(task: Task[Request, Result], model: ModelFolder, options: EngineOptions) -> bool:
    """The private server loads every model one way, so other options need a load in this process.

    For prompts and recordings, the client itself bounds how many run at once.
    """
    if task in (GENERATE, TRANSCRIBE) and (options.batch_size or 0) <= _AUTO_BATCH_SIZE:
        options = options._replace(batch_size=None)
    # A path that is not UTF-8 cannot be sent, and a repository without a commit has no exact name.
    has_name = str(model.path).isprintable() and bool(model.hash or not model.repository)
    return has_name and options._replace(offline=False, expects_media=False) == EngineOptions()


def _open_remote(
    task: Task[Request, Result],
    server: str,
    name: str | None,
    options: EngineOptions,
    partials: bool,
) -> LoadedModel[Request, Result]:
    from mlxk.engine.remote.client import Client
    from mlxk.engine.remote.endpoints import AutoEndpoint, UrlEndpoint
    from mlxk.engine.remote.engine import RemoteEngine

    endpoint = AutoEndpoint() if server == AUTO else UrlEndpoint(server)
    client = Client(endpoint, task.route, name, partials=partials)
    ready = client.open()
    for message in ready.warnings:
        notices.warning(message)
    engine = RemoteEngine[Request, Result](client, options.batch_size)
    return LoadedModel(ready.name, ready.hash, engine, ready.version)


def _stop_idle_servers() -> bool:
    """Free the memory that private servers hold without using it. Returns whether there was any."""
    from mlxk.engine.remote import control

    idle = [server for server in control.statuses() if server.models and not server.requests]
    return bool([control.stop(server) for server in idle])
