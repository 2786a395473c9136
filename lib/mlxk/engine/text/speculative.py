"""Speculative decoding: a small model guesses the next tokens, and the large one checks them.

Every token is still picked from the large model's logits, so the guesses never change an answer.
mlx-lm's speculative_generate_step is not used, since it reads the prompt without a pause and
spends random numbers on the guesses, which would change a seeded answer.
"""

import os

import mlx.core as mx
import numpy as np

from mlxk.engine.text import kv_cache
from mlxk.engine.text.batch import Batch, Events, take
from mlxk.engine.text.model_runner import PREFILL_CHUNK, ModelRunner
from mlxk.engine.text.prefill import context
from mlxk.engine.text.prefix_cache import PrefixCache


class Drafter:
    """Guesses up to `count` tokens at a time. Both models have the first `vocabulary` tokens."""

    def __init__(self, runner: ModelRunner, count: int, vocabulary: int) -> None:
        self._runner, self.count, self._vocabulary = runner, count, vocabulary
        self._cache = runner.make_cache()
        self._tokens: list[int] = []

    def guess(self, tokens: list[int], count: int) -> list[int]:
        """The tokens that may follow. There are none while it catches up with a long prompt."""
        known = len(os.path.commonprefix([self._tokens, tokens[:-1]]))
        if not kv_cache.can_trim(self._cache, len(tokens) + count - len(self._tokens)):
            return []
        kv_cache.trim(self._cache, len(self._tokens) - known)
        self._tokens = tokens[: known + PREFILL_CHUNK]
        unread = mx.minimum(mx.array([self._tokens[known:]]), self._vocabulary - 1)
        guesses = [self._next(unread)]
        if len(self._tokens) < len(tokens):
            mx.eval(kv_cache.states(self._cache))
            return []
        while len(guesses) < count:
            guesses.append(self._next(guesses[-1]))
        guessed: list[int] = np.array(mx.concatenate(guesses)).ravel().tolist()
        self._tokens += guessed[:-1]
        return guessed

    def _next(self, tokens: mx.array) -> mx.array:
        # Not through the runner, which would capture its graph again after every wrong guess.
        logits = self._runner.model(tokens, cache=self._cache)
        return mx.argmax(logits[:, -1:, : self._vocabulary], axis=-1)


class SpeculativeBatch(Batch):
    """A batch that speculates while it has one sequence with a cache of its own."""

    def __init__(self, runner: ModelRunner, prefixes: PrefixCache, drafter: Drafter) -> None:
        super().__init__(runner, prefixes)
        self._drafter = drafter

    def step(self, *, look_ahead: bool) -> Events:
        sequence = self.sequences[0]
        answer, tokens = sequence.answer, context(sequence)
        count = min(self._drafter.count, answer.limit - len(answer.tokens) - 1)
        possible = count and not (self._is_merged or sequence.needs_last_token)
        guesses = []
        if possible and kv_cache.can_trim(self._cache, count + 1):
            guesses = self._drafter.guess(tokens, count)
        if not guesses:
            return super().step(look_ahead=look_ahead and self._is_merged)
        logits = self._runner(mx.array([[tokens[-1], *guesses]]), self._cache)[0]
        events: Events = []
        for place, guess in enumerate([*guesses, None]):
            token = int(self._pick(0, logits[place : place + 1])[0])
            events += take(sequence, token)
            if answer.done or token != guess:
                break
        kv_cache.trim(self._cache, len(guesses) - place)
        self._lengths[0] += place + 1
        return events
