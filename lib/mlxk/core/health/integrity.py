"""Checks that a model's files are there and whole.

Verdicts are piped into mlxk-rm, so whatever is in doubt is only a warning.
"""

import os
import shlex
import stat

from mlxk.core.cache.listing import has_broken_listing
from mlxk.core.errors import DamagedFile, Failure
from mlxk.core.fs.folders import entries
from mlxk.core.health.findings import Finding, Findings
from mlxk.core.health.required_files import check_required_files
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import spare_weights
from mlxk.core.progress import UNWATCHED, Progress, notices

NOT_FROM_HUB = "that file is not from the hub, so move it away"


def check(model: ModelFolder, *, deep: bool = False, progress: Progress = UNWATCHED) -> Findings:
    """Check a model. A file that cannot be read raises OSError, since that proves no damage."""
    findings = _inspect(model, thorough=True)
    if model.repository is None:
        return findings
    if deep:
        compare_hashes(model, findings, progress)
    for ref in sorted({*model.repository.broken_refs(), *["main"] * _has_lost_main(model)}):
        what = "is missing or names no commit, so its revision is not known; mlxk-pull writes it"
        findings.add("bad_ref", f"refs/{ref}", what, harmless=True)
    if model.hash and has_broken_listing(model.repository, model.hash):
        what = (
            "the hub's listing is damaged, so a lost file may be missed; mlxk-pull writes it anew"
        )
        findings.add("bad_listing", None, what, harmless=True)
    blobs = entries(f"{model.repository.path}/blobs")
    for partial in {e.inode(): e.name for e in blobs if e.name.endswith(".incomplete")}.values():
        what = "is a partial download; mlxk-prune removes it, so first pull what is still missing"
        findings.add("partial_download", f"blobs/{partial}", what, harmless=True)
    return findings


def _has_lost_main(model: ModelFolder) -> bool:
    if not model.repository or "main" in model.refs:
        return False
    exists = os.path.lexists(model.repository.path / "refs/main")
    return _is_guessed(model) or (exists and "main" not in model.repository.refs())


def _is_guessed(model: ModelFolder) -> bool:
    """Whether the revision is one of several, and was chosen without a ref."""
    is_unnamed = model.scope == "model" and "main" not in model.refs
    return bool(is_unnamed and model.repository and len(model.repository.commits()) > 1)


def check_sizes(model: ModelFolder) -> Findings:
    """Check quickly enough for a listing, opening only weights whose length is unconfirmed."""
    return _inspect(model, thorough=False)


def require_healthy(model: ModelFolder, *, to_copy: bool = True) -> None:
    """A loader warns of missing settings itself, but a copy may no longer show that they are."""
    if problems := (findings := _inspect(model, thorough=True)).problems:
        whole = model.scope == "model" or not model.hash
        name = shlex.quote(model.name if whole else f"{model.name}@{model.hash}")
        remedy = f"run: mlxk-pull --repair {name}" if model.repository else "restore or remake it"
        if model.listing and problems[0].file in model.files.keys() - model.listing.files.keys():
            remedy = NOT_FROM_HUB
        if model.repository and model.hash in model.repository.noted("pulling"):
            remedy = f"its download has not finished, so run: mlxk-pull {name}"
        raise unhealthy(model, problems, remedy)
    for gap in findings.warnings if to_copy else ():
        if gap.code in ("no_chat_template", "maybe_missing", "no_pooling"):
            notices.warning(f"{model.name}: {gap.message}")
    if _is_guessed(model):
        cause = f"refs/main of {model.name} is missing or damaged"
        remedy = "pull the model, or name a revision"
        notices.warning(f"{cause}, so {model.hash} may not be its main revision; {remedy}")


def require_one_set(model: ModelFolder) -> None:
    """Before loading, refuse weights that are in doubt, and say which of a user's are left out."""
    if spare := spare_weights(model):
        message = f"{model.name}: {spare.files[0]} {spare.explanation}"
        if spare.is_guess:
            raise Failure("model_unhealthy", message, name=model.name, file=spare.files[0])
        if not model.repository:
            notices.warning(message)


