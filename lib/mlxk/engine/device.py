"""What differs between Metal and the CPU. Import this module before anything that imports MLX."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from mlxk.core.errors import Failure
from mlxk.core.models import memory
from mlxk.engine.cpu import library

# The dynamic linker binds MLX to a BLAS as it loads MLX, so ours has to be there already.
if library.is_wanted():
    library.load()

import mlx.core as mx  # noqa: E402
import mlx.nn as nn  # noqa: E402

_CPU_BUFFER_CACHE = 64 * 2**20
_WORKING_SET = "max_recommended_working_set_size"


@dataclass(frozen=True)
class Limits:
    """MLX's limits in bytes. None leaves a limit as MLX set it."""

    wired: int | None = None
    buffer_cache: int | None = None


def limits(device_info: Mapping[str, str | int]) -> Limits:
    """The limits for the device that `mx.device_info` describes.

    On Metal the working set is wired, as mlx-lm does it, or a large model would page on every
    token. Elsewhere MLX's cache of freed buffers is bounded: jobs of ever new lengths do not reuse
    them, and a long run would only grow.
    """
    if working_set := device_info.get(_WORKING_SET):
        return Limits(wired=int(working_set))
    return Limits(buffer_cache=_CPU_BUFFER_CACHE)


def room(device_info: Mapping[str, str | int], active_bytes: int) -> int:
    """What is left of Metal's working set, or else the machine's available memory."""
    if working_set := device_info.get(_WORKING_SET):
        return int(working_set) - active_bytes
    return memory.available_bytes()


def available_bytes() -> int:
    """The room for one more model."""
    return room(mx.device_info(), mx.get_active_memory())


def on_cpu() -> bool:
    return bool(mx.default_device() == mx.cpu)


def name() -> str:
    return str(mx.default_device().type.name)


def peak_bytes() -> int:
    return int(mx.get_peak_memory())


def has_kernels() -> bool:
    """Whether models run on mlxk's CPU kernels."""
    return on_cpu() and library.is_wanted() and why_untuned() is None


@cache
def why_untuned() -> str | None:
    """Why the CPU kernels cannot run, if they are wanted and cannot."""
    if not (on_cpu() and library.is_wanted()):
        return None
    return library.load() or library.why_incompatible(mx.__version__)  # type: ignore[attr-defined]


@cache
def _configure() -> None:
    chosen = limits(mx.device_info())
    if chosen.wired is not None:
        mx.set_wired_limit(chosen.wired)
    if chosen.buffer_cache is not None:
        mx.set_cache_limit(chosen.buffer_cache)
    if has_kernels():
        from mlxk.engine.cpu import _primitives, operators

        variants = _primitives.variants()
        if library.setting() not in ("", *variants):
            message = f"MLXK_CPU_KERNELS must be off or, on this processor, {', '.join(variants)}"
            raise Failure("usage", message)
        _primitives.use(library.setting() or variants[0])
        operators.install()


def materialize(model: nn.Module) -> None:
    """Read the weights of a lazily loaded model, and make it ready for this device."""
    with materializing(model):
        pass


@contextmanager
def materializing(model: nn.Module) -> Iterator[None]:
    """Do what `materialize` does, with the weights being read while the block runs."""
    _configure()
    if has_kernels():
        from mlxk.engine.cpu import layers

        layers.adopt(model)
    mx.async_eval(model.parameters())  # type: ignore[no-untyped-call]
    yield
    mx.eval(model.parameters())
    mx.clear_cache()


def decoder(model: Callable[..., mx.array]) -> Callable[..., mx.array]:
    """What to call, as `(tokens, cache=cache)`, in place of the model for decoding steps."""
    if not has_kernels():
        return model
    from mlxk.engine.cpu.decode_graph import DecodeGraph

    return DecodeGraph(model)


def release() -> None:
    """Return the memory of models that are no longer referenced."""
    gc.collect()
    mx.clear_cache()
