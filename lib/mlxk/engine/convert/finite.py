"""Finds weights that are NaN or infinite, which quantizing hides and a cast can make."""

from collections.abc import Iterable
from pathlib import Path

import mlx.core as mx
import numpy as np

_LEARNED = ("weight", "bias", "scales", "biases")
"""Other tensors may be infinite on purpose, as the bounds of a clipped layer are."""


def first_not_finite(files: Iterable[Path]) -> str | None:
    """Name a tensor of these files that is not finite. One is in memory at a time."""
    for file in files:
        tensors = mx.load(str(file))
        while isinstance(tensors, dict) and tensors:
            name, tensor = tensors.popitem()
            if name.endswith(_LEARNED) and not _is_finite(tensor):
                return name
    return None


def _is_finite(tensor: mx.array) -> bool:
    """Compare the bits as integers, since MLX's own test is slow for 16 bits on a CPU."""
    if tensor.dtype not in (mx.float16, mx.bfloat16, mx.float32) or not tensor.size:
        return True
    unsigned = mx.uint32 if tensor.dtype == mx.float32 else mx.uint16
    highest, lowest = np.array(mx.array([mx.inf, -mx.inf], tensor.dtype).view(unsigned))
    bits = np.asarray(tensor.flatten().view(unsigned))
    return bool(bits.view(f"i{bits.itemsize}").max() < highest and bits.max() < lowest)
