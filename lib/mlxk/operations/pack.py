"""Writes models as one tar stream, in the format of mlxk-pack(5)."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs import staging
from mlxk.core.fs.disk import require_space
from mlxk.core.health.integrity import require_healthy
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName
from mlxk.core.pack import writer
from mlxk.core.pack.manifest import PackedFile, PackedModel, validate
from mlxk.core.progress import UNWATCHED, Progress
from mlxk.core.workspace import builder
from mlxk.core.workspace.inventory import blob_names, inventory, regular_files
from mlxk.operations.describe import describe
from mlxk.operations.sources import Transferred, short_name


@dataclass(frozen=True, kw_only=True)
class Packed(Transferred):
    file: Path


class Packer:
    """Collects models and then writes them. All are added first, since the manifest leads."""

    def __init__(self, progress: Progress = UNWATCHED) -> None:
        self._resolver, self._progress = ModelResolver(), progress
        self._models: dict[str, tuple[PackedModel, ModelFolder]] = {}

    def add(self, wanted: ModelName) -> None:
        source = self._resolver.find(wanted)
        if any(source.path == added.path for _, added in self._models.values()):
            return
        require_healthy(source)
        model = _listed(source, self._progress)
        if clash := self._models.get(model.folder):
            message = f"{clash[1].path} and {source.path} would both be {model.name}; rename one"
            raise Failure("invalid_input", message, name=source.name)
        self._models[model.folder] = model, source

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
        if exists := os.path.lexists(target):
            if not (target.is_file() and target.stat().st_size == size and self._equals(target)):
                raise staging.occupied(target, "exists and is not this pack")
        else:
            require_space(place.parent, size, target.name)
            with staging.staging(place.parent) as folder:
                with open(folder / "pack", "wb") as draft:
                    self.send(draft.write)
                staging.publish(folder / "pack", place)
        action = "unchanged" if exists else "packed"
        return [
            Packed(**vars(describe(m)), action=action, source=builder.label(m), file=target)
            for m in sources.values()
        ]

    def _sources(self) -> writer.PackSources:
        return dict(self._models[folder] for folder in sorted(self._models))

    def _equals(self, target: Path) -> bool:
        self._progress.expect(target.stat().st_size)
        with open(target, "rb") as file:
            chunks = writer.stream(self._sources(), self._progress)
            return all(file.read(len(chunk)) == chunk for chunk in chunks)


def _listed(source: ModelFolder, progress: Progress) -> PackedModel:
    contents = inventory(source, regular_files(source), progress)
    blobs = blob_names(source, contents) if source.repository else {}
    files = tuple(PackedFile(n, c.size, c.sha256, blobs.get(n)) for n, c in contents.items())
    name = source.name if source.repository else short_name(source.name)
    model = PackedModel(name, source.location, source.hash, tuple(sorted(source.refs)), files)
    try:
        validate(model)
    except ValueError as error:
        message = f"{source.name} cannot be packed, because of {error}; rename that"
        raise Failure("invalid_input", message, name=source.name) from error
    return model
