"""The continuous batch: sequences join between steps and leave when they are done.

mlx-lm's BatchGenerator is not used. It always computes one token more than is needed and
normalises every sequence's logits, which for short answers, such as labels, is most of the
decoding. It also fails on some padded prompts (see `prefill.read_padded`).
"""

from functools import partial

import mlx.core as mx
import numpy as np

from mlxk.core.errors import as_failure
from mlxk.engine.base import nan_failure
from mlxk.engine.text import kv_cache
from mlxk.engine.text.choices import Fork
from mlxk.engine.text.kv_cache import Cache
from mlxk.engine.text.model_runner import ModelRunner
from mlxk.engine.text.prefill import Prefilled, context
from mlxk.engine.text.prefix_cache import PrefixCache
from mlxk.engine.text.request import Event
from mlxk.engine.text.sequence import Sequence

Events = list[tuple[int, Event]]

_EVALUATE_CACHE_EVERY = 64
_NAN = -1
"""This stands in place of a token that was picked from logits that are no numbers."""


class Batch:
    def __init__(self, runner: ModelRunner, prefixes: PrefixCache) -> None:
        self._runner, self._prefixes = runner, prefixes
        self._passes = 0
        self.clear()

    def clear(self) -> None:
        self.sequences: list[Sequence] = []
        self._lengths: list[int] = []  # how many tokens of each sequence the cache holds
        self._cache: Cache = []
        self._is_merged = False  # a lone sequence keeps a cache that needs no padding mask
        self._ahead: mx.array | None = None  # the tokens of the next step, if it is under way

    @property
    def can_join(self) -> bool:
        return self._ahead is None

    def join(self, group: Prefilled) -> None:
        if self.sequences:
            self._cache = self._cache if self._is_merged else kv_cache.merged([self._cache])
            kv_cache.extend(self._cache, group.batch_cache())
        else:
            self._cache = group.cache
        self.sequences += group.sequences
        self._is_merged = len(self.sequences) > 1
        self._lengths += [len(context(sequence)) - 1 for sequence in group.sequences]
        if group.logits is not None and not self._is_merged:
            self._ahead = self._advance(group.logits)

    def step(self, *, look_ahead: bool) -> Events:
        """Give each sequence a token. With `look_ahead`, queue the next step before reading it."""
        answers = [sequence.answer for sequence in self.sequences]
        picked, self._ahead = self._ahead, None
        if picked is None:
            picked = self._forward(mx.array([(a.tokens or a.prompt)[-1] for a in answers]))
        going_on = all(len(answer.tokens) + 1 < answer.limit for answer in answers)
        if look_ahead and going_on and not any(s.needs_last_token for s in self.sequences):
            self._ahead = self._forward(mx.maximum(picked, 0))
        pairs = zip(self.sequences, np.array(picked).tolist(), strict=True)
        return [event for sequence, token in pairs for event in take(sequence, token)]

    def _forward(self, tokens: mx.array) -> mx.array:
        return self._advance(self._runner(tokens[:, None], self._cache, self.sequences)[:, -1])

    def _advance(self, logits: mx.array) -> mx.array:
        self._lengths = [length + 1 for length in self._lengths]
        if all(s.is_greedy and not s.needs_last_token for s in self.sequences):
            best = mx.argmax(logits, axis=-1, keepdims=True)
            picked = _unless_nan(best, mx.take_along_axis(logits, best, axis=-1))[:, 0]
        else:
            picked = mx.concatenate([self._pick(i, logits[i : i + 1]) for i in range(len(logits))])
        self._passes += 1
        # Some of a cache's state feeds no logit, and its graph would grow for ever.
        unused = [] if self._passes % _EVALUATE_CACHE_EVERY else kv_cache.states(self._cache)
        mx.async_eval(picked, unused)  # type: ignore[no-untyped-call]
        return picked

    def _pick(self, index: int, logits: mx.array) -> mx.array:
        return pick(self.sequences[index], logits, partial(self._fork, index))

    def _fork(self, index: int, tokens: list[int]) -> mx.array:
        return self._runner(mx.array([tokens]), self._cache_of(index), [self.sequences[index]])[0]

    def _cache_of(self, index: int) -> Cache:
        if self._is_merged:
            return [layer.extract(index) for layer in self._cache]
        return kv_cache.copied(self._cache)

    def drop_finished(self) -> None:
        keep = [i for i, sequence in enumerate(self.sequences) if not sequence.answer.done]
        if len(keep) == len(self.sequences):
            return
        for index in sorted({*range(len(self.sequences))} - {*keep}):
            self._remember(index)
        if not keep:
            self.clear()
            return
        self.sequences = [self.sequences[index] for index in keep]
        self._lengths = [self._lengths[index] for index in keep]
        for layer in self._cache:
            layer.filter(keep)
        if self._ahead is not None:
            self._ahead = self._ahead[mx.array(keep)]

    def _remember(self, index: int) -> None:
        """Keep a leaving sequence's cache, since the next turn of a conversation starts with it."""
        sequence, length = self.sequences[index], self._lengths[index]
        may_return = self._prefixes.conversations and not sequence.answer.settings.choices
        is_text = length and not self._runner.has_media(sequence)
        if self._prefixes.max_bytes and is_text and (may_return or not self._is_merged):
            cache, tokens = self._cache_of(index), context(sequence)
            # Until it is evaluated, the copy holds on to the whole batch.
            mx.async_eval(kv_cache.states(cache))  # type: ignore[no-untyped-call]
            if length <= len(tokens):
                self._prefixes.add(tokens[:length], cache)


def pick(sequence: Sequence, logits: mx.array, fork: Fork) -> mx.array:
    return _unless_nan(sequence.pick(logits, fork), mx.max(logits, axis=-1))


def _unless_nan(tokens: mx.array, best_logits: mx.array) -> mx.array:
    """Mark a failure in the token itself, so that the check needs no wait for the device."""
    return mx.where(mx.isfinite(best_logits), tokens.astype(mx.int32), _NAN)


def take(sequence: Sequence, token: int) -> Events:
    """Hand a sequence its token. An error in that is the sequence's alone."""
    try:
        if token == _NAN:
            raise nan_failure()
        return sequence.take(token)
    except Exception as error:
        sequence.answer.done = True
        return [(sequence.key, as_failure(error))]
