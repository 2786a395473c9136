"""Whisper's attention through MLX's fused operator, which has a fast kernel on the CPU too."""

from typing import Any

import mlx.core as mx
from mlx_whisper.whisper import MultiHeadAttention


class _Attention(MultiHeadAttention):  # type: ignore[misc]
    def __call__(self, x: Any, xa: Any = None, mask: Any = None, kv_cache: Any = None) -> Any:
        if xa is not None and kv_cache is None:
            # Split the audio's keys and values into heads once, not again for every token.
            kv_cache = [mx.contiguous(self._by_head(layer(xa))) for layer in (self.key, self.value)]
        return super().__call__(x, xa, mask, kv_cache)

    def _by_head(self, x: Any) -> Any:
        return x if x.ndim == 4 else x.reshape(*x.shape[:2], self.n_head, -1).swapaxes(1, 2)

    def qkv_attention(self, q: Any, k: Any, v: Any, mask: Any = None) -> tuple[Any, Any]:
        shape = q.shape
        q, k, v = map(self._by_head, (q, k, v))
        scale, causal = q.shape[-1] ** -0.5, None if mask is None else "causal"
        mixed = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=causal)
        # Word times need the scores. MLX is lazy, so nothing else pays for them.
        return mixed.swapaxes(1, 2).reshape(shape), (q * scale) @ k.swapaxes(2, 3)


def fuse(model: Any) -> None:
    for layer in model.modules():
        if type(layer) is MultiHeadAttention:
            object.__setattr__(layer, "__class__", _Attention)
