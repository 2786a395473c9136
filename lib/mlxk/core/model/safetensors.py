"""The header of a safetensors file, checked against the file's length."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import orjson

_LARGEST_HEADER = 100_000_000  # the format's own limit


class DamagedWeights(ValueError):
    """The message completes a sentence that starts with the file's name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Tensor:
    dtype: str
    count: int
    size: int


def read_tensors(path: Path) -> dict[str, Tensor]:
    with open(path, "rb") as file:
        length = os.fstat(file.fileno()).st_size
        header_size = int.from_bytes(file.read(8), "little")
        if length >= 8 and header_size > _LARGEST_HEADER:
            raise DamagedWeights("bad_header", "is not a safetensors file")
        if 8 + header_size > length:
            raise DamagedWeights("truncated", f"ends inside its header, after {length} bytes")
        header = file.read(header_size)
    try:
        listed = orjson.loads(header)
        listed.pop("__metadata__", None)
        spans = {name: entry["data_offsets"] for name, entry in listed.items()}
        tensors = {
            name: Tensor(listed[name]["dtype"], math.prod(listed[name]["shape"]), end - start)
            for name, (start, end) in spans.items()
        }
        expected = 8 + header_size + max((end for _, end in spans.values()), default=0)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise DamagedWeights("bad_header", "has a broken safetensors header") from None
    if length != expected:
        code = "truncated" if length < expected else "size_mismatch"
        raise DamagedWeights(code, f"has {length} bytes, but its header declares {expected}")
    return tensors
