"""One job inside an engine: how its next token is picked, and where that token goes."""

import secrets
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Protocol

import mlx.core as mx
import numpy as np
from mlx_lm import sample_utils
from numpy.typing import ArrayLike

from mlxk.core.errors import Failure
from mlxk.engine.text.answer import Answer
from mlxk.engine.text.choices import Choice, spellings
from mlxk.engine.text.request import Event
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from mlxk.engine.text.constraints import Grammars

_REPETITION_WINDOW = 64
_COLDEST = 1e-4  # below this, dividing by the temperature overflows; it is greedy in effect


Fork = Callable[[list[int]], mx.array]
"""Runs the model over more tokens, on a copy of one sequence's cache. Returns a row of logits for
each token."""


class Constraint(Protocol):
    def allowed(self) -> ArrayLike:
        """The tokens that may come next."""

    def take(self, token: int) -> tuple[list[int], bool]:
        """Accept a token. Returns it with any that must follow, and whether that is the end."""


class Sequence:
    """Randomness is the row's own, so a seeded answer does not depend on its neighbours."""

    def __init__(self, key: int, answer: Answer, constraint: Constraint | None) -> None:
        self.key, self.answer, self.constraint = key, answer, constraint
        settings = answer.settings
        seed = secrets.randbits(64) if settings.seed is None else settings.seed % 2**64
        self._random = mx.random.key(seed)
        self._penalties = _penalties(settings)
        self.is_greedy = settings.temperature < _COLDEST

    @property
    def needs_last_token(self) -> bool:
        """Whether `pick` must wait until the token before it has been `take`n."""
        return bool(self.constraint or self._penalties)

    def pick(self, logits: mx.array, fork: Fork | None = None) -> mx.array:
        """The next token, from logits of shape (1, vocabulary)."""
        answer = self.answer
        for penalty, sees_prompt in self._penalties:
            seen = answer.prompt[-_REPETITION_WINDOW:] * sees_prompt + answer.tokens
            logits = penalty(mx.array(seen, dtype=mx.uint32), logits)
        if not self.constraint:
            return self._sample(logits)
        tokens = np.array(self.constraint.allowed(), np.uint32)
        allowed = mx.array(tokens[tokens < logits.shape[-1]])  # a tokenizer may know more
        return allowed[self._sample(logits[:, allowed])]

    def _sample(self, logits: mx.array) -> mx.array:
        if self.is_greedy:
            return mx.argmax(logits, axis=-1)
        settings, scores = self.answer.settings, logits.astype(mx.float32)
        if settings.top_p < 1:
            scores = scores - mx.logsumexp(scores, axis=-1, keepdims=True)
            scores = sample_utils.apply_top_p(scores, max(settings.top_p, 1e-9))
        if settings.min_p:
            scores = sample_utils.apply_min_p(scores, settings.min_p)
        if 0 < settings.top_k < scores.shape[-1]:
            scores = sample_utils.apply_top_k(scores, settings.top_k)
        self._random, key = mx.random.split(self._random)
        return mx.random.categorical(scores / settings.temperature, key=key)

    def take(self, token: int) -> list[tuple[int, Event]]:
        try:
            tokens, complete = self.constraint.take(token) if self.constraint else ([token], False)
        except Failure as failure:
            self.answer.done = True
            return [(self.key, failure)]
        return [(self.key, event) for event in self.answer.add(tokens, complete=complete)]


def _penalties(
    settings: SamplingParams,
) -> list[tuple[Callable[[mx.array, mx.array], mx.array], bool]]:
    """Each penalty, and whether it counts the prompt. OpenAI's two count the answer alone."""
    penalties = []
    if settings.repetition_penalty != 1:
        make = sample_utils.make_repetition_penalty
        penalties.append((make(settings.repetition_penalty, _REPETITION_WINDOW), True))
    for make, amount in (
        (sample_utils.make_presence_penalty, settings.presence_penalty),
        (sample_utils.make_frequency_penalty, settings.frequency_penalty),
    ):
        if amount:
            penalties.append((make(amount, settings.max_tokens), False))
    return penalties


class SequenceFactory:
    """Makes rows. The grammar library is loaded for the first one that needs it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._spellings = lru_cache(maxsize=16)(partial(spellings, vocabulary))

    def make(self, key: int, answer: Answer) -> Sequence:
        schema, choices = answer.settings.schema, answer.settings.choices
        if choices:
            spelled = self._spellings(tuple(choices), answer.continuation)
            return Sequence(key, answer, Choice(spelled, self._vocabulary.ends))
        return Sequence(key, answer, None if schema is None else self._grammars.match(schema))

    @cached_property
    def _grammars(self) -> "Grammars":
        from mlxk.engine.text.constraints import Grammars

        return Grammars(self._vocabulary)
