"""MLX's slowest CPU operators, replaced for every model by the kernels of `rows.c`.

The one call that MLX's CPU stream makes into our library is sgemm, so that is how a kernel gets
into the lazy graph: as `addmm(x, column, row)` with an alpha that no model uses. MLX copies `x` to
the result and calls sgemm, which sees the alpha and runs the kernel on the result instead.

An operator returns None for a case that it does not cover, and MLX's own takes it.
"""

import math
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx.nn.layers import activations

_KERNELS = ("silu", "gelu", "gelu_by_tanh", "softmax", "rms_norm", "layer_norm", "rope")


def _run(kernel: str, x: Any, own: Any = 0.0, vector: Any = None, shared: float = 1.0) -> Any:
    """`own` is a column with a number for each row of `x`, or one number for all."""
    width = x.shape[-1]
    column = own if isinstance(own, mx.array) else _filled(x.size // width, 1, own)
    row = _filled(1, width, 0.0) if vector is None else vector.reshape(1, width)
    alpha = -(2.0**100) * (_KERNELS.index(kernel) + 1)
    return mx.addmm(x.reshape(-1, width), column, row, alpha, shared).reshape(x.shape)


@lru_cache(maxsize=32)
def _filled(rows: int, columns: int, value: float) -> Any:
    return mx.array(np.full((rows, columns), value, np.float32))


def _softmax(x: Any, axis: Any = None, *, precise: bool = False) -> Any:
    return _run("softmax", x, x.shape[-1]) if axis in (-1, x.ndim - 1) else None


def _rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return _run("rms_norm", x, eps, weight) if _is_float32(weight) else None


def _layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    if not _is_float32(weight):
        return None
    normed = _run("layer_norm", x, eps, weight)
    return normed if bias is None else normed + bias


def _rope(
    x: Any, dims: int, *, traditional: bool, base: Any, scale: float, offset: Any, freqs: Any = None
) -> Any:
    if x.ndim != 4 or traditional or dims != x.shape[-1]:
        return None
    batch, heads, length, _ = x.shape
    if isinstance(offset, int):
        positions = _positions(batch, length, offset, scale)
    else:
        positions = _positions(batch, length, 0, 1.0).reshape(batch, length) + offset.reshape(-1, 1)
        positions = (positions if scale == 1 else positions * scale).reshape(-1, 1)
    if freqs is None:
        frequencies = _frequencies(dims, heads, base)
    else:
        frequencies = mx.tile(1 / freqs.astype(mx.float32), 2 * heads)
    tokens = x.swapaxes(1, 2).reshape(-1, heads * dims)
    turned = _run("rope", tokens, positions, frequencies, dims)
    return turned.reshape(batch, length, heads, dims).swapaxes(1, 2)


@lru_cache(maxsize=4)
def _positions(times: int, length: int, first: int, scale: float) -> Any:
    """A column that counts up from `first`, `times` over."""
    return mx.array(np.tile(np.arange(first, first + length, dtype="f4") * scale, times)[:, None])


@lru_cache(maxsize=8)
def _frequencies(dims: int, heads: int, base: float) -> Any:
    return mx.array(np.tile(base ** (-np.arange(0, dims, 2) / dims), 2 * heads)[None], mx.float32)


def _attention(q: Any, k: Any, v: Any, *, scale: float, mask: Any = None, sinks: Any = None) -> Any:
    if sinks is not None or q.ndim != 4 or scale <= 0:
        return None
    (batch, heads, length, dims), (_, groups, seen, _) = q.shape, k.shape
    # The heads that share their keys are the rows of one product.
    scores = q.reshape(batch, groups, -1, dims) @ k.swapaxes(2, 3)
    visible = seen
    if isinstance(mask, str):
        visible = _positions(batch * heads, length, seen - length + 1, 1.0)
    elif mask is not None:
        bias = mx.where(mask, 0.0, -math.inf) if mask.dtype == mx.bool_ else mask / scale
        scores = (scores.reshape(batch, heads, length, seen) + bias).reshape(scores.shape)
    weights = _run("softmax", scores, visible, shared=scale)
    return (weights @ v).reshape(batch, heads, length, -1)


def _is_float32(x: Any) -> bool:
    return isinstance(x, mx.array) and x.dtype == mx.float32 and x.ndim > 0 and x.size > 0


def _preferring(ours: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def operator(*args: Any, **options: Any) -> Any:
        if args and _is_float32(args[0]):
            try:
                if (result := ours(*args, **options)) is not None:
                    return result
            except (TypeError, ValueError):  # an option or a shape that only MLX's own knows
                pass
        return stock(*args, **options)

    return operator


def install() -> bool:
    """Replace the operators, if this MLX does take the way to the kernels."""
    if _run("softmax", mx.zeros((2, 2)), 2).tolist() != [[0.5, 0.5]] * 2:
        return False
    # A function compiled for any shape would keep the first shapes that `_run` saw. Compiling
    # gains nothing here, and would call g++ at run time.
    mx.disable_compile()
    replacements: list[tuple[Any, str, Callable[..., Any]]] = [
        (mx, "softmax", _softmax),
        (mx.fast, "rms_norm", _rms_norm),
        (mx.fast, "layer_norm", _layer_norm),
        (mx.fast, "rope", _rope),
        (mx.fast, "scaled_dot_product_attention", _attention),
    ]
    for module in (nn, activations):
        replacements += [
            (module, "silu", lambda x: _run("silu", x)),
            (module, "gelu", lambda x: _run("gelu", x)),
            (module, "gelu_approx", lambda x: _run("gelu_by_tanh", x)),
        ]
    for module, name, ours in replacements:
        setattr(module, name, _preferring(ours, getattr(module, name)))
    return True
