"""Carries out a pull. Refs move last, so a failure leaves the old revision current."""

from contextlib import suppress
from dataclasses import replace

from mlxk.core.cache.listing import Listing, write_listing
from mlxk.core.cache.locks import require_idle
from mlxk.core.cache.removal import Remover
from mlxk.core.cache.repository import Repository
from mlxk.core.cache.store import partial_downloads
from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file, require_space
from mlxk.core.health.integrity import NOT_FROM_HUB, check, unhealthy
from mlxk.core.health.own_files import rescue_edits
from mlxk.core.models.file_roles import is_weights
from mlxk.core.progress import Progress
from mlxk.hub.download import into_cache
from mlxk.hub.pull_plan import PullPlan
from mlxk.hub.revision import require_access


def preflight(repository: Repository, plan: PullPlan, *, check_space: bool) -> None:
    """Check access and free space before anything is written."""
    if plan.fetch:
        files = plan.revision.files
        require_access(plan.revision, max(plan.fetch, key=lambda name: files[name].size))
        if check_space:
            require_space(repository.path, plan.download_bytes, repository.name)
    elif not plan.model.files:
        message = f"{repository.name} has no files to take at {plan.revision.commit[:8]}"
        raise Failure("model_not_found", message, name=repository.name)


def execute(repository: Repository, plan: PullPlan, timeout: float, progress: Progress) -> int:
    """Fetch and check a revision while the model's lock is held. Returns the bytes fetched."""
    revision, commit, fetched = plan.revision, plan.revision.commit, 0
    marker = repository.note(commit, "pulling")
    if plan.fetch:
        try:
            if not (plan.model.files or plan.model.refs):
                replace_file(marker, b"")
            rescue_edits(repository, commit, {n: revision.files[n].etag for n in plan.fetch})
            if plan.is_repair:
                repository.note_repair(commit)
            if not plan.sound:
                write_listing(repository, commit, revision.files, plan.needed)
            progress.expect(plan.download_bytes)
            fetched = into_cache(revision, plan.fetch, plan.damaged, timeout, progress)
        except Exception as error:
            with suppress(OSError, Failure):
                _clean_up(repository, plan, error)
            raise
    for name, status in plan.model.files.items():
        if (
            status is None and name not in revision.files
        ):  # a dead link that is no file of the hub's
            (plan.model.path / name).unlink(missing_ok=True)
    listing = Listing(revision.files, tuple(plan.needed))
    model = replace(plan.model, expected=listing)
    if problems := check(model).problems:
        remedy = "it is so on the hub, or --exclude left that file out"
        if problems[0].file in model.files.keys() - revision.files.keys():
            remedy = NOT_FROM_HUB
        raise unhealthy(model, problems, remedy)
    if replace(model, expected=None).listing != listing:
        write_listing(repository, commit, revision.files, plan.needed)
    marker.unlink(missing_ok=True)
    return fetched


def _clean_up(repository: Repository, plan: PullPlan, error: Exception) -> None:
    """Remove a new revision if nothing of it arrived, or if access to its weights is refused."""
    refused = isinstance(error, Failure) and error.type == "access_denied"
    arrived = [name for name in replace(plan.model).files if is_weights(name) or not refused]
    if not (plan.model.files or plan.model.refs or arrived or partial_downloads(repository)):
        require_idle(repository, ours_too=False)
        Remover().revision(repository, plan.revision.commit)
