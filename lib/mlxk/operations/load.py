"""What every engine does before it loads a model: find, fetch, check, and plan the memory."""

from mlxk.core.cache.repository import hub_is_offline
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.engine.load import require_kind, require_runnable
from mlxk.engine.memory_plan import LoadOptions


def ready_model(
    name: str, kinds: tuple[traits.Kind, ...], options: LoadOptions, progress: Progress = UNWATCHED
) -> ModelFolder:
    """A healthy model of one of `kinds` that an engine can load. No engine is imported."""
    model = _find_or_pull(ModelName.parse(name), options, progress)
    require_kind(model, kinds)
    require_runnable(model, trusted=options.trust_remote_code)
    return model


def _find_or_pull(wanted: ModelName, options: LoadOptions, progress: Progress) -> ModelFolder:
    try:
        return ModelResolver().find(wanted)
    except Failure as failure:
        missing = failure.type in ("model_not_found", "hash_not_found")
        if not missing or not wanted.is_full or options.offline or hub_is_offline():
            raise
    from mlxk.operations.pull import fetch_for_use

    notices.warning(f"downloading {wanted}, which is not in the cache yet")
    return fetch_for_use(wanted, progress)
