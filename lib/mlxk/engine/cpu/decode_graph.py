"""Runs the decoding steps of a single sequence from a captured graph, where the model allows it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass

import mlx.core as mx
from mlx_lm.models.cache import KVCache

from mlxk.engine.cpu import _primitives

_ROOM = 128
"""The tokens that a graph can add before it has to be captured again, with a larger cache."""


@dataclass
class _StaticCache:
    """Stands in for one layer's KVCache during a capture. Only its arrays' values change."""

    keys: mx.array
    values: mx.array
    offset: mx.array
    mask: mx.array

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        write = _primitives.write_token
        return write(self.keys, keys, self.offset), write(self.values, values, self.offset)

    def make_mask(self, _: int, *, window_size: int | None, return_array: bool) -> mx.array:
        if window_size is not None:
            raise ValueError("a captured step has no sliding window")
        return self.mask


class DecodeGraph:
    """Call this in place of the model. The logits have the same bits either way."""

    def __init__(self, model: Callable[..., mx.array]) -> None:
        self._model = model
        self._can_capture = True
        self._graph: _primitives.Graph | None = None
        self._next: tuple[weakref.ref[KVCache], mx.array, int] | None = None

    def __call__(self, tokens: mx.array, cache: list[KVCache]) -> mx.array:
        plain = all(type(layer) is KVCache for layer in cache)
        if not (self._can_capture and tokens.shape == (1, 1) and cache and plain):
            self._forget()
            return self._model(tokens, cache=cache)
        first, logits = cache[0], None
        if not self._continues(first):
            self._forget()  # a capture pays only for an answer that goes on, so it waits a step
        elif self._graph and first.offset < first.keys.shape[2]:
            logits = self._graph(_inputs(tokens, first.offset, first.keys.shape[2]))
            mx.async_eval(logits)  # type: ignore[no-untyped-call]
        else:
            logits = self._capture(tokens, cache)
        if logits is None:
            logits = self._model(tokens, cache=cache)
        else:
            for layer in cache:
                layer.offset += 1
        self._next = weakref.ref(first, self._forget), first.keys, first.offset
        return logits

    def _continues(self, first: KVCache) -> bool:
        """Whether this is the cache of the last step, and nothing has touched it since."""
        if self._next is None:
            return False
        layer, keys, offset = self._next
        return keys is first.keys and offset == first.offset and layer() is first

    def _forget(self, _: object = None) -> None:
        self._graph = self._next = None

    def _capture(self, tokens: mx.array, cache: list[KVCache]) -> mx.array | None:
        self._graph, offset = None, cache[0].offset
        try:
            for layer in cache:  # the graph writes in place, and the prefix cache shares memory
                layer.keys, layer.values = (_with_room(x, offset) for x in layer.state[:2])
            inputs = [x + mx.zeros_like(x) for x in _inputs(tokens, offset, offset + _ROOM)]
            static = [_StaticCache(layer.keys, layer.values, *inputs[1:]) for layer in cache]
            logits = self._model(inputs[0], cache=static)
            self._graph = _primitives.Graph(inputs, logits)
        except (ValueError, TypeError, AttributeError):  # this architecture needs more than that
            self._can_capture = False
            return None
        copy = logits * 1  # the next step overwrites the graph's own result
        mx.async_eval(copy)  # type: ignore[no-untyped-call]
        return copy


def _inputs(tokens: mx.array, offset: int, room: int) -> list[mx.array]:
    return [tokens, mx.array([offset]), (mx.arange(room) <= offset)[None, None, None]]


def _with_room(x: mx.array, used: int) -> mx.array:
    larger = mx.pad(x[:, :, :used], [(0, 0), (0, 0), (0, _ROOM), (0, 0)])
    mx.eval(larger)
    return larger
