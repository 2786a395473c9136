"""The reports of mlxk-bench."""

from typing import Any

from mlxk.output.table import Column
from mlxk.output.wording import size

_RATES = {
    "tokens_per_second": "tokens/s",
    "texts_per_second": "texts/s",
    "audio_seconds_per_second": "x real time",
}


def _speed(report: dict[str, Any]) -> str | None:
    rates = ((report["measurements"].get(name), unit) for name, unit in _RATES.items())
    return next(
        (f"{rate:.1f} {unit}" for rate, unit in rates if isinstance(rate, int | float)), None
    )


def _load(report: dict[str, Any]) -> str | None:
    seconds = report["measurements"].get("load_seconds")
    return None if seconds is None else f"{seconds:.1f} s"


BENCH = (
    Column("NAME", lambda report: report["name"]),
    Column("VERDICT", lambda report: report["verdict"]),
    Column("SPEED", _speed),
    Column("MEMORY", lambda r: size(r["measurements"].get("peak_memory_bytes")), True, spare=True),
    Column("LOAD", _load, right=True, spare=True),
    Column("NOTE", lambda report: report.get("action") or report.get("reason")),
)


def summary(report: dict[str, Any]) -> str:
    hardware = report["hardware"].get("processor") or report["hardware"].get("architecture")
    parts = (report["time"][:10], report["verdict"], _speed(report), hardware, report.get("reason"))
    return "  ".join(str(part) for part in parts if part)
