"""From logits to a token: the penalties, the filters and the random draw, all through mlx-lm."""

import secrets
from collections.abc import Callable

import mlx.core as mx
import numpy as np
from mlx_lm import sample_utils
from numpy.typing import NDArray

from mlxk.engine.text.sampling_params import SamplingParams

_REPETITION_WINDOW = 64
_COLDEST = 1e-4  # below this, dividing by the temperature overflows; it is greedy in effect


class Sampler:
    """Each sequence has its own random key, so a seeded answer does not depend on its neighbours.

    mlx-lm's `make_sampler` draws from the one key of the process.
    """

    def __init__(self, settings: SamplingParams, prompt: list[int]) -> None:
        self._settings, self._prompt_end = settings, prompt[-_REPETITION_WINDOW:]
        seed = secrets.randbits(64) if settings.seed is None else settings.seed % 2**64
        self._random = mx.random.key(seed)
        self._penalties = _penalties(settings)
        self.has_penalties = bool(self._penalties)
        self.is_greedy = settings.temperature < _COLDEST

    def penalized(self, tokens: list[int], logits: mx.array) -> mx.array:
        """The logits less the penalties for `tokens`, which are the answer so far."""
        if self._penalties:
            logits = mx.array(logits)  # the penalties write into their argument
        for penalty, counts_prompt in self._penalties:
            seen = self._prompt_end * counts_prompt + tokens
            logits = penalty(mx.array(seen, dtype=mx.uint32), logits)
        return logits

    def sample(self, logits: mx.array) -> mx.array:
        if self.is_greedy:
            return mx.argmax(logits, axis=-1)
        settings, scores = self._settings, logits.astype(mx.float32)
        if settings.top_p < 1:
            scores = scores - mx.logsumexp(scores, axis=-1, keepdims=True)
            scores = sample_utils.apply_top_p(scores, max(settings.top_p, 1e-9))
        if settings.min_p:
            scores = sample_utils.apply_min_p(scores, settings.min_p)
        if 0 < settings.top_k < scores.shape[-1]:
            scores = sample_utils.apply_top_k(scores, settings.top_k)
        self._random, key = mx.random.split(self._random)
        return mx.random.categorical(scores / settings.temperature, key=key)


def allowed_logits(logits: mx.array, tokens: NDArray[np.uint32], end: int | None) -> mx.array:
    """The logits of `tokens`, among which `end` stands for all others too.

    After "1" a model may go on with "." or " moon". Either means that the answer is not "10".
    """
    allowed = logits[:, mx.array(tokens)]
    if end is None or end not in tokens:
        return allowed
    rest = mx.array(logits[0], mx.float32)
    rest[mx.array(tokens[tokens != end])] = -mx.inf
    return mx.where(mx.array(tokens == end), mx.logsumexp(rest), allowed)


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
