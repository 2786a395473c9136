"""Chooses the weight files that an engine loads, where a folder holds more than one set.

The libraries merge every file that matches their pattern, in the order of the directory listing.
A backup such as model_old.safetensors could so replace the weights without a word.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mlxk.core.errors import DamagedFile
from mlxk.core.models.folder import ModelFolder


class Spares(NamedTuple):
    """`files` repeat tensors of the set that starts with `used`.

    `is_guess` says that neither an index nor the files' names single that set out.
    """

    files: list[str]
    used: str
    is_guess: bool

    @property
    def explanation(self) -> str:
        """What to say of the first file."""
        if self.is_guess:
            return f"holds the same tensors as {self.used}; keep one set of weights"
        return f"holds the same tensors as {self.used}, and is not loaded"


def weight_files(model: ModelFolder) -> list[str]:
    """The files that an engine would load."""
    spare = spare_weights(model)
    tensors = [name for name in _safetensors(model) if not spare or name not in spare.files]
    usual = [name for name in tensors if name.startswith("model")]
    if "model.safetensors" in usual:  # not its variants, such as model.fp16.safetensors
        usual = [name for name in usual if not re.fullmatch(r"model\.\w+\.safetensors", name)]
    return usual or tensors or (["weights.npz"] if model.files.get("weights.npz") else [])


def spare_weights(model: ModelFolder) -> Spares | None:
    if "spares" not in model.derived:
        model.derived["spares"] = _spares(model)
    found: Spares | None = model.derived["spares"]
    return found


@contextmanager
def without_spares(model: ModelFolder, *, subfolders: bool = True) -> Iterator[Path]:
    """Give a library's loader the model's folder or, if some of it must be hidden, one of links."""
    spare = spare_weights(model)
    if subfolders and not spare:
        yield model.path
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="mlxk-model-") as view:
        for path in model.path.iterdir():
            if (subfolders or not path.is_dir()) and not (spare and path.name in spare.files):
                Path(view, path.name).symlink_to(path)
        yield Path(view)


def _safetensors(model: ModelFolder) -> list[str]:
    top = (name for name, status in model.files.items() if status and "/" not in name)
    return [name for name in top if name.endswith(".safetensors")]


def _spares(model: ModelFolder) -> Spares | None:
    # The adapter of an MMS model, such as adapter.eng.safetensors, is meant to replace tensors.
    if len(files := [name for name in _safetensors(model) if not name.startswith("adapter.")]) < 2:
        return None
    sets: dict[str, list[str]] = {}
    for name in sorted(files):
        sets.setdefault(re.sub(r"-\d+-of-", "-of-", name), []).append(name)
    if len(sets) < 2:
        return None
    used, is_guess = _meant(model, list(sets.values()))
    held = _tensor_names(model, used)
    others = ([name for name in names if name not in used] for names in sets.values())
    spare = [name for names in others if held & _tensor_names(model, names) for name in names]
    return Spares(spare, used[0], is_guess) if spare else None


def _meant(model: ModelFolder, sets: list[list[str]]) -> tuple[list[str], bool]:
    """Choose the files that the index names, or else those with the usual names."""
    places = model.settings("model.safetensors.index.json").get("weight_map")
    named = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
    if named and all(map(model.files.get, named)):
        return named, False
    for pattern in ("model", r"model-\d+-of-\d+", "weights", "model.*", ".*"):
        if found := [s for s in sets if re.fullmatch(rf"{pattern}\.safetensors", s[0], re.DOTALL)]:
            break
    return found[0], len(found) > 1


def _tensor_names(model: ModelFolder, files: list[str]) -> set[str]:
    from mlxk.core.models.safetensors import read_tensors  # Few folders have two sets.

    try:
        return {name for file in files for name in read_tensors(model.path / file)}
    except (DamagedFile, OSError):  # The health check reports it.
        return set()
