"""Writes a lazy model's weights to the disk, with one shard in memory at a time."""

import shutil
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten, tree_map
from mlx_lm.utils import make_shards

from mlxk.core.errors import Failure
from mlxk.core.models.safetensors import INDEX, build_index
from mlxk.core.progress import Progress


def write_weights(
    model: nn.Module, folder: Path, single_file: str | None, progress: Progress
) -> list[Path]:
    """Write and list the shards, with an index, or else `single_file`. The model is emptied."""
    shards = _take_shards(model, single_file)
    progress.expect(sum(tensor.nbytes for shard in shards.values() for tensor in shard.values()))
    files = list(shards)
    for file in files:
        _write_shard(shards.pop(file), folder / file, progress)
    if not single_file:
        (folder / INDEX).write_text(build_index(folder, files))
    return [folder / file for file in files]


def _take_shards(model: nn.Module, single_file: str | None) -> dict[str, dict[str, mx.array]]:
    """Move the weights out of the model, so that each shard's memory is freed once it is written.

    mlx-lm's `save_model` does the same, but reports no progress and cannot be interrupted.
    """
    weights: dict[str, mx.array] = dict(tree_flatten(model.parameters()))
    model.update(tree_map(lambda _: mx.array([]), model.parameters()))
    shards = [weights] if single_file else make_shards(weights)
    if len(shards) == 1:
        return {single_file or "model.safetensors": shards[0]}
    return {f"model-{n:05}-of-{len(shards):05}.safetensors": s for n, s in enumerate(shards, 1)}


def _write_shard(tensors: dict[str, mx.array], path: Path, progress: Progress) -> None:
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
