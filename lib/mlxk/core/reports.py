"""The reports of mlxk-bench, and the file of JSON Lines that keeps them."""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, cast

import orjson

from mlxk.core.errors import Failure
from mlxk.core.fs.folders import data_home
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder

VERSION = 1

Measurements = dict[str, str | float | None]


class ProbeRecord(TypedDict):
    name: str
    passed: bool
    detail: str


class Report(TypedDict):
    """One run of the probes on one revision of a model. mlxk-bench(1) describes the fields."""

    report_version: int
    name: str
    hash: str | None
    revision: str
    kind: str | None
    quantization: object
    verdict: str
    reason: str | None
    probes: list[ProbeRecord]
    measurements: Measurements
    time: str
    versions: dict[str, str]
    hardware: dict[str, str | int | None]


_REQUIRED: dict[str, type] = {
    "name": str,
    "revision": str,
    "verdict": str,
    "time": str,
    "probes": list,
    "measurements": dict,
    "versions": dict,
    "hardware": dict,
}


def database() -> Path:
    return Path(os.environ.get("MLXK_REPORTS") or data_home() / "reports.jsonl")


def revision(model: ModelFolder) -> str:
    """The model's commit or, for a folder, a digest of its files' names, sizes and times."""
    if model.hash:
        return model.hash
    from hashlib import sha256

    files = [stamp for stamp in model.stamps() if not file_roles.is_incidental(stamp[0])]
    return "files:" + sha256(repr(files).encode()).hexdigest()[:32]


def checked(value: object) -> Report:
    """Return a JSON value as a report, or raise `Failure`. Unknown fields are kept."""
    if not isinstance(value, dict) or type(version := value.get("report_version")) is not int:
        raise Failure("invalid_input", "this is no report of mlxk-bench: it has no report_version")
    if version > VERSION:
        raise Failure("invalid_input", f"this report has version {version}; upgrade mlxk")
    for name, kind in _REQUIRED.items():
        if not isinstance(value.get(name), kind):
            raise Failure("invalid_input", f"this report's {name} is missing or malformed")
    return cast(Report, {name: field for name, field in value.items() if name != "action"})


def _reports(lines: Iterable[bytes]) -> list[Report]:
    """Parse the file, skipping any line that is cut short or that a later version wrote."""
    reports = []
    for line in lines:
        with suppress(orjson.JSONDecodeError, Failure):
            reports.append(checked(orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))))
    return reports


def about(model: ModelFolder) -> list[Report]:
    """The saved reports on this revision of the model, oldest first."""
    if not (path := database()).exists():
        return []
    wanted = revision(model)
    with path.open("rb") as file:
        reports = _reports(line for line in file if wanted.encode() in line)
    return sorted((r for r in reports if r["revision"] == wanted), key=lambda r: r["time"])


def add(reports: list[Report]) -> list[bool]:
    """Append the reports that are not saved yet, and return for each whether it was new."""
    (path := database()).parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        lines = file.readlines()
        known = set(map(_canonical, _reports(lines)))
        if lines and not lines[-1].endswith(b"\n"):
            file.write(b"\n")
        news = []
        for report in reports:
            news.append(_canonical(report) not in known)
            if news[-1]:
                known.add(_canonical(report))
                file.write(orjson.dumps(report, option=orjson.OPT_APPEND_NEWLINE))
    return news


def _canonical(report: Report) -> bytes:
    """A form that compares equal after jq has sorted the keys or written 2.0 as 2."""
    import json

    return orjson.dumps(
        json.loads(orjson.dumps(report), parse_int=float), option=orjson.OPT_SORT_KEYS
    )
