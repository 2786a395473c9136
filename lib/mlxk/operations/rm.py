"""Remove a model, a revision or a workspace, named exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mlxk.core.cache.removal import FileDeleter, Remover
from mlxk.core.cache.repository import Repository
from mlxk.core.errors import Failure
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.keep_list import KeepList
from mlxk.core.models.lookup import ModelResolver, open_revision, whole_model
from mlxk.core.models.names import ModelName
from mlxk.core.progress import notices
from mlxk.core.workspace.manifest import MANIFESTS, has_manifest
from mlxk.operations.describe import Model, describe_anyway

Action = Literal["deleted", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Removed(Model):
    action: Action
    freed_bytes: int
    dry_run: bool = False


class Removal:
    """One run of mlxk-rm. Bytes that several models share are freed with the last of them."""

    def __init__(self, keep: KeepList, *, workspaces: bool, dry_run: bool) -> None:
        self._keep, self._workspaces, self._dry_run = keep, workspaces, dry_run
        self._resolver, self._remover = ModelResolver(), Remover(dry_run=dry_run)

    def remove(self, wanted: ModelName, ask: Callable[[Model], None] | None) -> Removed:
        """Remove one model. `ask` is called first, and raises if the model is to stay."""
        model = self._find(wanted)
        described = describe_anyway(model)
        if self._keep.protects(model):
            return self._record(described, "skipped", 0)
        if model.repository is None:
            self._require_permission(model)
        if ask:
            ask(described)
        if model.repository is None:
            freed = _delete_workspace(model.path, self._remover.deleter)
        else:
            with self._remover.exclusive(model.repository):
                if wanted.revision in model.refs and len(model.refs) > 1:
                    others = ", ".join(ref for ref in model.refs if ref != wanted.revision)
                    notices.warning(f"the files of {wanted} stay, since they are also {others}")
                    freed = self._remover.ref(model.repository, wanted.revision)
                elif model.scope == "revision" and model.hash:
                    freed = self._remover.revision(model.repository, model.hash)
                else:
                    freed = self._remover.model(model.repository)
        return self._record(described, "deleted", freed)

    def _record(self, model: Model, action: Action, freed: int) -> Removed:
        return Removed(**vars(model), action=action, freed_bytes=freed, dry_run=self._dry_run)

    def _find(self, wanted: ModelName) -> ModelFolder:
        place = self._resolver.place(wanted, exact=True)
        if not isinstance(place, Repository):
            model = self._resolver.find(wanted, exact=True)
        elif wanted.whole:
            model = whole_model(place)
        else:
            model = open_revision(place, wanted.wanted, whole=False)
        deleter = self._remover.deleter
        if not deleter.exists(model.repository.path if model.repository else model.path):
            raise Failure("model_not_found", f"{model.name} is already removed", name=model.name)
        if model.scope == "revision" and deleter.would_be_gone(model.path):
            raise Failure("hash_not_found", f"{wanted} is already removed", name=model.name)
        return model

    def _require_permission(self, model: ModelFolder) -> None:
        if not has_manifest(model.path):
            message = f"{model.path} has no manifest, so it is not ours to delete; use rm -r"
            raise Failure("invalid_input", message, name=model.name)
        if not self._workspaces:
            message = f"{model.name} is a workspace and may be irreplaceable; pass --workspaces"
            raise Failure("confirmation_required", message, name=model.name)


def _delete_workspace(folder: Path, deleter: FileDeleter) -> int:
    """It stops passing for healthy with the first file, and is a workspace until the last."""

    def turn(path: Path) -> tuple[bool, ...]:
        return (
            path.name in MANIFESTS,
            path.name != "config.json",
            not file_roles.is_weights(path.name),
        )

    contents = [] if folder.is_symlink() else sorted(folder.iterdir(), key=turn)
    return sum(map(deleter.delete, [*contents, folder]))
