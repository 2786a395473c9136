"""mlx-whisper's model at the speed of BLAS, in float32 on the CPU.

MLX's element-wise code is scalar there, so softmax and GELU cost several times what all the matrix
products do. And each operation has a fixed cost, which is most of the time that one token takes.
These layers give such work to NumPy, in MLX's own buffers, and compute the same values.
"""

from types import FunctionType, SimpleNamespace
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_whisper import whisper as stock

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


def _weighted_mean(scores: Any, values: Any) -> Any:
    """softmax(scores) @ values, dividing the small product instead. This overwrites `scores`."""
    rows = np.asarray(scores).reshape(-1, scores.shape[-1], copy=False)
    sums = np.empty(len(rows), np.float32)
    step = max(1, 4 * _BLOCK // rows.shape[1])
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        block -= block.max(axis=1, keepdims=True)
        np.einsum("ij->i", _exp(block), out=sums[start : start + step])
    return (scores @ values) / mx.array(sums.reshape(*scores.shape[:-1], 1))


def _by_head(x: Any, heads: int) -> Any:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _attend_once(q: Any, k: Any, v: Any, heads: int) -> Any:
    """Attention for a single token."""
    mx.eval(q, k, v)
    query, keys, values = (_by_head(np.asarray(x), heads) for x in (q, k, v))
    scores = (query * query.shape[-1] ** -0.5) @ keys.swapaxes(2, 3)
    weights = _exp(scores - scores.max(axis=-1, keepdims=True))
    return mx.array((weights @ values / weights.sum(axis=-1, keepdims=True)).reshape(q.shape))


class _Norm(nn.LayerNorm):  # type: ignore[misc]
    def __call__(self, x: Any) -> Any:
        values = np.asarray(x)
        values = values - values.sum(axis=-1, keepdims=True) / x.shape[-1]
        variance = np.einsum("...i,...i", values, values)[..., None] / x.shape[-1]
        values *= 1 / np.sqrt(variance + self.eps)
        values *= np.asarray(self.weight)
        values += np.asarray(self.bias)
        return mx.array(values)


class _Attention(stock.MultiHeadAttention):  # type: ignore[misc]
    def __call__(self, x: Any, xa: Any = None, mask: Any = None, kv_cache: Any = None) -> Any:
        if xa is not None and kv_cache is None:
            # Split the audio's keys and values into heads once, not again for every token.
            kv_cache = self._heads(self.key(xa)), self._heads(self.value(xa))
        return super().__call__(x, xa, mask, kv_cache)

    def _heads(self, x: Any) -> Any:
        return mx.contiguous(_by_head(x, self.n_head))

    def qkv_attention(self, q: Any, k: Any, v: Any, mask: Any = None) -> tuple[Any, Any]:
        shape = q.shape
        if shape[1] == 1:
            return _attend_once(q, k, v, self.n_head), None
        q = self._heads(q * (shape[-1] // self.n_head) ** -0.5)
        k, v = self._heads(k).swapaxes(2, 3), self._heads(v)
        if mask is None and shape[1] == k.shape[-1]:
            # The encoder: a head at a time, because the scores of all are hundreds of megabytes.
            heads = []
            for head in range(self.n_head):
                heads.append(_weighted_mean(q[:, head] @ k[:, head], v[:, head]))
                mx.eval(heads[-1])
            return mx.concatenate(heads, axis=-1), None
        scores = q @ k
        if mask is not None:
            scores += mask[: shape[1], : shape[1]]
        # Word times need the scores. That second product is never computed for anything else.
        return _weighted_mean(scores, v).swapaxes(1, 2).reshape(shape), q @ k


class _Block(stock.ResidualAttentionBlock):  # type: ignore[misc]
    pass


class _Encoder(stock.AudioEncoder):  # type: ignore[misc]
    pass


def _with_our_gelu(forward: Any) -> Any:
    """mlx-whisper's own code, with another meaning for its `nn.gelu`. Its module is untouched."""
    names = forward.__globals__ | {"nn": SimpleNamespace(**vars(stock.nn) | {"gelu": gelu})}
    return FunctionType(forward.__code__, names, argdefs=forward.__defaults__)


_Block.__call__ = _with_our_gelu(stock.ResidualAttentionBlock.__call__)
_Encoder.__call__ = _with_our_gelu(stock.AudioEncoder.__call__)
_TUNED = {tuned.__base__: tuned for tuned in (_Norm, _Attention, _Block, _Encoder)}


def tune(model: Any) -> None:
    """Switch the layers of a model that has been widened to float32."""
    for layer in model.modules():
        if tuned := _TUNED.get(type(layer)):
            object.__setattr__(layer, "__class__", tuned)
    # No parameter, so widening left it rounded to the checkpoint's dtype.
    positions = stock.sinusoids(model.dims.n_audio_ctx, model.dims.n_audio_state)
    model.encoder._positional_embedding = positions