def unhealthy(model: ModelFolder, problems: list[Finding], remedy: str) -> Failure:
    more = f" (and {len(problems) - 1} more; see mlxk-health)" if len(problems) > 1 else ""
    message = f"{model.name} is damaged: {problems[0].message}{more}; {remedy}"
    return Failure("model_unhealthy", message, name=model.name, file=problems[0].file)


def _inspect(model: ModelFolder, *, thorough: bool) -> Findings:
    findings = Findings()
    if not model.files:
        if model.repository and model.hash and not os.path.isdir(model.path):
            findings.add("no_snapshot", None, f"revision {model.hash[:8]} has no snapshot")
        elif model.repository:
            findings.add("no_snapshot", None, "the download is incomplete: no file has arrived")
        else:
            findings.add("missing_file", "config.json", "is missing, as is every other file")
        return findings
    listed = {} if thorough or not model.listing else model.listing.files
    for name, status in model.files.items():
        right = status and name in listed and listed[name].size == status.st_size
        if right and status and stat.S_ISREG(status.st_mode):
            continue  # a listing checks no more than the size
        try:
            _inspect_file(model, name, status, thorough=thorough)
        except DamagedFile as damage:
            findings.add(damage.code, name, str(damage), harmless=_is_spare(model, name))
    check_required_files(model, findings)
    if thorough:
        from mlxk.core.health.tensors import check_layers, check_tensors  # mlxk-ls is spared it.

        check_tensors(model, findings)
        check_layers(model, findings)
        # Where a publisher ships two sets, they are the same weights, or the index tells.
        if (spare := spare_weights(model)) and (spare.is_guess or not model.repository):
            findings.add("duplicate_weights", spare.files[0], spare.explanation, harmless=True)
    return findings


def _inspect_file(
    model: ModelFolder, name: str, status: os.stat_result | None, *, thorough: bool
) -> None:
    if status is None:
        raise DamagedFile("broken_link", "is a link to a file that is gone")
    if not stat.S_ISREG(status.st_mode):
        if file_roles.is_weights(name) or name in file_roles.SETTINGS:
            raise DamagedFile("missing_file", "is not a regular file")
        return
    published = model.listing.files.get(name) if model.listing else None
    length, confirmed = status.st_size, bool(published and published.size == status.st_size)
    if thorough or (not confirmed and (file_roles.is_weights(name) or not length)):
        from mlxk.core.health.formats import check_content  # most listings never need it

        check_content(f"{model.path}/{name}", name, length, length_confirmed=confirmed)
    if published and not confirmed:
        code = "truncated" if length < published.size else "size_mismatch"
        raise DamagedFile(code, f"has {length} bytes, but the hub lists {published.size}")


def _is_spare(model: ModelFolder, name: str) -> bool:
    """Tell whether the model runs the same without this file."""
    if file_roles.is_incidental(name) or name.endswith(".tmp"):
        return True
    if not model.repository and "config.json" in model.files and file_roles.is_checkpoint(name):
        return True
    if name.endswith((".safetensors", *file_roles.SETTINGS)) or not name.endswith(
        file_roles.WEIGHT_FORMATS
    ):
        return False
    # A clone with git leaves pointers for the formats that were not wanted.
    return not model.repository and any(file.endswith(".safetensors") for file in model.files)


def compare_hashes(model: ModelFolder, findings: Findings, progress: Progress) -> None:
    """Hash the files of a revision, or of a folder that links into the cache."""
    from mlxk.core.health.checksums import verify_all

    damaged = {finding.file for finding in (*findings.problems, *findings.warnings)}
    stale = {finding.file for finding in findings.warnings if finding.code == "stale_index"}
    names = [
        name
        for name, status in model.files.items()
        if status and stat.S_ISREG(status.st_mode) and name not in damaged - stale
    ]
    for name, right in verify_all(model, names, progress).items():
        if right is None:
            findings.add("unverified", name, "has no known hash to compare", harmless=True)
        elif right and model.listing and name in model.listing.unverified:
            what = "is as it was packed, but its hash on the hub is not known"
            findings.add("unverified", name, what, harmless=True)
        elif not right:
            what = "does not have the hash that the hub gave it"
            findings.add("hash_mismatch", name, what, harmless=_is_spare(model, name))
