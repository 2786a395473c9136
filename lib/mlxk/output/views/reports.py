"""The tables that judge models: the reports of mlxk-bench and the results of mlxk-search."""

from mlxk.output.envelope import Record
from mlxk.output.table import Column
from mlxk.output.wording import size

_RATES = {
    "tokens_per_second": "tokens/s",
    "texts_per_second": "texts/s",
    "audio_seconds_per_second": "x real time",
}


def _speed(report: Record) -> str | None:
    rates = ((report["measurements"].get(name), unit) for name, unit in _RATES.items())
    return next(
        (f"{rate:.1f} {unit}" for rate, unit in rates if isinstance(rate, int | float)), None
    )


def _load(report: Record) -> str | None:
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


def _search_note(model: Record) -> str | None:
    too_large = "it does not fit in the free memory" if model["fits"] is False else None
    return model["reason"] or too_large or ("it is gated" if model["gated"] else None)


SEARCH = (
    Column("NAME", lambda model: model["name"]),
    Column("SIZE", lambda model: size(model["size_bytes"]), right=True),
    Column("DOWNLOADS", lambda model: model["downloads"], right=True, spare=True),
    Column("RUNS", lambda model: "yes" if model["runtime_compatible"] and model["fits"] else "no"),
    Column("NOTE", _search_note),
)


def summary(report: Record) -> str:
    hardware = report["hardware"].get("processor") or report["hardware"].get("architecture")
    parts = (report["time"][:10], report["verdict"], _speed(report), hardware, report.get("reason"))
    return "  ".join(str(part) for part in parts if part)
