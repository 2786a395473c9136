"""Shows the records of ls, health and show to people."""

from mlxk.output.envelope import Record
from mlxk.output.table import Column
from mlxk.output.views.reports import summary
from mlxk.output.wording import age, short_hash, size


def _findings(data: Record) -> str:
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


def show(data: Record) -> str:
    lines = [data["name"]]
    lines += [f"  {label:<14}{value}" for label, value in _facts(data).items() if value]
    for title, rows in _sections(data).items():
        lines += [f"  {title}", *(f"    {row}" for row in rows)] if rows else []
    return "\n".join(line.replace("\n", " ") for line in lines)


def _facts(data: Record) -> dict[str, object]:
    return {
        "path": data["path"],
        "commit": data["hash"],
        "made from": data.get("origin"),
        "type": ", ".join(filter(None, (data["model_type"], data["architecture"]))),
        "capabilities": ", ".join(data["capabilities"]),
        "runs": "yes" if data["runtime_compatible"] else f"no: {data['reason']}",
        "parameters": data["parameters"] and f"{data['parameters']:,}",
        "quantization": data["quantization"] and _quantization(data["quantization"]),
        "context": data["context_length"] and f"{data['context_length']:,} tokens",
        "licence": data["license"],
        "on disk": size(data["size_bytes"]),
        "memory": data["memory_bytes"] and _memory(data),
        "last used": data["last_used"] and age(data["last_used"]),
    }


def _sections(data: Record) -> dict[str, list[str]]:
    return {
        "revisions": [
            f"{size(r['size_bytes']):>9}  {short_hash(r['hash'])}  {', '.join(r['refs'])}".rstrip()
            for r in data["revisions"]
        ],
        "reports": list(map(summary, data["reports"])),
        "files": [f"{size(file['size_bytes']):>9}  {file['name']}" for file in data["files"]],
    }


def _quantization(settings: Record) -> str:
    bits, group = settings["bits"], settings["group_size"]
    parts = (bits and f"{bits} bits", group and f"groups of {group}", settings["mode"])
    return ", ".join(filter(None, parts))


def _memory(data: Record) -> str:
    verdict = "fits" if data["fits"] else "does not fit"
    return f"about {size(data['memory_bytes'])}; {verdict} in {size(data['available_bytes'])}"
