"""Chooses the revisions and blobs of a cached model that prune may delete."""

from pathlib import Path

from mlxk.core.cache.removal import Remover, blobs_needed
from mlxk.core.cache.repository import Repository, by_identity
from mlxk.core.fs.folders import entries
from mlxk.core.health.integrity import check, unhealthy
from mlxk.core.health.own_files import is_own_blob, saved_files
from mlxk.core.models.file_roles import is_weights
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.keep_list import KeepList, linking_copies, linking_models, linking_workspace
from mlxk.core.models.lookup import revisions_of, whole_model
from mlxk.core.models.traits import has_chat_template
from mlxk.core.models.usage import last_read, last_used
from mlxk.core.progress import notices

_MAX_TEMPLATE_BYTES = 4_000_000
"""A template may stand in tokenizer_config.json, beside thousands of added tokens."""


def has_waste(repository: Repository, keep: KeepList, remover: Remover) -> bool:
    return bool(superseded_revisions(repository, keep) or orphan_blobs(repository, keep, remover))


def may_have_rotted(repository: Repository) -> bool:
    """Hash the current revision, since what looks spare may be the last good copy."""
    model = whole_model(repository)
    if not model.hash:
        return False
    found = check(model, deep=True)
    remedy = f"its old files stay until you run: mlxk-pull --repair {model.name}"
    if rot := [problem for problem in found.problems if problem.code == "hash_mismatch"]:
        notices.warning_once(unhealthy(model, rot[:1], remedy).message)
        return True
    for doubt in found.warnings:
        # Weights without a hash that a listing does not name are the user's own.
        is_own = model.listing and doubt.file not in model.listing.unverified
        is_unknown = doubt.code == "unverified" and not is_own
        if doubt.code == "bad_listing" or (is_unknown and is_weights(str(doubt.file))):
            notices.warning_once(f"{model.name} cannot be checked for damage; {remedy}")
            return True
    return False


def superseded_revisions(repository: Repository, keep: KeepList) -> list[str]:
    """List the revisions older than the current one, provided that it is healthy."""
    revisions = revisions_of(repository)
    current = next((revision for revision in revisions if "main" in revision.refs), None)
    spare = [revision for revision in revisions if not (revision.refs or keep.protects(revision))]
    if not (spare and current and current.hash):
        return []
    if broken := repository.broken_refs():
        cause = f"refs/{broken[0]} of {repository.name} is damaged, and may have named any revision"
        notices.warning_once(f"{cause}; they stay until you pull it again or delete that file")
        return []
    if _is_linked_to(current) or check(current).problems:
        return []
    since, abandoned = repository.arrival(current.hash), repository.noted("pulling")

    def is_older(revision: ModelFolder) -> bool:
        shared = by_identity(current.files.values())
        weights = by_identity(s for name, s in revision.files.items() if is_weights(name))
        # Only weights of its own can show that a read of shared files was not of this revision.
        has_own_weights = any(identity not in shared for identity in weights)
        uses = (last_used(revision), last_read(revision, but=shared if has_own_weights else ()))
        pulls = (repository.arrival(str(revision.hash)), repository.last_pinned(str(revision.hash)))
        return max(filter(None, (*pulls, *uses)), default=0) <= since

    if _may_have_lost_template(current):
        spare = [old for old in spare if not has_chat_template(old)]
    spare = [old for old in spare if not linking_copies(old)]
    commits = (str(old.hash) for old in spare if old.hash in abandoned or is_older(old))
    return [commit for commit in commits if not saved_files(repository, commit)]


def orphan_blobs(repository: Repository, keep: KeepList, remover: Remover) -> list[Path]:
    used = blobs_needed(repository, remover.snapshots(repository))
    orphans = [
        Path(blob.path)
        for blob in entries(repository.path / "blobs")
        if blob.name not in used and not blob.name.endswith(".incomplete") and not blob.is_dir()
    ]
    orphans = [path for path in orphans if not is_own_blob(path.name)]
    orphans = [path for path in orphans if remover.deleter.exists(path) and not keep.leads_to(path)]
    if orphans and (_has_lost_links(repository) or _is_linked_to(whole_model(repository))):
        return []
    if orphans and _may_have_lost_template(whole_model(repository)):
        return [path for path in orphans if not _holds_template(path)]
    return orphans


def _may_have_lost_template(model: ModelFolder) -> bool:
    return not (model.listing or has_chat_template(model))


def _holds_template(blob: Path) -> bool:
    is_small = blob.is_file() and blob.stat().st_size < _MAX_TEMPLATE_BYTES
    content = blob.read_bytes() if is_small else b""
    return b"{%" in content and b"messages" in content


def _is_linked_to(model: ModelFolder) -> bool:
    return bool(linking_workspace(model) or linking_models(model))


def _has_lost_links(repository: Repository) -> bool:
    """Tell whether files are missing, which an unlinked blob might restore with no download."""
    model = whole_model(repository)
    codes = [problem.code for problem in check(model).problems] if model.hash else []
    return any(code.startswith(("missing_", "no_snapshot")) for code in codes)
