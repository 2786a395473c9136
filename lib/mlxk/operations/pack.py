"""Writes models as one tar stream, in the format of mlxk-pack(5)."""

import os
import resource
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.fs.disk import require_space
from mlxk.core.health.integrity import require_healthy
from mlxk.core.health.own_files import stray_files
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.core.pack import writer
from mlxk.core.pack.manifest import PackedFile, PackedModel, validate
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.core.workspace import builder
from mlxk.core.workspace.changes import require_intact
from mlxk.core.workspace.inventory import blob_names, inventory, regular_files, unverified_files
from mlxk.operations.describe import describe
from mlxk.operations.sources import Transferred, short_name

_OPEN_FILES = 10_240


@dataclass(frozen=True, kw_only=True)
class Packed(Transferred):
    file: Path


class Packer:
    """Collects models and then writes them. All are added first, since the manifest leads."""

    def __init__(self, progress: Progress = UNWATCHED) -> None:
        self._resolver, self._progress = ModelResolver(), progress
        self._models: dict[str, tuple[PackedModel, ModelFolder]] = {}
        self._locks = ExitStack()
        # Each model's lock is an open file, and macOS allows only 256 of those by default.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))

    def add(self, wanted: ModelName) -> None:
        source = self._resolver.find(wanted)
        if any(source.path == added.path for _, added in self._models.values()):
            return
        with ExitStack() as lock:
            lock.enter_context(source.reading())
            require_healthy(source)
            model = _listed(source, self._progress)
            if clash := self._models.get(model.folder):
                cause = f"{clash[1].path} and {source.path} would both be {model.name}"
                raise Failure("invalid_input", f"{cause}; rename one", name=source.name)
            self._models[model.folder] = model, source
            self._locks.push(lock.pop_all())
        if source.repository and (strays := stray_files(source.repository)):
            cause = f"files in {source.name} that belong to no revision, and are not packed"
            notices.warning_once(f"{cause}: {len(strays)}; the first is {strays[0]}")

    def close(self) -> None:
        """Let the models be deleted again."""
        self._locks.close()

    def send(self, write: Callable[[bytes], object]) -> None:
        """Pass the pack to `write` in chunks. With no models, nothing is written."""
        if sources := self._sources():
            self._progress.expect(writer.stream_size(sources))
            for chunk in writer.stream(sources, self._progress):
                write(chunk)

    def save(self, file: str) -> list[Packed]:
        sources, target = self._sources(), Path(os.path.abspath(file))
        if not sources:
            return []
        builder.check_outside(target, list(sources.values()))
        place, size = target.resolve(), writer.stream_size(sources)
        staging.sweep(place.parent)
        if not (exists := os.path.lexists(target)):
            require_space(place.parent, size, target.name)
            with staging.staging(place.parent) as folder:
                with open(folder / "pack", "wb") as draft:
                    self.send(draft.write)
                if not (exists := os.path.lexists(target)):  # an equal run may have been first
                    staging.publish(folder / "pack", place)
        if exists and not self._equals(target, size):
            raise staging.occupied(target, "exists and is not this pack")
        action = "unchanged" if exists else "packed"
        return [
            Packed(**vars(describe(m)), action=action, source=builder.label(m), file=target)
            for m in sources.values()
        ]

    def _sources(self) -> writer.PackSources:
        return dict(self._models[folder] for folder in sorted(self._models))

    def _equals(self, target: Path, size: int) -> bool:
        if not target.is_file() or target.stat().st_size != size:
            return False
        self._progress.expect(size)
        with open(target, "rb") as file:
            chunks = writer.stream(self._sources(), self._progress)
            return all(file.read(len(chunk)) == chunk for chunk in chunks)


def _listed(source: ModelFolder, progress: Progress) -> PackedModel:
    contents = inventory(source, regular_files(source), progress)
    require_intact(source, contents)
    blobs = blob_names(source, contents) if source.repository else {}
    files = tuple(PackedFile(n, c.size, c.sha256, blobs.get(n)) for n, c in contents.items())
    name = source.name if source.repository else short_name(source.name)
    unverified = unverified_files(source, contents) if source.repository else ()
    refs = tuple(sorted(source.refs))
    model = PackedModel(name, source.location, source.hash, refs, files, unverified)
    try:
        validate(model)
    except ValueError as error:
        message = f"{source.name} cannot be packed, because of {error}; rename that"
        raise Failure("invalid_input", message, name=source.name) from error
    return model
