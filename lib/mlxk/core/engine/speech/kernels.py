"""Element-wise float32 work in NumPy, on MLX's own buffers. MLX's CPU code for it is scalar."""

from typing import Any

import mlx.core as mx
import numpy as np

_BLOCK = 32_768
"""Values worked on at a time, so that each pass over them stays in the processor's cache."""

# Abramowitz and Stegun 7.1.26, which gives erfc to 1.5e-7: float32's own precision.
_ERFC_SCALE = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _exp(x: Any) -> Any:
    """In place, for x <= 0. Results stop short of the subnormal numbers, which are slow."""
    return np.exp(x.clip(-60, 0, out=x), out=x)


def gelu(x: Any) -> Any:
    """x Φ(x), as max(x, 0) - |x| erfc(|x| / √2) / 2. This overwrites `x`, a layer's output."""
    values = np.asarray(x).reshape(-1, copy=False)
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        size = np.abs(block)
        t = 1 / (1 + _ERFC_SCALE * 0.5**0.5 * size)
        tail = t * (_ERFC_TERMS[0] / 2)
        for term in _ERFC_TERMS[1:]:
            tail += term / 2
            tail *= t
        tail *= size
        size *= size
        size *= -0.5
        tail *= _exp(size)
        np.maximum(block, 0, out=block)
        block -= tail
    return x


def weighted_mean(scores: Any, values: Any) -> Any:
    """softmax(scores) @ values, dividing the small product instead. This overwrites `scores`."""
    rows = np.asarray(scores).reshape(-1, scores.shape[-1], copy=False)
    sums = np.empty(len(rows), np.float32)
    step = max(1, 4 * _BLOCK // rows.shape[1])
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        block -= block.max(axis=1, keepdims=True)
        np.einsum("ij->i", _exp(block), out=sums[start : start + step])
    return (scores @ values) / mx.array(sums.reshape(*scores.shape[:-1], 1))


def softmax(scores: Any) -> Any:
    weights = _exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def standardized(x: Any, epsilon: float) -> Any:
    """A new array whose rows have mean 0 and variance 1."""
    values = np.asarray(x)
    values = values - values.sum(axis=-1, keepdims=True) / x.shape[-1]
    variance = np.einsum("...i,...i", values, values)[..., None] / x.shape[-1]
    values *= 1 / np.sqrt(variance + epsilon)
    return values
