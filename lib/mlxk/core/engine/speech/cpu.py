"""mlx-whisper's model at the speed of BLAS, in float32 on the CPU.

There, MLX's softmax and GELU cost several times what all the matrix products do, so `kernels` has
them. And handing each small operation to MLX's thread is most of the time that one token takes, so
a single token passes through the layers as a NumPy array. The values computed are the same.
"""

from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_whisper import whisper as stock

from mlxk.core.engine.speech import kernels


def _using(forward: Any, **modules: Any) -> Any:
    """mlx-whisper's own code, with other meanings for some names. Its module is untouched."""
    return FunctionType(forward.__code__, forward.__globals__ | modules, None, forward.__defaults__)


_OUR_NN = SimpleNamespace(**vars(stock.nn) | {"gelu": kernels.gelu})


def _by_head(x: Any, heads: int) -> Any:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


class _Shared:
    @cached_property
    def _views(self: Any) -> tuple[Any, Any]:
        """The weight and the bias for NumPy, without a copy."""
        return np.asarray(self.weight), np.asarray(self.get("bias", np.float32(0)))


class _Norm(nn.LayerNorm, _Shared):  # type: ignore[misc]
    def __call__(self, x: Any) -> Any:
        values = kernels.standardized(x, self.eps)
        values *= self._views[0]
        values += self._views[1]
        return values if isinstance(x, np.ndarray) else mx.array(values)


class _Linear(nn.Linear, _Shared):  # type: ignore[misc]
    def __call__(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return x @ self._views[0].T + self._views[1]
        return super().__call__(x)


class _Embedding(nn.Embedding, _Shared):  # type: ignore[misc]
    def as_linear(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return mx.array(x @ self._views[0].T)
        return super().as_linear(x)


class _Attention(stock.MultiHeadAttention):  # type: ignore[misc]
    _in_numpy = _using(stock.MultiHeadAttention.__call__, mx=np)

    def __call__(self, x: Any, xa: Any = None, mask: Any = None, kv_cache: Any = None) -> Any:
        if xa is not None and kv_cache is None:
            # Split the audio's keys and values into heads once, not again for every token.
            kv_cache = self._heads(self.key(xa)), self._heads(self.value(xa))
        if isinstance(x, np.ndarray):
            return self._in_numpy(x, xa, mask, kv_cache and tuple(map(np.asarray, kv_cache)))
        return super().__call__(x, xa, mask, kv_cache)

    def _heads(self, x: Any) -> Any:
        return mx.contiguous(_by_head(x, self.n_head))

    def qkv_attention(self, q: Any, k: Any, v: Any, mask: Any = None) -> tuple[Any, Any]:
        shape = q.shape
        q = q * (shape[-1] // self.n_head) ** -0.5
        if isinstance(q, np.ndarray):
            q, k, v = (_by_head(x, self.n_head) for x in (q, k, v))
            return (kernels.softmax(q @ k.swapaxes(2, 3)) @ v).reshape(shape), None
        q, k, v = self._heads(q), self._heads(k).swapaxes(2, 3), self._heads(v)
        if mask is None and shape[1] == k.shape[-1]:
            # The encoder: a head at a time, because the scores of all are hundreds of megabytes.
            heads = []
            for head in range(self.n_head):
                heads.append(kernels.weighted_mean(q[:, head] @ k[:, head], v[:, head]))
                mx.eval(heads[-1])
            return mx.concatenate(heads, axis=-1), None
        scores = q @ k
        if mask is not None:
            scores += mask[: shape[1], : shape[1]]
        # Word times need the scores. That second product is never computed for anything else.
        return kernels.weighted_mean(scores, v).swapaxes(1, 2).reshape(shape), q @ k


class _Block(stock.ResidualAttentionBlock):  # type: ignore[misc]
    _forward = _using(stock.ResidualAttentionBlock.__call__, nn=_OUR_NN)

    def __call__(self, x: Any, *args: Any, **options: Any) -> Any:
        return self._forward(np.array(x) if x.shape[1] == 1 else x, *args, **options)


class _Encoder(stock.AudioEncoder):  # type: ignore[misc]
    __call__ = _using(stock.AudioEncoder.__call__, nn=_OUR_NN)


_TUNED = {t.__bases__[0]: t for t in (_Norm, _Linear, _Embedding, _Attention, _Block, _Encoder)}


def tune(model: Any) -> None:
    """Switch the layers of a model that has been widened to float32."""
    for layer in model.modules():
        if tuned := _TUNED.get(type(layer)):
            object.__setattr__(layer, "__class__", tuned)
    # No parameter, so widening left it rounded to the checkpoint's dtype.
    positions = stock.sinusoids(model.dims.n_audio_ctx, model.dims.n_audio_state)
    model.encoder._positional_embedding = positions
