"""Give a verdict on a model's files, without the network."""

from dataclasses import dataclass
from typing import Literal

from mlxk.core.health import integrity
from mlxk.core.health.findings import Finding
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
        from mlxk.core.workspace.manifest import edits

        for file, message in edits(model, deep=deep, progress=progress):
            findings.warnings.append(Finding("modified", file, message))
    return Checked(
        **vars(describe(model, findings)),
        health="unhealthy" if findings.problems else "healthy",
        checked="deep" if deep else "quick",
        problems=findings.problems,
        warnings=findings.warnings,
    )
