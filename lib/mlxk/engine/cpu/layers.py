"""Makes a loaded model compute in float32 on weights that stay as they are stored."""

from contextlib import suppress
from typing import cast

import mlx.core as mx
import mlx.nn as nn
from mlx.nn.layers.distributed import AllToShardedLinear, ShardedToAllLinear

from mlxk.engine.cpu import _primitives


class Linear(nn.Linear):  # type: ignore[misc]
    half = False
    """Whether the result is float16, as it is for the keys and values that a cache keeps."""

    def __call__(self, x: mx.array) -> mx.array:
        if not x.size:
            return mx.zeros((*x.shape[:-1], self["weight"].shape[0]))
        return _primitives.linear(x, self["weight"], self.get("bias"), self.half)


class QuantizedLinear(nn.QuantizedLinear):  # type: ignore[misc]
    half = False

    def __call__(self, x: mx.array) -> mx.array:
        weight, bias = self["weight"], self.get("bias")
        try:
            return _primitives.linear(x, weight, bias, self.half, *_quantization(self))
        except ValueError:  # x is empty, or the format is newer than the kernels
            return cast(mx.array, super().__call__(x))


class Embedding(nn.Embedding):  # type: ignore[misc]
    def __call__(self, x: mx.array) -> mx.array:
        with suppress(TypeError, ValueError):  # x is empty, or is a list or a slice
            return _primitives.embedding(x, self["weight"])
        return cast(mx.array, super().__call__(x)).astype(mx.float32)

    def as_linear(self, x: mx.array) -> mx.array:
        return _primitives.linear(x, self["weight"])


class QuantizedEmbedding(nn.QuantizedEmbedding):  # type: ignore[misc]
    def __call__(self, x: mx.array) -> mx.array:
        with suppress(TypeError, ValueError):
            return _primitives.embedding(x, self["weight"], *_quantization(self))
        return cast(mx.array, super().__call__(x)).astype(mx.float32)


class ColumnParallelLinear(AllToShardedLinear):  # type: ignore[misc]
    def __call__(self, x: mx.array) -> mx.array:
        return _primitives.linear(x, self["weight"], self.get("bias"))


class RowParallelLinear(ShardedToAllLinear):  # type: ignore[misc]
    def __call__(self, x: mx.array) -> mx.array:
        y = mx.distributed.all_sum(_primitives.linear(x, self["weight"]), group=self.group)
        return y + self["bias"] if "bias" in self else y


def _quantization(layer: nn.Module) -> tuple[mx.array, mx.array | None, int, int, str]:
    return layer["scales"], layer.get("biases"), layer.group_size, layer.bits, layer.mode


_OURS = (Linear, QuantizedLinear, Embedding, QuantizedEmbedding)
_REPLACEMENTS = {ours.__base__: ours for ours in (*_OURS, ColumnParallelLinear, RowParallelLinear)}


def adopt(model: nn.Module) -> None:
    """Swap the layers of a model whose weights have not been read yet.

    The class of each layer changes in place, so that tied layers and adapters stay connected.
    Any other 16-bit parameter becomes float32, which MLX's own operators need to reach BLAS. That
    includes the weights of the few models that have a Linear class of their own.
    """
    for layer in model.modules():
        if ours := _REPLACEMENTS.get(type(layer)):
            object.__setattr__(layer, "__class__", ours)
        stored = ("weight", "scales", "biases") if _has_kernel(layer) else ()
        for name, value in list(layer.items()):
            if name in stored and value is not None:
                layer[name] = mx.contiguous(value)
            elif isinstance(value, mx.array) and value.dtype in (mx.float16, mx.bfloat16):
                layer[name] = value.astype(mx.float32)
    for layer in model.modules():
        _halve_keys_and_values(layer)


def _has_kernel(layer: nn.Module) -> bool:
    # mlx-lm and mlx-vlm each have a class of this name for experts, which calls mx.gather_mm.
    is_experts = type(layer).__name__ == "SwitchLinear"
    return is_experts or "scales" in layer or type(layer) in _REPLACEMENTS.values()


def _halve_keys_and_values(layer: nn.Module) -> None:
    """A KV cache takes the type of what is put into it, so this makes any kind of cache 16-bit."""
    projections = [layer.get("k_proj"), layer.get("v_proj")]
    if "Attention" in type(layer).__name__ and all(map(_is_narrow, projections)):
        for projection in projections:
            projection.half = True


def _is_narrow(layer: nn.Module | None) -> bool:
    return isinstance(layer, Linear | QuantizedLinear) and layer["weight"].dtype != mx.float32
