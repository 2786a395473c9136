"""Builds a workspace in a staging folder, checks it, and only then gives it its name."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import orjson

from mlxk.core.cache.repository import cache_root
from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.health import integrity
from mlxk.core.health.checksums import known_digests
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import Progress
from mlxk.core.workspace import manifest
from mlxk.core.workspace.changes import changes, require_intact
from mlxk.core.workspace.inventory import Content, inventory, regular_files
from mlxk.core.workspace.manifest import Provenance, Step


def tracked_files(model: ModelFolder) -> list[str]:
    return list(filter(manifest.is_tracked, regular_files(model)))


def label(model: ModelFolder) -> str:
    """Name a model, with its commit if it has one, as the `source` of another."""
    return f"{model.name}@{model.hash}" if model.hash else model.name


def step_from(
    source: ModelFolder, operation: str, progress: Progress, *, checked: bool = True
) -> Step:
    """Describe an operation on `source`. A folder has no commit, so its content is hashed."""
    step = Step(operation=operation, source=label(source))
    if not source.repository:
        contents = inventory(source, tracked_files(source), progress)
        if checked:
            require_intact(source, contents)
        step["source_sha256"] = hashlib.sha256(orjson.dumps(contents)).hexdigest()
    return step


def check_outside(target: Path, sources: list[ModelFolder]) -> None:
    """Refuse a target whose making would change the cache or one of `sources`."""
    real = target.resolve()
    if real.is_relative_to(cache_root().resolve()):
        message = f"{target} is inside the Hugging Face cache; name a place outside it"
        raise Failure("invalid_input", message, file=str(target))
    for source in sources:
        if real.is_relative_to(source.path.resolve()):
            message = f"{target} is in {source.name}, which is never changed; name another place"
            raise Failure("target_exists" if real.exists() else "invalid_input", message)


def is_up_to_date(target: Path, step: Step, progress: Progress) -> bool:
    """Return True if `target` is what `step` made, and False if it is free; else raise."""
    staging.sweep(target.resolve().parent)
    if staging.is_free(target):
        if target.resolve() == Path.cwd():  # the shell would be left in the folder we replace
            raise staging.occupied(target, "is the working folder", "name a new one")
        return False
    found = manifest.read_manifest(target)
    if not found or found.provenance.steps[-1:] != [step]:
        raise staging.occupied(target, "exists and is not what this command makes")
    if edited := changes(ModelFolder(str(target), target), deep=True, progress=progress):
        raise staging.occupied(target, f"exists, and {edited[0].message}")
    return True


def require_same_files(source: ModelFolder, target: Path, is_copied: Callable[[str], bool]) -> None:
    """Refuse an earlier result of a cached revision that has since gained or lost a file."""
    if not (source.repository and (made := manifest.read_manifest(target))):
        return
    published = source.listing.files if source.listing else {}
    for name in filter(is_copied, sorted({*tracked_files(source), *made.files})):
        if file_roles.is_incidental(name):
            continue
        if name not in source.files:  # Other programs take fewer of the hub's files than we do.
            is_same = name in published or not published
        elif name in made.files and known_digests(f"{source.path}/{name}", published.get(name)):
            is_same = True
        else:
            is_same = made.files.get(name) == inventory(source, [name])[name]
        if not is_same:
            raise staging.occupied(target, f"exists, but {name} has since changed in {source.name}")


def build(
    target: Path,
    provenance: Provenance,
    fill: Callable[[Path], None],
    progress: Progress,
    *,
    healthy: bool = True,
    verify: Callable[[dict[str, Content]], object] | None = None,
) -> bool:
    """Make a workspace. Returns False if another run has made the same one meanwhile.

    `fill` writes the files into the folder that it is given, and `verify` may refuse them.
    """
    target = target.resolve()
    with staging.staging(target.parent) as folder:
        fill(folder)
        made = ModelFolder(provenance.steps[-1]["source"], folder)
        if healthy and (problems := integrity.check(made).problems):
            raise integrity.unhealthy(made, problems, "nothing was written")
        contents = inventory(made, tracked_files(made), progress)
        if verify:
            verify(contents)
        manifest.write_manifest(folder, provenance, contents)
        flush(folder, list(contents))
        try:
            staging.publish(folder, target)
        except Failure:
            if is_up_to_date(target, provenance.steps[-1], progress):
                return False
            raise
    return True


def flush(folder: Path, names: list[str]) -> None:
    """Force files to the disk before the workspace is published, since it may be the only copy."""
    for name in names:
        with open(folder / name, "rb") as file:
            os.fsync(file.fileno())
