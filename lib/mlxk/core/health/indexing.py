"""Writing the index that says which shard holds each tensor."""

import json
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.models.safetensors import read_tensors

INDEX = "model.safetensors.index.json"


def build_index(folder: Path, shards: list[str]) -> str:
    """The index's text, from the headers of the shards themselves."""
    places: dict[str, str] = {}
    total = 0
    for shard in shards:
        for name, tensor in read_tensors(folder / shard).items():
            if name in places:
                message = f"{places[name]} and {shard} both hold {name}; keep one set of weights"
                raise Failure("model_unhealthy", message, file=shard)
            places[name] = shard
            total += tensor.size
    index = {"metadata": {"total_size": total}, "weight_map": places}
    return json.dumps(index, indent=2, sort_keys=True) + "\n"
