"""The reports of mlxk-bench, and the file of JSON Lines that keeps them."""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from mlxk.core.errors import Failure
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder

VERSION = 1

Report = dict[str, Any]

_REQUIRED: dict[str, Any] = {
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
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(os.environ.get("MLXK_REPORTS") or Path(data, "mlxk", "reports.jsonl"))


def revision(model: ModelFolder) -> str:
    """The commit. A folder has none, so a digest of its files' sizes and times stands in."""
    if model.hash:
        return model.hash
    from hashlib import sha256

    used = {name: s for name, s in model.files.items() if s and not file_roles.is_incidental(name)}
    files = sorted((name, status.st_size, status.st_mtime_ns) for name, status in used.items())
    return "files:" + sha256(repr(files).encode()).hexdigest()[:32]


def checked(value: Any) -> Report:
    version = value.get("report_version") if isinstance(value, dict) else None
    if type(version) is not int:
        raise Failure("invalid_input", "this is no report of mlxk-bench: it has no report_version")
    if version > VERSION:
        raise Failure("invalid_input", f"this report has version {version}; upgrade mlxk")
    for name, kind in _REQUIRED.items():
        if not isinstance(value.get(name), kind):
            raise Failure("invalid_input", f"this report's {name} is missing or malformed")
    return {name: field for name, field in value.items() if name != "action"}


def _reports(lines: Iterable[bytes]) -> list[Report]:
    """A line that was torn, or written by a later version, is passed over and kept."""
    reports = []
    for line in lines:
        with suppress(orjson.JSONDecodeError, Failure):
            reports.append(checked(orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))))
    return reports


def about(model: ModelFolder) -> list[Report]:
    """Those of this very revision, oldest first."""
    if not (path := database()).exists():
        return []
    wanted = revision(model)
    with path.open("rb") as file:
        reports = _reports(line for line in file if wanted.encode() in line)
    return sorted((r for r in reports if r["revision"] == wanted), key=lambda r: r["time"])


def add(reports: list[Report]) -> list[bool]:
    """Append those that are not there yet, and say for each whether it was new."""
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
    """The same whatever jq did to it: it sorts keys on request, and writes 2.0 as 2."""
    import json

    return orjson.dumps(
        json.loads(orjson.dumps(report), parse_int=float), option=orjson.OPT_SORT_KEYS
    )
