"""What differs between Metal and the CPU, for every engine."""
# ruff: noqa: E402

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlxk.engine.cpu.blas import bind

bind()  # OpenBLAS must be in the process before MLX is

# isort: split
import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_unflatten

from mlxk.core.models import memory
from mlxk.engine.cpu import operators

_BUFFER_CACHE = 256 * 2**20

# MLX keeps freed buffers for reuse, by default up to nearly all memory. Jobs of ever new lengths
# never reuse them, and a long run would only grow.
mx.set_cache_limit(_BUFFER_CACHE)


def on_cpu() -> bool:
    return bool(mx.default_device() == mx.cpu)


_HAS_KERNELS = on_cpu() and operators.install()


def name() -> str:
    return str(mx.default_device().type.name)


def peak_bytes() -> int:
    return int(mx.get_peak_memory())


def why_untuned() -> str | None:
    if sys.platform != "linux" or not on_cpu() or _HAS_KERNELS:
        return None
    else:
        return bind() or "this version of MLX does not call mlxk's CPU kernels; upgrade mlxk"


def available_bytes() -> int:
    """Room for one more model: Metal's working set, or else the machine's available memory."""
    if working_set := mx.device_info().get("max_recommended_working_set_size"):
        return int(working_set - mx.get_active_memory())
    return memory.available_bytes()


def materialize(model: Any, *, upcast: bool = on_cpu()) -> None:
    """Bring a lazily loaded model into memory, in float32 if `widen`.

    On the CPU only float32 products reach BLAS; 16-bit and quantized ones run scalar code.
    """
    with materializing(model, upcast=upcast):
        pass


@contextmanager
def materializing(model: Any, *, upcast: bool = on_cpu()) -> Iterator[None]:
    """`settle`, on MLX's own thread while the block runs."""
    if upcast:
        model.set_dtype(mx.float32)
        dense = [(name, layer) for name, m in model.named_modules() if (layer := _dense(m))]
        if dense:
            model.update_modules(tree_unflatten(dense))
    mx.async_eval(model.parameters())
    yield
    mx.eval(model.parameters())
    mx.clear_cache()


def _dense(module: Any) -> Any:
    """The plain layer for a quantized one. Others, such as experts, stay packed and still run."""
    if type(module) not in (nn.QuantizedLinear, nn.QuantizedEmbedding):
        return None
    packed = (module.weight, module.scales, module.get("biases"))
    weight = mx.dequantize(*packed, module.group_size, module.bits, module.mode, dtype=mx.float32)
    layer: Any = (
        nn.Linear(1, 1, bias=False) if type(module) is nn.QuantizedLinear else nn.Embedding(1, 1)
    )
    layer.weight = weight
    if "bias" in module:
        layer.bias = module.bias
    return layer


def release() -> None:
    """Return the memory of models that are no longer referenced."""
    import gc

    gc.collect()
    mx.clear_cache()
