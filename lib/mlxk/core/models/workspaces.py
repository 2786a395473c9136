"""Plain model folders: those in the workspace home, and any other by its path."""

import os
from pathlib import Path

from mlxk.core.fs.folders import entries, require_reachable
from mlxk.core.models.folder import ModelFolder


def workspace_home() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    home = os.environ.get("MLXK_WORKSPACE_HOME") or os.path.join(data, "mlxk", "models")
    return Path(os.path.abspath(os.path.expanduser(home)))


def workspace_names() -> list[str]:
    require_reachable(workspace_home())
    return [e.name for e in entries(workspace_home()) if e.is_dir() and not e.name.startswith(".")]


def open_folder(path: Path) -> ModelFolder:
    """A folder in the workspace home goes by its name there, any other by its path."""
    path = Path(os.path.abspath(path))
    return ModelFolder(path.name if path.parent == workspace_home() else str(path), path)
