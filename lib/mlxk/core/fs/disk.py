"""Checks free space, and replaces files atomically."""

import os
from pathlib import Path

from mlxk.core.errors import Failure


def free_bytes(folder: Path) -> int:
    """Return the free space on the volume where `folder` is, or would be made."""
    volume = os.statvfs(next(level for level in (folder, *folder.parents) if level.exists()))
    return volume.f_bavail * volume.f_frsize


def require_space(folder: Path, needed: int, name: str) -> None:
    """Refuse to start writing `needed` bytes of the model `name` that `folder` has no room for."""
    free = free_bytes(folder)
    if needed > free:
        message = (
            f"{name} needs {needed / 1e6:,.1f} MB in {folder} and {free / 1e6:,.1f} MB are free; "
            "make room, for example with mlxk-prune or mlxk-rm"
        )
        raise Failure("insufficient_disk", message, name=name, needed_bytes=needed, free_bytes=free)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees the old content or the new, even after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
