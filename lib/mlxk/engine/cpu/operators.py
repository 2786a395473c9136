"""Replaces the MLX functions that models call directly, for the rest of this process.

Attention, RoPE and the experts' products are plain function calls inside a model's own classes, so
there is no layer to swap. A case that a kernel does not cover goes to MLX's own function.
"""

from collections.abc import Callable
from functools import cache, wraps

import mlx.core as mx
import mlx.nn as nn
from mlx.nn.layers import activations

from mlxk.engine.cpu import _primitives

Operator = Callable[..., mx.array]

_DEFAULTS = {"affine": (64, 4), "mxfp4": (32, 4), "nvfp4": (16, 4), "mxfp8": (32, 8)}
"""MLX's group size and bits for each mode."""


def _quantized_matmul(
    x: mx.array,
    w: mx.array,
    scales: mx.array,
    biases: mx.array | None = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
) -> mx.array:
    _require(transpose and x.dtype == mx.float32)
    group_size, bits = _with_defaults(group_size, bits, mode)
    if w.ndim == 3:  # a matrix for each head, as in latent attention
        heads = mx.arange(w.shape[0])
        return _primitives.gathered_linear(x, w, heads, scales, biases, group_size, bits, mode)
    return _primitives.linear(x, w, None, False, scales, biases, group_size, bits, mode)


def _gather_qmm(
    x: mx.array,
    w: mx.array,
    scales: mx.array,
    biases: mx.array | None = None,
    *,
    rhs_indices: mx.array,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    global_scale: mx.array | None = None,
    sorted_indices: bool = False,
) -> mx.array:
    _require(transpose and x.dtype == mx.float32 and global_scale is None)
    group_size, bits = _with_defaults(group_size, bits, mode)
    return _primitives.gathered_linear(x, w, rhs_indices, scales, biases, group_size, bits, mode)


def _gather_mm(
    x: mx.array, w: mx.array, *, rhs_indices: mx.array, sorted_indices: bool = False
) -> mx.array:
    _require(x.dtype == mx.float32)
    # Expert layers pass their weights transposed, so this gives the stored layout back.
    return _primitives.gathered_linear(x, w.swapaxes(-1, -2), rhs_indices)


def _with_defaults(group_size: int | None, bits: int | None, mode: str) -> tuple[int, int]:
    _require(mode in _DEFAULTS)
    return group_size or _DEFAULTS[mode][0], bits or _DEFAULTS[mode][1]


def _require(covered: bool) -> None:
    if not covered:
        raise ValueError("the kernels do not cover this case")


def _preferring(ours: Operator, stock: Operator) -> Operator:
    @wraps(stock)
    def operator(*args: object, **options: object) -> mx.array:
        try:
            return ours(*args, **options)
        except (TypeError, ValueError):
            return stock(*args, **options)

    return operator


@cache
def install() -> None:
    # MLX cannot fuse our primitives, and compiling would call g++ at run time.
    mx.disable_compile()
    replacements: list[tuple[object, str, Operator]] = [
        (mx, "quantized_matmul", _quantized_matmul),
        (mx, "gather_qmm", _gather_qmm),
        (mx, "gather_mm", _gather_mm),
        (mx, "softmax", _primitives.softmax),
    ]
    for name in ("rms_norm", "layer_norm", "rope", "scaled_dot_product_attention"):
        replacements.append((mx.fast, name, getattr(_primitives, name)))
    for name in ("silu", "gelu", "gelu_approx"):
        replacements += [(module, name, getattr(_primitives, name)) for module in (nn, activations)]
    for module, name, ours in replacements:
        setattr(module, name, _preferring(ours, getattr(module, name)))
