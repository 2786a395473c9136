"""Models as they are: ls, health and show."""

from typing import Any

from mlxk.output.table import Column
from mlxk.output.wording import age, short_hash, size


def _findings(data: dict[str, Any]) -> str:
    return "; ".join(finding["message"] for finding in data["problems"] or data["warnings"])


_NAME = Column("NAME", lambda data: data["name"])
_HASH = Column("HASH", lambda data: short_hash(data["hash"]), spare=True)

LIST = (
    _NAME,
    _HASH,
    Column("SIZE", lambda data: size(data["size_bytes"]), right=True),
    Column("TYPE", lambda data: data["model_type"]),
    Column("RUNS", lambda data: "yes" if data["runtime_compatible"] else "no"),
    Column("USED", lambda data: age(data["last_used"]), spare=True),
    Column("MODIFIED", lambda data: age(data["last_modified"]), spare=True),
)

HEALTH = (
    _NAME,
    _HASH,
    Column("HEALTH", lambda data: data["health"]),
    Column("CHECK", lambda data: data["checked"], spare=True),
    Column("FINDINGS", _findings),
)


def show(data: dict[str, Any]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in data.items())
