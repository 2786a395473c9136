"""The continuous batch: rows join between steps and leave when they are done.

mlx-lm's BatchGenerator always computes one token more than is used, and normalises every row's
logits. For short answers, such as labels, that is most of the decoding; this loop does neither.
"""

from typing import Any

import mlx.core as mx

from mlxk.engine.text.prefill import Cache, Prefiller, merged
from mlxk.engine.text.request import Event
from mlxk.engine.text.sequence import Sequence

_SETTLE_EVERY = 64


class Batch:
    def __init__(self, model: Any, prefiller: Prefiller) -> None:
        self.rows: list[Sequence] = []
        self._model, self._prefiller = model, prefiller
        self._cache: Cache = []
        self._plain = False  # one row, in a cache that needs no padding mask
        self._ahead: Any = None  # the step after this one, already under way
        self._passes = 0  # since the batch was last empty

    @property
    def is_open(self) -> bool:
        return self._ahead is None

    def admit(self, rows: list[Sequence]) -> None:
        for row in rows:
            row.answer.start()
        if len(rows) == 1 and not self.rows:
            self._cache, self._plain = self._prefiller.alone(rows[0]), True
            self.rows = rows
            return
        if self.rows and self._plain:
            self._cache = merged([self._cache])
        self._plain = False
        for group, cache in self._prefiller.together(rows):
            if self.rows:
                for layer, more in zip(self._cache, cache, strict=True):
                    layer.extend(more)
            else:
                self._cache = cache
            self.rows = self.rows + group

    def step(self, *, look_ahead: bool) -> list[tuple[int, Event]]:
        """One token for each row. With `look_ahead` the device starts on the next meanwhile."""
        answers = [row.answer for row in self.rows]
        picked, self._ahead = self._ahead, None
        if picked is None:
            picked = self._forward(mx.array([(a.tokens or a.prompt)[-1] for a in answers]))
        going_on = all(len(answer.tokens) + 1 < answer.limit for answer in answers)
        if look_ahead and going_on and not any(row.needs_last_token for row in self.rows):
            self._ahead = self._forward(picked)
        tokens = picked.tolist()
        events = [e for row, token in zip(self.rows, tokens, strict=True) for e in row.take(token)]
        self.drop({row.key for row in self.rows if row.answer.done})
        return events

    def _forward(self, tokens: Any) -> Any:
        logits = self._model(tokens[:, None], cache=self._cache)[:, -1]
        if all(row.is_greedy and not row.needs_last_token for row in self.rows):
            picked = mx.argmax(logits, axis=-1)
        else:
            picked = mx.concatenate([r.pick(logits[i : i + 1]) for i, r in enumerate(self.rows)])
        self._passes += 1
        # Some of a cache's state feeds no logit, and its graph would grow for ever.
        unused = [] if self._passes % _SETTLE_EVERY else [layer.state for layer in self._cache]
        mx.async_eval(picked, unused)
        return picked

    def drop(self, keys: set[int]) -> None:
        keep = [index for index, row in enumerate(self.rows) if row.key not in keys]
        if len(keep) == len(self.rows):
            return
        if not keep:
            if self._plain:
                self._remember(self.rows[0])
            self.clear()
            return
        self.rows = [self.rows[index] for index in keep]
        for layer in self._cache:
            layer.filter(keep)
        if self._ahead is not None:
            self._ahead = self._ahead[mx.array(keep)]

    def _remember(self, row: Sequence) -> None:
        """Keep a lone row's cache: the next turn of a conversation starts with it."""
        read = len(row.answer.prompt) - 1 + self._passes
        tokens = row.answer.prompt + row.answer.tokens
        if 0 < read <= len(tokens):
            self._prefiller.remember(tokens[:read], self._cache)

    def clear(self) -> None:
        self.rows, self._cache, self._ahead, self._passes = [], [], None, 0
