"""Operations on a whole model's KV cache, which mlx-lm and mlx-vlm keep as a list of layers."""

import copy
from collections.abc import Iterator
from typing import Protocol

import mlx.core as mx

_TRIMMABLE = ("KVCache", "QuantizedKVCache", "RotatingKVCache")
"""Others claim to be trimmable too, but not by any length: ChunkedKVCache drops its front."""
_GROWTH = 32


class LayerCache(Protocol):
    """What the cache classes of both libraries offer, each for one sequence or for a batch."""

    state: object
    nbytes: int
    keys: mx.array
    values: mx.array
    offset: int
    step: int

    def trim(self, count: int, /) -> int: ...
    def merge(self, layers: list["LayerCache"], /) -> "LayerCache": ...
    def extend(self, other: "LayerCache", /) -> None: ...
    def filter(self, indices: list[int], /) -> None: ...
    def extract(self, index: int, /) -> "LayerCache": ...
    def prepare(self, *, lengths: list[int], right_padding: list[int]) -> None: ...
    def finalize(self) -> None: ...


Cache = list[LayerCache]


def leaves(cache: Cache) -> Iterator[LayerCache]:
    """The layers, with each CacheList replaced by its parts."""
    for layer in cache:
        yield from leaves(layer.caches) if hasattr(layer, "caches") else [layer]


def is_plain(layer: LayerCache) -> bool:
    """Whether a layer keeps every token of one sequence, unquantized."""
    return type(layer).__name__ == "KVCache"


def can_trim(cache: Cache, after: int = 0) -> bool:
    """Whether one sequence's cache can go back to any length, once it has read `after` more tokens.

    A recurrent layer never can, nor a sliding window that has begun to slide.
    """
    return all(
        type(layer).__name__ in _TRIMMABLE
        and layer.offset + after < (getattr(layer, "max_size", None) or float("inf"))
        for layer in leaves(cache)
    )


def trim(cache: Cache, count: int) -> None:
    for layer in leaves(cache):
        layer.trim(count)


def copied(cache: Cache, *, without: int = 0) -> Cache:
    """A copy without the last tokens. The arrays share their memory until one is written."""
    cache = [_shallow_copy(layer) if is_plain(layer) else copy.deepcopy(layer) for layer in cache]
    if without:
        trim(cache, without)
        # The next write would otherwise copy the tokens that were trimmed away, too.
        for layer in (layer for layer in filter(is_plain, cache) if layer.keys is not None):
            layer.keys = layer.keys[..., : layer.offset, :]
            layer.values = layer.values[..., : layer.offset, :]
            layer.step = _GROWTH  # For a short prompt, mlx-lm's 256 would be most of the work.
    return cache


def _shallow_copy(layer: LayerCache) -> LayerCache:
    """What `deepcopy` makes of a plain layer, in a third of the time."""
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), keys=copy.copy(layer.keys), values=copy.copy(layer.values))
    return twin


def merged(caches: list[Cache]) -> Cache:
    """One batch cache from the caches of single sequences."""
    batch = [layers[0].merge(list(layers)) for layers in zip(*caches, strict=True)]
    for layer in batch:
        # A batch's cache is copied when a sequence leaves, spare room and all.
        if type(layer).__name__ == "BatchKVCache":
            layer.step = _GROWTH
    return batch


def extend(batch: Cache, more: Cache) -> None:
    for layer, other in zip(batch, more, strict=True):
        layer.extend(other)


def states(cache: Cache) -> list[object]:
    """Each layer's arrays, for `mx.eval`."""
    return [layer.state for layer in cache]
