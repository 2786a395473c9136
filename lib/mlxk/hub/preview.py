"""Judges a model that is still on the hub, by the same rules as one on this machine."""

import json
import os
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from mlxk.core.cache.repository import Repository
from mlxk.core.errors import Failure
from mlxk.core.models import file_roles
from mlxk.core.models.compatibility import why_not_runnable
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.memory import available_bytes, estimated_bytes
from mlxk.core.models.weights import weight_files
from mlxk.hub.selection import Selection, choose


@dataclass(frozen=True, kw_only=True)
class RemoteModel(ModelFolder):
    """A model as it would be after a pull. `fetch` gives the content of one of its small files."""

    sizes: Mapping[str, int] = field(compare=False)
    fetch: Callable[[str], bytes] = field(compare=False)

    @cached_property
    def files(self) -> dict[str, os.stat_result | None]:
        return {
            name: os.stat_result((stat.S_IFREG, inode, 0, 1, 0, 0, size, 0, 0, 0))
            for inode, (name, size) in enumerate(sorted(self.sizes.items()))
        }

    def read(self, name: str, limit: int = -1) -> bytes:
        content = self.fetch(name) if name in self.sizes else b""
        return content if limit < 0 else content[:limit]


@dataclass(frozen=True)
class Assessment:
    """`size_bytes` is what a pull takes. `fits` is about memory, and None if that is unknown."""

    runtime_compatible: bool
    reason: str | None
    fits: bool | None
    size_bytes: int


def assess(
    name: str, config: Mapping[str, object], sizes: Mapping[str, int], card: str = ""
) -> Assessment:
    """Judge a repository by its config.json, its files' sizes and the YAML of its model card."""
    try:
        chosen = choose(name, sizes, Selection())
    except Failure:  # it has several GGUF editions, none of which could run
        chosen = list(sizes)
    contents = {"config.json": json.dumps(config), "README.md": f"---\n{card}\n---\n"}
    model = RemoteModel(
        name,
        Repository.named(name).path,
        sizes={file: sizes[file] for file in chosen},
        fetch=lambda file: contents.get(file, "").encode(),
    )
    reason = why_not_runnable(model)
    return Assessment(reason is None, reason, fits_memory(model), sum(model.sizes.values()))


def fits_memory(model: ModelFolder) -> bool | None:
    """Tell whether the model could run in the memory that is free now, if its sizes are known."""
    sizes = (s.st_size for name, s in model.files.items() if s and file_roles.is_weights(name))
    if not (weights := sum(sizes)):
        return None
    return (estimated_bytes(model) if weight_files(model) else weights) <= available_bytes()
