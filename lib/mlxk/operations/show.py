"""Reports all that is known about one model, without loading it."""

import json
import re
from dataclasses import dataclass

from mlxk.core import reports
from mlxk.core.errors import DamagedFile
from mlxk.core.health.integrity import check_sizes
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver, revisions_of
from mlxk.core.models.memory import Footprint, available_bytes, footprint
from mlxk.core.models.names import ModelName
from mlxk.core.models.weights import weight_files
from mlxk.engine.memory_plan import fit
from mlxk.operations.describe import Model, describe, last_modified, size_bytes, timestamp

_LICENSE = r"""^{}:(?:\s*[-\[])? *['"]?(\w[^'",\]#\r\n]*)"""


@dataclass(frozen=True)
class File:
    """`size_bytes` is None for a link that leads nowhere."""

    name: str
    size_bytes: int | None


@dataclass(frozen=True)
class Revision:
    hash: str | None
    refs: tuple[str, ...]
    size_bytes: int
    last_modified: str | None


@dataclass(frozen=True, kw_only=True)
class Shown(Model):
    """`memory_bytes` and `fits` are None if there are no weights that an engine could read."""

    parameters: int | None
    license: str | None
    memory_bytes: int | None
    available_bytes: int
    fits: bool | None
    revisions: list[Revision]
    files: list[File]
    config: dict[str, object]
    reports: list[reports.Report]


def show(wanted: ModelName, resolver: ModelResolver, memory_limit: int | None) -> Shown:
    model = resolver.find(wanted)
    room = available_bytes() if memory_limit is None else memory_limit
    sizes = _footprint(model)
    needed = fit(model, sizes, room, force=True).needed_bytes if sizes else None
    return Shown(
        **vars(describe(model)),
        parameters=sizes.parameters if sizes else None,
        license=_license(model),
        memory_bytes=needed,
        available_bytes=room,
        fits=None if needed is None else needed <= room,
        revisions=list(map(_revision, revisions_of(model.repository) if model.repository else ())),
        files=[
            File(name, status.st_size if status else None) for name, status in model.files.items()
        ],
        config=_encodable(model.config),
        reports=reports.about(model),
    )


def _footprint(model: ModelFolder) -> Footprint | None:
    """Estimate memory, unless a shard is missing and the figure would be too small."""
    if not weight_files(model):
        return None
    if any(file_roles.is_weights(problem.file or "") for problem in check_sizes(model).problems):
        return None
    try:
        return footprint(model)
    except DamagedFile:
        return None


def _revision(model: ModelFolder) -> Revision:
    return Revision(model.hash, model.refs, size_bytes(model), timestamp(last_modified(model)))


def _license(model: ModelFolder) -> str | None:
    """Read the licence from the card, where `license_name` spells out a `license: other`."""
    for key in ("license_name", "license"):
        if found := re.search(_LICENSE.format(key), model.card, re.MULTILINE):
            return found[1].strip()
    return None


def _encodable(config: dict[str, object]) -> dict[str, object]:
    """Replace lone surrogates, and turn integers of 19 characters or more into floats."""
    text = json.dumps(config, ensure_ascii=False).encode(errors="replace")
    return dict(json.loads(text, parse_int=lambda n: int(n) if len(n) < 19 else float(n)))
