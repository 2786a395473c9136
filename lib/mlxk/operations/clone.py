"""Makes an editable copy of a model, as a workspace."""

from dataclasses import dataclass
from pathlib import Path

from mlxk.core.cache.repository import hub_is_offline
from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.fs.copy import copy_files
from mlxk.core.fs.disk import require_space
from mlxk.core.health.integrity import require_healthy
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home
from mlxk.core.models.names import ModelName
from mlxk.core.progress import UNWATCHED, Progress
from mlxk.core.workspace import builder, manifest
from mlxk.core.workspace.inventory import blob_names, unlike_the_hub
from mlxk.core.workspace.manifest import Provenance, Step
from mlxk.operations.sources import Transferred, find_source, short_name, transferred


@dataclass(frozen=True)
class CloneOptions:
    folder: str | None = None
    revision: str | None = None
    offline: bool = False
    checked: bool = True

    def target(self, name: str) -> Path:
        return Path(self.folder) if self.folder else workspace_home() / short_name(name)


def clone(wanted: ModelName, options: CloneOptions, progress: Progress = UNWATCHED) -> Transferred:
    if options.revision:
        if wanted.revision:
            raise Failure("invalid_input", f"{wanted} names its revision already; drop --branch")
        wanted = wanted._replace(revision=options.revision)
    try:
        return _clone(wanted, options, progress)
    except Failure as failure:
        if failure.type != "model_unhealthy" or not options.checked:
            raise
        message = f"{failure.message} (--no-health-check copies it as it is)"
        raise Failure(failure.type, message, **failure.details) from failure


def _clone(wanted: ModelName, options: CloneOptions, progress: Progress) -> Transferred:
    try:
        source = find_source(wanted, short_name)
        if source.path == options.target(source.name) and (first := _cloned_from(source)):
            wanted = first  # the same words, which now match an earlier run's result
            source = find_source(wanted, short_name)
    except Failure as failure:
        missing = failure.type in ("model_not_found", "hash_not_found")
        if not missing or not wanted.may_download or options.offline or hub_is_offline():
            raise
        return _download(wanted, options, progress)
    with source.reading():
        return _copy(source, options, progress)


def _cloned_from(workspace: ModelFolder) -> ModelName | None:
    found = manifest.read_manifest(workspace.path)
    step = found.provenance.steps[-1] if found and found.provenance.steps else None
    if not step or step.get("operation") != "clone":
        return None
    source = ModelName.parse(str(step.get("source")))
    return ModelName(source.name, location="cache" if source.revision else None)


def _copy(source: ModelFolder, options: CloneOptions, progress: Progress) -> Transferred:
    target, label = options.target(source.name), builder.label(source)
    builder.check_outside(target, [source])
    if options.checked or not source.files:
        require_healthy(source)
    step = builder.step_from(source, "clone", progress, checked=options.checked)
    if builder.is_up_to_date(target, step, progress):
        if options.checked and source.repository:
            _require_sound_copy(source, target)
        builder.require_same_files(source, target, lambda _: True)
        return transferred(open_folder(target), "unchanged", label)
    names, has_hashes = builder.tracked_files(source), options.checked and source.repository
    built = builder.build(
        target,
        manifest.provenance(source).then(step),
        lambda folder: copy_files(source.path, names, folder, source.name, progress),
        progress,
        healthy=options.checked,
        verify=(lambda contents: blob_names(source, contents)) if has_hashes else None,
    )
    return transferred(open_folder(target), "cloned" if built else "unchanged", label)


def _require_sound_copy(source: ModelFolder, target: Path) -> None:
    """An earlier run may have copied damaged weights, under --no-health-check."""
    made = manifest.read_manifest(target)
    if made and (names := unlike_the_hub(source, made.files)):
        raise staging.occupied(target, f"exists, and its {names[0]} was copied with damage")


def _download(wanted: ModelName, options: CloneOptions, progress: Progress) -> Transferred:
    from mlxk.hub import download, selection, session
    from mlxk.hub.revision import fetch_revision

    target = options.target(wanted.name)
    builder.check_outside(target, [])
    session.set_timeout()
    revision = fetch_revision(wanted.name, wanted.wanted)
    label = f"{revision.name}@{revision.commit}"
    step = Step(operation="clone", source=label)
    if builder.is_up_to_date(target, step, progress):
        return transferred(open_folder(target), "unchanged", label)
    files = selection.choose(revision.name, revision.files, selection.Selection())
    size = sum(revision.files[file].size for file in files)
    require_space(target.resolve().parent, size, revision.name)
    built = builder.build(
        target,
        Provenance(revision.name, revision.commit, [step]),
        lambda folder: download.into_folder(revision, files, folder, progress),
        progress,
        healthy=options.checked,
    )
    return transferred(open_folder(target), "cloned" if built else "unchanged", label)
