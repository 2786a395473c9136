"""Give a verdict on a model's files, without the network."""

from dataclasses import dataclass
from typing import Literal

from mlxk.core.health import integrity
from mlxk.core.health.findings import Finding, Findings
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.core.progress import Progress
from mlxk.operations.describe import Model, describe


@dataclass(frozen=True, kw_only=True)
class Checked(Model):
    health: Literal["healthy", "unhealthy"]
    checked: Literal["quick", "deep"]
    problems: list[Finding]
    warnings: list[Finding]


def check(wanted: ModelName, resolver: ModelResolver, progress: Progress, *, deep: bool) -> Checked:
    model = resolver.find(wanted)
    findings = integrity.check(model, deep=deep, progress=progress)
    if model.repository is None:
        from mlxk.core.workspace.changes import DAMAGED, changes, lost_pooling
        from mlxk.core.workspace.manifest import has_manifest

        if deep and not has_manifest(model.path):
            _compare_foreign(model, findings, progress)
        inner = [name for name in model.files if name.endswith("/config.json")]
        if inner and model.files.keys().isdisjoint(("config.json", "model_index.json")):
            what = "the models in its subfolders were not checked for lost files; name each one"
            findings.warnings.append(Finding("unverified", None, what))
        reported = {problem.file for problem in findings.problems}
        for change in changes(model, deep=deep, progress=progress):
            if change.code != DAMAGED or file_roles.is_incidental(change.file or ""):
                findings.warnings.append(change)
            elif change.file not in reported:
                findings.problems.append(change)
        for lost in lost_pooling(model):
            findings.warnings = [other for other in findings.warnings if other.file != lost.file]
            findings.problems.append(lost)
    return Checked(
        **vars(describe(model, findings)),
        health="unhealthy" if findings.problems else "healthy",
        checked="deep" if deep else "quick",
        problems=findings.problems,
        warnings=findings.warnings,
    )


def _compare_foreign(model: ModelFolder, findings: Findings, progress: Progress) -> None:
    """A folder without a manifest may be a snapshot, whose links name the hashes."""
    from mlxk.core.health.checksums import known_digests

    if any(known_digests(f"{model.path}/{name}", None) for name in model.files):
        integrity.compare_hashes(model, findings, progress)
    else:
        what = "no hashes are known for this folder, so its content was not compared"
        findings.warnings.append(Finding("unverified", None, what))
