"""The probability of each answer in a fixed list, spelled in the tokens that the model knows it by.

A grammar would allow any fragment too, and then fragments decide: SmolLM2 prefers the token
"positive" to "negative" for a happy text, but "n" to "p" for every text.
"""

from collections import defaultdict
from collections.abc import Callable

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlxk.core.errors import Failure
from mlxk.engine.text.sampler import allowed_logits
from mlxk.engine.text.vocabulary import Vocabulary

Spelling = tuple[int, ...]

Fork = Callable[[list[int]], mx.array]
"""Runs the model over more tokens, on a copy of one sequence's cache. It returns a row of logits
for each of those tokens."""


class ChoiceTree:
    """The spellings of the choices. The model is asked only at the places where they part.

    With `spaced`, as in the middle of a text, a choice may also follow a space.
    """

    def __init__(self, vocabulary: Vocabulary, choices: tuple[str, ...], spaced: bool) -> None:
        self._choices = choices
        spelled = {s: choice for choice in choices for s in _spellings(vocabulary, choice, spaced)}
        prefixes = {spelling[:length] for spelling in spelled for length in range(len(spelling))}
        # A choice that is the start of another is told from it by a token that ends the turn.
        self._end = vocabulary.first_end
        end = () if self._end is None else (self._end,)
        self._choice_of = {
            spelling + (end if spelling in prefixes else ()): choice
            for spelling, choice in spelled.items()
        }
        self.spellings = sorted(self._choice_of)
        following = defaultdict[Spelling, set[int]](set)
        for spelling in self.spellings:
            for length, token in enumerate(spelling):
                following[spelling[:length]].add(token)
        self._branches = {path: sorted(ends) for path, ends in following.items() if len(ends) > 1}
        self.depth = max(map(len, self._branches), default=0)

    def logprobs(
        self, logits: mx.array, fork: Fork, penalized: Callable[[Spelling, mx.array], mx.array]
    ) -> NDArray[np.float64]:
        """The log-probability of each of `spellings`, given the logits that follow the prompt."""
        steps: dict[Spelling, float] = {}
        unscored = set(self._branches)
        # The longest path goes first, since one pass over it scores every branch on the way.
        for path in sorted(self._branches, key=len, reverse=True):
            if path not in unscored:
                continue
            rows = mx.concatenate([logits, fork(list(path))]) if path else logits
            for start in unscored.intersection(path[:n] for n in range(len(path) + 1)):
                tokens = self._branches[start]
                row = penalized(start, rows[len(start)][None])
                row = allowed_logits(row, np.array(tokens, np.uint32), self._end)
                scores = np.array(row[0].astype(mx.float32), np.float64)
                scores -= np.logaddexp.reduce(scores)
                steps.update(zip([(*start, token) for token in tokens], scores, strict=True))
                unscored.remove(start)
        return np.array(
            [sum(steps.get(s[: n + 1], 0.0) for n in range(len(s))) for s in self.spellings]
        )

    def probabilities(self, logprobs: NDArray[np.float64]) -> dict[str, float]:
        """Each choice has the sum of its spellings."""
        totals = dict.fromkeys(self._choices, 0.0)
        for spelling, probability in zip(self.spellings, np.exp(logprobs).tolist(), strict=True):
            totals[self._choice_of[spelling]] += probability
        return {choice: min(total, 1.0) for choice, total in totals.items()}

    def likeliest(self, logprobs: NDArray[np.float64]) -> Spelling:
        """The likeliest spelling of the likeliest choice."""
        totals = self.probabilities(logprobs)
        ranks = zip((totals[self._choice_of[s]] for s in self.spellings), logprobs, strict=True)
        return max(zip(self.spellings, ranks, strict=True), key=lambda pair: pair[1])[0]


def _spellings(vocabulary: Vocabulary, choice: str, spaced: bool) -> set[Spelling]:
    texts = [choice, f" {choice}"] if spaced else [choice]
    options = {"add_special_tokens": False, "split_special_tokens": True}
    encoded = (vocabulary.tokenizer.encode(text, **options) for text in texts)
    if exact := {tuple(t) for t in encoded if vocabulary.decode(t).lstrip() == choice}:
        return exact
    raise Failure("invalid_input", f"this model's tokenizer cannot write {choice!r:.80}")
