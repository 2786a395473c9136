"""Does this model work, and how well on this machine?"""

import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mlxk.core import machine, reports
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.description import timestamp
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.engine.load import require_runnable
from mlxk.engine.memory_plan import LoadOptions
from mlxk.operations.bench import trial
from mlxk.operations.bench.findings import Probe

checked = reports.checked


@dataclass
class Outcome:
    probes: list[Probe] = field(default_factory=list)
    measurements: dict[str, Any] = field(default_factory=dict)
    skipped: str | None = None


def bench(
    wanted: ModelName, resolver: ModelResolver, options: LoadOptions, *, timeout: float, save: bool
) -> reports.Report:
    model = resolver.find(wanted)
    report = _report(model, _outcome(model, options, timeout))
    if save and report["verdict"] != "skipped":
        reports.add([report])
    return report


def merge(others: list[reports.Report]) -> list[reports.Report]:
    news = zip(others, reports.add(others), strict=True)
    return [report | {"action": "imported" if new else "unchanged"} for report, new in news]


def _outcome(model: ModelFolder, options: LoadOptions, timeout: float) -> Outcome:
    outcome = Outcome()
    try:
        require_runnable(model, trusted=options.trust_remote_code)
    except Failure as failure:
        if failure.type == "model_unhealthy":
            return Outcome([Probe("loads", False, failure.message)])
        if failure.type not in ("unsupported_model", "remote_code_refused"):
            raise
        return Outcome(skipped=failure.message)
    for finding in trial.findings(model, options, timeout):
        if isinstance(finding, Probe):
            outcome.probes.append(finding)
        elif isinstance(finding, str):
            outcome.skipped = finding
        else:
            outcome.measurements |= finding
    return outcome


def _report(model: ModelFolder, outcome: Outcome) -> reports.Report:
    probes = [asdict(p) | {"detail": _anonymous(p.detail, model)} for p in outcome.probes]
    failed = [f"{probe['name']}: {probe['detail']}" for probe in probes if not probe["passed"]]
    return {
        "report_version": reports.VERSION,
        "name": _anonymous(model.name, model),
        "hash": model.hash,
        "revision": reports.revision(model),
        "kind": traits.kind(model),
        "quantization": traits.quantization(model),
        "verdict": "skipped" if outcome.skipped else "fail" if failed else "pass",
        "reason": _anonymous(outcome.skipped or "; ".join(failed), model) or None,
        "probes": probes,
        "measurements": outcome.measurements,
        "time": timestamp(time.time()),
        "versions": machine.versions(),
        "hardware": machine.hardware(),
    }


def _anonymous(text: str, model: ModelFolder) -> str:
    """Reports are passed around, and paths hold user names."""
    text = text.replace(str(model.path), model.path.name)
    return re.sub(r"(?<![\w/.<|])(?:/[^\s/'\"]+){2,}", lambda path: Path(path[0]).name, text)
