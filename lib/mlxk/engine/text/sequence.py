"""One job inside an engine: how its next token is picked, and where that token goes."""

import math
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import mlx.core as mx

from mlxk.core.errors import Failure
from mlxk.engine.base import nan_failure
from mlxk.engine.text.answer import Answer
from mlxk.engine.text.choices import ChoiceTree, Fork, Spelling
from mlxk.engine.text.request import Candidate, Event, TokenLogprob
from mlxk.engine.text.sampler import Sampler, allowed_logits
from mlxk.engine.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from mlxk.engine.text.constraints import Constraint, Grammars

_LEAST_LOGPROB = -9999.0  # JSON has no infinity


class Sequence:
    """The engine calls `pick` with each step's logits, and then `take` with the picked token."""

    def __init__(self, key: int, answer: Answer, constraint: "Constraint | None" = None) -> None:
        self.key, self.answer, self._constraint = key, answer, constraint
        self._sampler = Sampler(answer.settings, answer.prompt)
        self.is_greedy = self._sampler.is_greedy
        self._logits: mx.array | None = None  # kept between `pick` and `take` for logprobs

    @property
    def needs_last_token(self) -> bool:
        """Whether every token must go through `pick`, and only after `take` of the one before."""
        settings = self.answer.settings
        is_held = bool(self._constraint or settings.choices)
        return is_held or self._sampler.has_penalties or settings.logprobs is not None

    def pick(self, logits: mx.array, fork: Fork) -> mx.array:
        """The next token, from logits of shape (1, vocabulary)."""
        if self.answer.settings.logprobs is not None:
            self._logits = logits
        logits = self._sampler.penalized(self.answer.tokens, logits)
        if not self._constraint or (tokens := self._constraint.allowed()) is None:
            return self._sampler.sample(logits)
        tokens = tokens[tokens < logits.shape[-1]]  # a tokenizer may know more
        allowed = allowed_logits(logits, tokens, self.answer.vocabulary.first_end)
        return mx.array(tokens)[self._sampler.sample(allowed)]

    def take(self, token: int) -> list[tuple[int, Event]]:
        complete = self._constraint.take(token) if self._constraint else False
        return self._add(token, 0, complete=complete)

    def _add(self, token: int, row: int, *, complete: bool) -> list[tuple[int, Event]]:
        logprob = None if self._logits is None else _logprob(self.answer, token, self._logits[row])
        return [(self.key, event) for event in self.answer.add(token, logprob, complete=complete)]


class ChoiceSequence(Sequence):
    """Picks a whole choice in its first step, so that its other tokens need no step."""

    def __init__(self, key: int, answer: Answer, tree: ChoiceTree) -> None:
        super().__init__(key, answer)
        self._tree = tree
        self._picked: Spelling = ()

    def pick(self, logits: mx.array, fork: Fork) -> mx.array:
        tree, sampler = self._tree, self._sampler
        logprobs = tree.logprobs(logits, fork, lambda path, row: sampler.penalized(list(path), row))
        self.answer.probabilities = tree.probabilities(logprobs)
        if self.is_greedy:
            self._picked = tree.likeliest(logprobs)
        else:
            self._picked = tree.spellings[int(sampler.sample(mx.array([logprobs.tolist()]))[0])]
        if self.answer.settings.logprobs is not None:
            read = list(self._picked[: self.answer.limit][:-1])
            self._logits = mx.concatenate([logits, fork(read)]) if read else logits
        return mx.array(self._picked[:1], dtype=mx.uint32)

    def take(self, token: int) -> list[tuple[int, Event]]:
        if any(map(math.isnan, (self.answer.probabilities or {}).values())):
            raise nan_failure()
        events: list[tuple[int, Event]] = []
        for row, picked in enumerate(self._picked):
            if not self.answer.done:
                events += self._add(picked, row, complete=row + 1 == len(self._picked))
        return events


def _logprob(answer: Answer, token: int, logits: mx.array) -> TokenLogprob:
    """It is the model's own, before penalties, temperature and constraints."""
    logits = logits.astype(mx.float32)
    logprobs = mx.maximum(logits - mx.logsumexp(logits), _LEAST_LOGPROB)
    count = min(answer.settings.logprobs or 0, logits.size)
    top = mx.argpartition(-logprobs, count - 1)[:count] if count else ()
    own, *others = (
        Candidate(token=answer.vocabulary.token_text(t), logprob=float(logprobs[t]))
        for t in (token, *map(int, top))
    )
    return {**own, "top": sorted(others, key=lambda candidate: -candidate["logprob"])}


class SequenceFactory:
    """Makes sequences. The grammar library is loaded for the first one that needs it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._trees = lru_cache(maxsize=16)(partial(ChoiceTree, vocabulary))

    def make(self, key: int, answer: Answer) -> Sequence:
        settings = answer.settings
        if settings.choices:
            spaced = answer.continuation or self._vocabulary.is_in_text(answer.prompt[-1])
            tree = self._trees(tuple(settings.choices), spaced)
            if answer.limit <= tree.depth and answer.limit < settings.max_tokens:
                message = "the prompt leaves too little of the context for the choices; shorten it"
                raise Failure("context_overflow", message)
            return ChoiceSequence(key, answer, tree)
        if settings.constrains_calls:
            return Sequence(key, answer, self._grammars.for_tools(settings, answer.parser))
        if settings.schema is not None:
            return Sequence(key, answer, self._grammars.for_schema(settings.schema))
        return Sequence(key, answer)

    @cached_property
    def _grammars(self) -> "Grammars":
        from mlxk.engine.text.constraints import Grammars

        return Grammars(self._vocabulary)
