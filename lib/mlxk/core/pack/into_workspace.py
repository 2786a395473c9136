"""Installs a packed folder in the workspace home."""

from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.fs.disk import require_space
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home
from mlxk.core.pack.manifest import PackedModel
from mlxk.core.pack.reader import PackReader
from mlxk.core.pack.receiver import receive
from mlxk.core.progress import Progress
from mlxk.core.workspace import builder, manifest
from mlxk.core.workspace.changes import restore_times
from mlxk.core.workspace.inventory import Content, inventory
from mlxk.core.workspace.manifest import Provenance, Step


def install(reader: PackReader, model: PackedModel, progress: Progress) -> tuple[ModelFolder, str]:
    """Install one model, and return it in its new place with the action taken."""
    target = workspace_home() / model.name
    contents = {f.path: Content(f.size, f.sha256) for f in model.files}
    tracked = {name: content for name, content in contents.items() if manifest.is_tracked(name)}
    staging.sweep(target.parent)
    if not staging.is_free(target):
        _require_equal(target, tracked, progress)
        receive(reader, model, {}, progress)
        return open_folder(target), "unchanged"
    require_space(target.parent, sum(file.size for file in model.files), model.name)
    with staging.staging(target.parent) as folder:
        receive(reader, model, {file: folder / file.path for file in model.files}, progress)
        if not manifest.has_manifest(folder):
            made = Provenance(model.name, None, [Step(operation="unpack", source=model.name)])
            manifest.write_manifest(folder, made, tracked)
        else:
            restore_times(folder, contents)
        builder.flush(folder, list(contents))
        try:
            staging.publish(folder, target)
        except Failure:  # an equal run may have been first
            _require_equal(target, tracked, progress)
            return open_folder(target), "unchanged"
    return open_folder(target), "unpacked"


def _require_equal(target: Path, tracked: dict[str, Content], progress: Progress) -> None:
    there = open_folder(target)
    names = builder.tracked_files(there)
    if set(names) != set(tracked) or inventory(there, names, progress) != tracked:
        remedy = "move it away, or set MLXK_WORKSPACE_HOME to another folder"
        raise staging.occupied(target, "exists and differs from the pack's", remedy)
