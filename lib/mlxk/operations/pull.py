"""Bring a revision into the cache, whole and checked."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from mlxk.core.cache import locks
from mlxk.core.cache.repository import Repository
from mlxk.core.errors import Failure
from mlxk.core.fs.disk import free_bytes
from mlxk.core.health.findings import Findings
from mlxk.core.health.integrity import check
from mlxk.core.health.required_files import check_required_files
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home
from mlxk.core.models.lookup import ModelResolver, open_revision
from mlxk.core.models.names import ModelName, is_path, is_repository_name
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.hub.selection import Selection
from mlxk.hub.target import Target
from mlxk.operations.describe import Model, describe, describe_anyway

Action = Literal["downloaded", "updated", "repaired", "unchanged", "skipped"]


@dataclass(frozen=True)
class PullOptions:
    selection: Selection = field(default_factory=Selection)
    update: bool = False
    repair: bool = False
    dry_run: bool = False
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class Pulled(Model):
    """A dry run also says if the download fits on the disk, the model in memory, and both."""

    action: Action
    download_bytes: int
    fits: bool | None = None
    fits_disk: bool | None = None
    fits_memory: bool | None = None
    dry_run: bool = False


def fetch_for_use(wanted: ModelName, progress: Progress) -> ModelFolder:
    """Pull a model that an engine was asked to load."""
    pulled = pull(wanted, PullOptions(), ModelResolver(), progress)
    return open_revision(Repository.named(pulled.name), pulled.hash, whole=wanted.whole)


def pull(
    wanted: ModelName, options: PullOptions, resolver: ModelResolver, progress: Progress = UNWATCHED
) -> Pulled:
    place = _place(wanted, resolver)
    if isinstance(place, ModelFolder):
        if wanted.unhealthy:
            remedy = "restore or remake it; mlxk-health names the files"
            notices.warning(f"{place.name} is damaged, and a workspace cannot be pulled; {remedy}")
        return _record(describe_anyway(place), "skipped", 0, options, None)
    options = replace(options, repair=options.repair or wanted.unhealthy)
    target = Target.of(place, wanted, update=options.update)
    if _has_commit(target, options):
        return _finish(target, "updated" if target.moves_a_ref() else "unchanged", 0, options)
    return _pull(target, options, progress, as_before=wanted.hash is not None)


def _place(wanted: ModelName, resolver: ModelResolver) -> Repository | ModelFolder:
    """Find where a name belongs. Unlike elsewhere, part of a cached name does not match it."""
    name = wanted.name
    if wanted.location == "workspace":  # it need not exist on this machine
        return open_folder(workspace_home() / name)
    if is_path(name):
        return resolver.find(wanted)
    place = resolver.spelled(wanted)
    if place is None and not is_repository_name(name):
        message = f"{name!r} is no name on the hub; write org/name, as mlxk-search finds it"
        raise Failure("invalid_input", message, name=name)
    return open_folder(place) if isinstance(place, Path) else place or Repository.named(name)


def _has_commit(target: Target, options: PullOptions) -> bool:
    """Tell whether the commit is cached and healthy, in which case the hub is not asked."""
    repository, commit = target.repository, target.revision
    if options.repair or options.selection != Selection():
        return False
    if commit not in repository.commits() or commit in repository.noted("pulling"):
        return False
    findings = check(open_revision(repository, commit))
    return not findings.problems and all(w.code != "no_weights" for w in findings.warnings)


def _pull(target: Target, options: PullOptions, progress: Progress, *, as_before: bool) -> Pulled:
    from mlxk.hub import pull_plan, session, snapshot
    from mlxk.hub.revision import fetch_revision

    repository, timeout = target.repository, session.set_timeout(options.timeout)
    revision = fetch_revision(repository.name, target.revision)
    target = target.at(revision.commit)

    def prepare() -> tuple[pull_plan.PullPlan, Action]:
        plan = pull_plan.plan_pull(
            revision, options.selection, deep=options.repair, as_before=as_before, progress=progress
        )
        snapshot.preflight(repository, plan, check_space=not options.dry_run)
        if target.moves_a_ref():
            return plan, "updated"
        if plan.is_repair:
            return plan, "repaired"
        return plan, "downloaded" if plan.fetch or plan.unfinished else "unchanged"

    if options.dry_run:
        plan, action = prepare()
        preview, findings = plan.preview(), Findings()
        check_required_files(preview, findings)
        described = describe(_as_named(preview, target), findings)
        described = replace(described, last_modified=None, size_bytes=sum(preview.sizes.values()))
        return _record(described, action, plan.download_bytes, options, preview)
    if not repository.path.exists():
        prepare()  # a refusal must not leave even a lock file
    with locks.model_lock(repository, timeout):
        plan, action = prepare()
        fetched = snapshot.execute(repository, plan, timeout, progress)
        return _finish(target, action, fetched, options)


def _finish(target: Target, action: Action, fetched: int, options: PullOptions) -> Pulled:
    model = _as_named(open_revision(target.repository, target.revision), target)
    for ref in () if options.dry_run else model.refs:
        target.repository.write_ref(ref, target.revision)
    if not (options.dry_run or model.refs):
        target.repository.note_pin(target.revision)
    return _record(describe(model), action, fetched, options, model)


def _as_named(model: ModelFolder, target: Target) -> ModelFolder:
    """Give a revision its refs. Only the current revision stands for the whole model."""
    refs = target.refs_after()
    return replace(model, refs=refs, scope="model" if "main" in refs else "revision")


def _record(
    model: Model, action: Action, size: int, options: PullOptions, files: ModelFolder | None
) -> Pulled:
    pulled = Pulled(**vars(model), action=action, download_bytes=size, dry_run=options.dry_run)
    if not options.dry_run or files is None:
        return pulled
    from mlxk.hub.preview import fits_memory

    disk, memory = size <= free_bytes(model.path), fits_memory(files) is not False
    return replace(pulled, fits=disk and memory, fits_disk=disk, fits_memory=memory)
