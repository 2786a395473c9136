"""Reading prompts into KV caches, with what they share computed once."""

import copy
import os
from collections.abc import Iterator
from typing import Any

import mlx.core as mx
from mlx_lm.generate import PromptProcessingBatch
from mlx_lm.models import cache as caches

from mlxk.engine.text.sequence import Sequence

Cache = list[Any]
"""One entry a layer."""

_CHUNK = 512
"""Tokens of one prompt in one pass. It bounds attention's memory and the wait for Ctrl-C."""
_GROUP_TOKENS = 2048
_SHORTEST_PREFIX = 4
_KEPT_PREFIXES = 4
_GROWTH = 32


class Prefiller:
    """`keep_bytes` bounds the remembered prefixes; 0 turns them off."""

    def __init__(self, model: Any, keep_bytes: int) -> None:
        self._model = model
        self._keep_bytes = keep_bytes
        self._known: list[tuple[list[int], Cache]] = []
        self._previous: list[int] = []

    def remember(self, tokens: list[int], cache: Cache) -> None:
        self._known = [*self._known[1 - _KEPT_PREFIXES :], (tokens, cache)]
        while sum(layer.nbytes for _, kept in self._known for layer in kept) > self._keep_bytes:
            del self._known[0]

    def alone(self, row: Sequence) -> Cache:
        """A plain cache of all but the prompt's last token."""
        (start,) = self._starts([row])
        return self._read(row.answer.prompt[:-1], start)

    def together(self, rows: list[Sequence]) -> Iterator[tuple[list[Sequence], Cache]]:
        """Batch caches of all but each prompt's last token, in groups that need little padding."""
        starts = zip(rows, self._starts(rows), strict=True)
        jobs = [(row, cache, row.answer.prompt[known:-1]) for row, (cache, known) in starts]
        jobs.sort(key=lambda job: len(job[2]))
        while jobs:
            count = _group_size([len(rest) for _, _, rest in jobs])
            group, jobs = jobs[:count], jobs[count:]
            rests = [_lengthened(*job, len(group[-1][2])) for job in group]
            cache = read_batch(self._model, [job[1] for job in group], rests)
            yield [job[0] for job in group], cache

    def _starts(self, rows: list[Sequence]) -> list[tuple[Cache, int]]:
        """For each row, a cache of its own and how many of its tokens that holds already."""
        prompts = [row.answer.prompt[:-1] for row in rows]
        shared = _common(prompts if len(prompts) > 1 else [*prompts, self._previous])
        self._previous = prompts[-1]
        if self._keep_bytes:
            cache, known = self._nearest(shared)
            if len(shared) - known >= _SHORTEST_PREFIX:
                self.remember(shared, self._read(shared, (cache, known)))
        return [self._nearest(prompt) for prompt in prompts]

    def _nearest(self, tokens: list[int]) -> tuple[Cache, int]:
        best, length = None, 0
        for index, (known, cache) in enumerate(self._known):
            common = len(_common([known, tokens]))
            # A recurrent layer cannot be taken back, so it serves only prompts that extend it.
            if common > length and (common == len(known) or caches.can_trim_prompt_cache(cache)):
                best, length = index, common
        if best is None:
            return caches.make_prompt_cache(self._model), 0
        self._known.append(self._known.pop(best))
        known, cache = self._known[-1]
        cache = copy.deepcopy(cache)  # arrays share their memory until one is written
        caches.trim_prompt_cache(cache, len(known) - length)
        return cache, length

    def _read(self, tokens: list[int], start: tuple[Cache, int]) -> Cache:
        cache, known = start
        for at in range(known, len(tokens), _CHUNK):
            self._model(mx.array([tokens[at : at + _CHUNK]]), cache=cache)
            mx.eval([layer.state for layer in cache])  # the logits are never computed
        return cache


def _lengthened(row: Sequence, cache: Cache, rest: list[int], length: int) -> list[int]:
    """Read the end of a prefix again in place of padding, whose removal copies the whole cache."""
    prompt = row.answer.prompt[:-1]
    if len(rest) < length < len(prompt) and caches.can_trim_prompt_cache(cache):
        caches.trim_prompt_cache(cache, length - len(rest))
        return prompt[-length:]
    return rest


def merged(plain: list[Cache]) -> Cache:
    return _tight([layers[0].merge(list(layers)) for layers in zip(*plain, strict=True)])


def read_batch(model: Any, plain: list[Cache], prompts: list[list[int]]) -> Cache:
    batch = PromptProcessingBatch(model, list(range(len(plain))), plain, prefill_step_size=_CHUNK)
    _tight(batch.prompt_cache)
    if any(prompts):
        batch.prompt(prompts)
    return list(batch.prompt_cache)


def _tight(cache: Cache) -> Cache:
    """Grow in small steps: a batch's cache is copied, spare room and all, when a row leaves."""
    for layer in cache:
        if type(layer) is caches.BatchKVCache:
            layer.step = _GROWTH
    return cache


def _common(prompts: list[list[int]]) -> list[int]:
    return list(os.path.commonprefix(prompts))


def _group_size(lengths: list[int]) -> int:
    """How many of these ascending lengths to read in one pass."""
    count = 1
    while count < len(lengths):
        padded = (count + 1) * lengths[count]
        if padded > _GROUP_TOKENS or padded - sum(lengths[: count + 1]) > 32:
            break
        count += 1
    return count
