"""Remove a model, a revision or a workspace, named exactly."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mlxk.core.cache.removal import Remover
from mlxk.core.cache.repository import Repository, cache_root
from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.fs.deletion import folder_lock, hide, tombstone
from mlxk.core.health.own_files import own_files
from mlxk.core.models.file_roles import MANIFEST
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home
from mlxk.core.models.keep_list import KeepList, linking_copies, linking_models, linking_workspace
from mlxk.core.models.lookup import ModelResolver, open_revision, whole_model
from mlxk.core.models.names import ModelName, is_path
from mlxk.core.progress import notices
from mlxk.core.workspace.changes import changes
from mlxk.core.workspace.manifest import has_manifest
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
        if finished := self._finish_killed_removal(wanted, ask):
            return finished
        model = self._find(wanted)
        described = describe_anyway(model)
        if self._keep.protects(model):
            return self._record(described, "skipped", 0)
        if model.repository is None:
            self._require_permission(model)
        elif not self._workspaces and (workspace := linking_workspace(model)):
            cause = f"the workspace {workspace} links to {model.name} and would be lost with it"
            raise Failure("confirmation_required", f"{cause}; pass --workspaces", name=model.name)
        if not _is_shared_ref(wanted, model):
            _warn_of_losses(self._remover, model)
        if ask:
            ask(described)
        if model.repository is None:
            return self._record(described, "deleted", self._delete_workspace(model))
        with self._remover.exclusive(model.repository):
            model = self._find(wanted)  # another run may have held the lock and been first
            return self._record(described, "deleted", _delete_cached(self._remover, wanted, model))

    def _delete_workspace(self, model: ModelFolder) -> int:
        delete, hidden = self._remover.deleter.delete, tombstone(model.path)
        with folder_lock(model.path, model.name, deleting=True):
            if self._dry_run or model.path.is_symlink():
                return delete(hidden) + delete(model.path)
            with staging.remembered(model.path.parent):
                return delete(hidden) + delete(hide(model.path))

    def _finish_killed_removal(
        self, wanted: ModelName, ask: Callable[[Model], None] | None
    ) -> Removed | None:
        """Free what is left of a model that is gone already, if a killed run left anything."""
        for model in _possible_places(wanted):
            place = model.repository.path if model.repository else model.path
            if os.path.lexists(place) or not self._remover.deleter.exists(tombstone(place)):
                continue
            described = describe_anyway(model)
            if ask:
                ask(described)
            with folder_lock(tombstone(place), model.name, deleting=True):
                if model.repository:
                    freed = self._remover.hidden_model(model.repository)
                else:
                    freed = self._remover.deleter.delete(tombstone(place))
            return self._record(described, "deleted", freed)
        return None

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
        if not deleter.exists(home := model.repository.path if model.repository else model.path):
            raise Failure("model_not_found", f"{model.name} is already removed", name=model.name)
        gone = {ref for ref in model.refs if deleter.would_be_gone(home / "refs" / ref)}
        if wanted.revision in gone or (
            model.scope == "revision" and deleter.would_be_gone(model.path)
        ):
            raise Failure("hash_not_found", f"{wanted} is already removed", name=model.name)
        return replace(model, refs=tuple(ref for ref in model.refs if ref not in gone))

    def _require_permission(self, model: ModelFolder) -> None:
        if not has_manifest(model.path):
            is_cached = model.path.is_relative_to(cache_root())
            remedy = "name it as org/name@commit" if is_cached else "use rm -r"
            message = f"{model.path} has no manifest, so it is not ours to delete; {remedy}"
            raise Failure("invalid_input", message, name=model.name)
        if not self._workspaces:
            message = f"{model.name} is a workspace and may be irreplaceable; pass --workspaces"
            raise Failure("confirmation_required", message, name=model.name)
        exists = self._remover.deleter.exists
        inner = () if model.path.is_symlink() else model.path.glob(f"[!.]*/**/{MANIFEST}")
        nested = (str(manifest.parent) for manifest in inner if exists(manifest.parent))
        if other := linking_workspace(model, exists) or next(nested, None):
            cause = f"the workspace {other} would be lost with {model.name}"
            remedy = "clone it to another place, or delete it first"
            raise Failure("model_in_use", f"{cause}; {remedy}", name=model.name)


def _possible_places(wanted: ModelName) -> Iterator[ModelFolder]:
    """Yield the models that an exact name could mean, whether they exist or not."""
    if is_path(wanted.name):
        if os.path.basename(os.path.abspath(wanted.name)):
            yield open_folder(Path(wanted.name))
        return
    if wanted.is_well_formed and wanted.location != "workspace":
        repository = Repository.named(wanted.name)
        yield ModelFolder(wanted.name, repository.path, repository)
    if "/" not in wanted.name and wanted.location != "cache":
        yield open_folder(workspace_home() / wanted.name)


def _is_shared_ref(wanted: ModelName, model: ModelFolder) -> bool:
    return wanted.revision in model.refs and len(model.refs) > 1


def _has_other_revision(remover: Remover, model: ModelFolder) -> bool:
    return bool(model.repository and remover.other_snapshots(model.repository, model.hash))


def _warn_of_losses(remover: Remover, model: ModelFolder) -> None:
    for other in linking_models(model):
        notices.warning(f"{other} links to {model.name}; if it breaks, pull it again")
    for other in linking_copies(model):
        notices.warning(f"{other} links to this revision of {model.name}, and breaks with it")
    files = own_files(model, with_strays=not _has_other_revision(remover, model))
    saved = [name for name, path in files if not remover.deleter.would_be_gone(path)]
    if own := saved if model.repository else _changed_files(model):
        cause = f"files in {model.name} that were saved there, and that no pull brings back"
        notices.warning(f"{cause}: {len(own)}; the first is {own[0]}")


def _delete_cached(remover: Remover, wanted: ModelName, model: ModelFolder) -> int:
    assert model.repository
    if wanted.revision and _is_shared_ref(wanted, model):
        others = ", ".join(ref for ref in model.refs if ref != wanted.revision)
        notices.warning(f"the files of {wanted} stay, since they are also {others}")
        return remover.ref(model.repository, wanted.revision)
    if model.scope == "revision" and model.hash:
        if "main" in model.refs and _has_other_revision(remover, model):
            notices.warning(
                f"{model.name} loses its current revision; any other stays unless it is named"
            )
        return remover.revision(model.repository, model.hash)
    return remover.model(model.repository)


def _changed_files(workspace: ModelFolder) -> list[str]:
    """List what was added or edited since it was made, as far as a quick check shows."""
    history = [".git"] if (workspace.path / ".git").is_dir() else []
    with suppress(OSError):
        return history + [c.file for c in changes(workspace) if c.file in workspace.files]
    return history
