"""Reads and checks the headers of safetensors files, and builds an index from them."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypedDict

import orjson

from mlxk.core.errors import DamagedFile, Failure
from mlxk.core.fs.folders import inspecting

INDEX = "model.safetensors.index.json"
_LARGEST_HEADER = 100_000_000  # the format's own limit
_BYTES = {f"{kind}{bits}": bits // 8 for kind in ("F", "BF", "I", "U") for bits in (8, 16, 32, 64)}


class HeaderEntry(TypedDict):
    dtype: str
    shape: list[int]
    data_offsets: list[int]


@dataclass(frozen=True)
class Tensor:
    dtype: str
    count: int
    size: int


def read_tensors(path: Path) -> dict[str, Tensor]:
    with inspecting(path) as file:
        header = read_header(file, os.fstat(file.fileno()).st_size)
    try:
        return {
            name: Tensor(entry["dtype"], math.prod(entry["shape"]), end - start)
            for name, entry in header.items()
            for start, end in [entry["data_offsets"]]
        }
    except (ValueError, TypeError, KeyError):
        raise _broken() from None


def read_header(file: BinaryIO, length: int) -> dict[str, HeaderEntry]:
    """Read each tensor's entry from a file of `length` bytes, positioned at its start."""
    header_size = int.from_bytes(file.read(8), "little")
    if length >= 8 and header_size > _LARGEST_HEADER:
        raise DamagedFile("bad_header", "is not a safetensors file")
    if 8 + header_size > length:
        raise DamagedFile("truncated", f"ends inside its header, after {length} bytes")
    try:
        header: dict[str, HeaderEntry] = orjson.loads(file.read(header_size))
        header.pop("__metadata__", None)
        ends = [entry["data_offsets"][1] for entry in header.values()]
        expected = 8 + header_size + max(ends, default=0)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _broken() from None
    if length != expected:
        code = "truncated" if length < expected else "size_mismatch"
        raise DamagedFile(code, f"has {length} bytes, but its header declares {expected}")
    return header


def check_layout(header: dict[str, HeaderEntry]) -> None:
    """MLX reads a tensor from its first offset, and would load one that lies in another's place."""
    position = 0
    try:
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            size = _BYTES.get(entry["dtype"], 0) * math.prod(entry["shape"])
            if start < position or (size and size != end - start):
                raise DamagedFile("bad_header", f"gives {name:.80} a place that does not fit it")
            position = end
    except (ValueError, TypeError, KeyError):
        raise _broken() from None


def _broken() -> DamagedFile:
    return DamagedFile("bad_header", "has a broken safetensors header")


def build_index(folder: Path, shards: list[str]) -> str:
    """Return the text of an index, made from the headers of the shards themselves."""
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
