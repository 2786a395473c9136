"""A workspace's manifest, mlxk-workspace(5): where it came from and what it held when made."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import orjson

from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.core.models.file_roles import MANIFEST
from mlxk.core.models.folder import ModelFolder
from mlxk.core.workspace.inventory import Content

KNIFE_MANIFEST = ".mlxk_workspace.json"
MANIFESTS = frozenset({MANIFEST, KNIFE_MANIFEST})
_FORMAT, _VERSION = "mlxk-workspace", 1
_CLOCK_TICK_NS = 2 * 10**9  # FAT's, which is the coarsest


class Step(TypedDict):
    """One operation in a workspace's history, with what identifies its input."""

    operation: str
    source: str
    source_sha256: NotRequired[str]
    settings: NotRequired[dict[str, object]]


@dataclass(frozen=True)
class Provenance:
    """`source` and `commit` name the original model, and `steps` led from it to this one."""

    source: str
    commit: str | None
    steps: list[Step]

    def then(self, step: Step) -> "Provenance":
        return Provenance(self.source, self.commit, [*self.steps, step])


@dataclass(frozen=True)
class Manifest:
    """`mtime_ns` has each file's modification time when it was made. Older manifests have none."""

    provenance: Provenance
    files: dict[str, Content]
    mtime_ns: dict[str, int]


def has_manifest(path: Path) -> bool:
    """Tell whether mlxk or MLX-Knife made this folder."""
    return any((path / name).is_file() for name in MANIFESTS)


def read_manifest(path: Path) -> Manifest | None:
    """Read our manifest in the folder `path`, if there is one. A broken or newer one raises."""
    if not (path / MANIFEST).is_file():
        return None
    try:
        found = orjson.loads((path / MANIFEST).read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if found["format"] == _FORMAT and found["version"] > _VERSION:
            raise _unusable(f"has format version {found['version']}; upgrade mlxk to read it")
        files = {n: Content(int(f["size"]), str(f["sha256"])) for n, f in found["files"].items()}
        steps = [cast(Step, dict(step)) for step in found["steps"]]
        made = Provenance(found["source"], found["commit"], steps)
        if (found["format"], found["version"]) == (_FORMAT, _VERSION):
            return Manifest(made, files, {n: int(t) for n, t in found.get("mtime_ns", {}).items()})
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise _unusable("is broken, so edits cannot be found; restore or delete it")


def _unusable(cause: str) -> Failure:
    return Failure("invalid_input", f"{MANIFEST} {cause}", file=MANIFEST)


def write_manifest(path: Path, provenance: Provenance, contents: dict[str, Content]) -> None:
    fields = {
        "format": _FORMAT,
        "version": _VERSION,
        **asdict(provenance),
        "files": {name: asdict(contents[name]) for name in sorted(contents)},
        "mtime_ns": {name: _backdate(path / name) for name in sorted(contents)},
    }
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    replace_file(path / MANIFEST, orjson.dumps(fields, option=options))


def _backdate(file: Path) -> int:
    """Date a new file one clock tick earlier, so that even an immediate edit moves its time."""
    status = file.stat()
    with suppress(PermissionError):  # some network volumes refuse
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns - _CLOCK_TICK_NS))
    return file.stat().st_mtime_ns


def provenance(model: ModelFolder) -> Provenance:
    """Return the history that a workspace made from `model` inherits."""
    if model.repository:
        return Provenance(model.name, model.hash, [])
    if manifest := read_manifest(model.path):
        return manifest.provenance
    name, commit = _first_model(model)
    return Provenance(name or model.name, commit, [])


def origin(model: ModelFolder) -> str | None:
    """Name the model that a workspace was made from, with its commit where that is known."""
    name, commit = (None, None) if model.repository else _first_model(model)
    return f"{name}@{commit}" if name and commit else name


def _first_model(model: ModelFolder) -> tuple[str | None, str | None]:
    ours, theirs = model.settings(MANIFEST), model.settings(KNIFE_MANIFEST)
    name = ours.get("source") if ours else theirs.get("source_repo")
    commit = ours.get("commit") if ours else theirs.get("source_revision")
    if not isinstance(name, str):
        return None, None
    if not isinstance(commit, str):
        return name, None
    return name.removesuffix(f"@{commit}"), commit


def is_tracked(name: str) -> bool:
    """Tell whether manifests list this file. They leave out themselves and Python's bytecode."""
    return name not in MANIFESTS and "__pycache__" not in name.split("/")
