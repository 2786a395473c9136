"""Probes whether a model works, and measures how fast it runs on this machine."""

import re
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Pipe
from pathlib import Path

from mlxk.core import machine, reports
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.load import require_runnable
from mlxk.engine.options import EngineOptions
from mlxk.operations.bench.probe import Findings, Probe, Skip


def bench(
    model: ModelFolder, options: EngineOptions, *, timeout: float, save: bool
) -> reports.Report:
    # With a prefix cache, an answer that is run alone could reuse the batch that came before it.
    report = _report(model, _findings(model, options._replace(prefix_cache=False), timeout))
    if save and report["verdict"] != "skipped":
        reports.add([report])
    return report


def import_reports(others: list[reports.Report]) -> list[dict[str, object]]:
    """Save reports from another machine, and say of each whether it was new."""
    added = zip(others, reports.add(others), strict=True)
    return [{**report, "action": "imported" if new else "unchanged"} for report, new in added]


def _findings(model: ModelFolder, options: EngineOptions, timeout: float) -> Findings:
    try:
        require_runnable(model, trusted=options.trust_remote_code)
    except Failure as failure:
        if failure.type == "model_unhealthy":
            yield Probe("loads", False, failure.message)
        elif failure.type in ("unsupported_model", "remote_code_refused"):
            yield Skip(failure.message)
        else:
            raise
    else:
        yield from _run_prober(model, options, timeout)


def _run_prober(model: ModelFolder, options: EngineOptions, timeout: float) -> Findings:
    """Probe in a child process, so that a crash or a hang fails this model alone."""
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.prober", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    deadline = time.monotonic() + timeout
    try:
        ours.send((model, options))
        while ours.poll(max(0, deadline - time.monotonic())):
            if (finding := ours.recv()) is None:
                return
            yield finding
        yield Probe("finishes", False, f"it was stopped after {timeout:g} s; see --timeout")
    except (EOFError, ConnectionError):
        status = process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        yield Probe("finishes", False, f"its process died: {cause}")
    finally:
        process.kill()
        process.wait()
        ours.close()


def _report(model: ModelFolder, findings: Findings) -> reports.Report:
    probes: list[reports.ProbeRecord] = []
    measurements: reports.Measurements = {}
    skipped = ""
    for finding in findings:
        if isinstance(finding, Probe):
            detail = _without_paths(finding.detail, model)
            probes.append({"name": finding.name, "passed": finding.passed, "detail": detail})
        elif isinstance(finding, Skip):
            skipped = _without_paths(finding.reason, model)
        else:
            measurements |= finding
    failed = [f"{probe['name']}: {probe['detail']}" for probe in probes if not probe["passed"]]
    return {
        "report_version": reports.VERSION,
        "name": _without_paths(model.name, model),
        "hash": model.hash,
        "revision": reports.revision(model),
        "kind": traits.kind(model),
        "quantization": traits.quantization(model),
        "verdict": "skipped" if skipped else "fail" if failed else "pass",
        "reason": skipped or "; ".join(failed) or None,
        "probes": probes,
        "measurements": measurements,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "versions": machine.versions(),
        "hardware": machine.hardware(),
    }


def _without_paths(text: str, model: ModelFolder) -> str:
    """Shorten each path to its last part, since reports are shared and paths hold user names."""
    text = text.replace(str(model.path), model.path.name)
    return re.sub(r"(?<![\w/.<|])(?:/[^\s/'\"]+){2,}", lambda path: Path(path[0]).name, text)
