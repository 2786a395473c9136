"""A lazy model's weights onto the disk, with one shard in memory at a time."""

import shutil
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

from mlxk.core.errors import Failure
from mlxk.core.health.shards import INDEX, build_index
from mlxk.core.progress import Progress

SHARD_BYTES = 5 << 30  # as mlx-lm cuts them


def write_weights(model: Any, folder: Path, single_file: str | None, progress: Progress) -> None:
    """Shards and their index, or else `single_file`. The model is emptied."""
    weights = dict(tree_flatten(model.parameters()))
    model.update(tree_map(lambda _: mx.array([]), model.parameters()))
    progress.expect(sum(tensor.nbytes for tensor in weights.values()))
    shards = {single_file: list(weights)} if single_file else _divide(weights)
    for file, names in shards.items():
        _write_shard({name: weights.pop(name) for name in names}, folder / file, progress)
    if not single_file:
        (folder / INDEX).write_text(build_index(folder, list(shards)))


def _divide(weights: dict[str, Any]) -> dict[str, list[str]]:
    groups: list[list[str]] = []
    room = 0
    for name, tensor in weights.items():
        if not groups or tensor.nbytes > room:
            groups.append([])
            room = SHARD_BYTES
        groups[-1].append(name)
        room -= tensor.nbytes
    if len(groups) == 1:
        return {"model.safetensors": groups[0]}
    count = len(groups)
    return {f"model-{n:05}-of-{count:05}.safetensors": g for n, g in enumerate(groups, 1)}


def _write_shard(tensors: dict[str, Any], path: Path, progress: Progress) -> None:
    for tensor in tensors.values():  # one by one, so that Ctrl-C is heard and inputs are freed
        mx.eval(tensor)
        progress.advance(tensor.nbytes)
    try:
        mx.save_safetensors(str(path), tensors, metadata={"format": "mlx"})
    except RuntimeError as error:  # MLX gives no errno
        if shutil.disk_usage(path.parent).free < sum(t.nbytes for t in tensors.values()):
            message = f"the disk is full at {path.name}; free some space and run again"
            raise Failure("insufficient_disk", message, file=path.name) from error
        raise Failure("io_error", f"cannot write {path.name}: {error}", file=path.name) from error
