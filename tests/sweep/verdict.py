"""Drives an engine by a schedule, and judges its tokens against those of the stock library."""

import inspect
import itertools
from contextlib import contextmanager
from dataclasses import dataclass, field

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

from mlxk.core.errors import Failure
from mlxk.engine import device
from mlxk.engine.base import is_partial

_TIE = 0.02
"""Two logits are tied if they differ by less than this share of the logits' deviation."""
_MOST_DRIFT = 0.15
_keys = itertools.count()


class Stock:
    """Remembers what `generate(prompt)` yields: each greedy token, with its log probabilities."""

    def __init__(self, generate):
        self._generate, self._steps = generate, {}

    def steps(self, prompt):
        if prompt not in self._steps:
            self._steps[prompt] = list(self._generate(prompt))
        return self._steps[prompt]

    def tokens(self, prompt):
        return [token for token, _ in self.steps(prompt)]


@dataclass
class Verdict:
    """`sensitive` says that the model's answers depend on their prompts, so an error would show."""

    faults: list[str] = field(default_factory=list)
    same: int = 0
    ties: int = 0
    batching: str = "all"
    sensitive: bool = True
    in_float32: bool = False
    drift: float | None = None

    @property
    def problems(self):
        found = list(dict.fromkeys(self.faults))
        if not (self.sensitive and self.same):
            found.append("its answers do not depend on the prompt, so nothing is shown")
        if not (self.drift or 0) < _MOST_DRIFT:
            found.append("the kernels' logits are far from those in float32")
        return found

    def compare(self, schedule, answer, stock, prompt):
        """An answer may leave stock's only at a tie, which rounding is free to decide."""
        for ours, (theirs, scores) in zip(answer.tokens, stock.steps(prompt), strict=False):
            if ours != theirs:
                scores = np.array(scores.astype(mx.float32)).ravel()
                gap = float((scores[theirs] - scores[ours]) / scores[np.isfinite(scores)].std())
                self.ties += gap < _TIE
                if not gap < _TIE:
                    self.faults.append(f"{schedule}: another token, {gap:.2f} deviations lower")
                return
        self.same += 1


def judge(build, check, logits):
    """Check a model on mlxk's kernels, and if a token differs, again on MLX's own in float32.

    The kernels round activations, which can send a token to another expert in one of two
    computations that are both right. In float32 that does not happen.
    """
    model, exact = build(), build()
    exact.set_dtype(mx.float32)
    device.materialize(model)
    verdict = check(model)
    if verdict.faults:
        with stock_operators():
            verdict = check(exact)
        verdict.in_float32 = True
    ours = logits(model)
    with stock_operators():
        theirs = logits(exact)
    verdict.drift = float(mx.median(mx.abs(ours - theirs)) / theirs.std())
    return verdict


@contextmanager
def stock_operators():
    """Put back MLX's own operators, which mlxk's kernels have replaced for the whole process."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (mx, mx.fast, nn):
            for name, value in list(vars(module).items()):
                if inspect.isfunction(value) and "/mlxk/" in value.__code__.co_filename:
                    patch.setattr(module, name, value.__wrapped__)
        yield


def drive(engine, requests, schedule, verdict, chance):
    """Run the requests, and return the keys and requests of those that were answered.

    Under `cancel` the second request is cancelled after two steps. Under `random`, requests join
    and are cancelled at random steps. Otherwise all of them start at once.
    """
    waiting, running, answered = list(requests), {}, []
    _note_restarts(engine, verdict, schedule)
    steps = itertools.count()
    while waiting or running:
        while waiting and (schedule != "random" or not running or chance.random() < 0.2):
            running[key := next(_keys)] = waiting.pop(0)
            engine.submit(key, running[key])
        by_chance = schedule == "random" and chance.random() < 0.05
        if len(running) > 1 and (by_chance or (schedule, next(steps)) == ("cancel", 2)):
            engine.cancel(key := chance.choice(list(running)) if by_chance else list(running)[1])
            del running[key]
        for key, event in engine.step():
            if isinstance(event, Failure):
                verdict.faults.append(f"{schedule}: {event.message[:100]}")
                del running[key]
            elif not is_partial(event):
                answered.append((key, running.pop(key)))
    return answered


def _note_restarts(engine, verdict, schedule):
    """The engine gets over an error in a batch by running its jobs apart. Here that is a fault."""
    if recover := getattr(type(engine), "_recover", None):

        def noting(error):
            verdict.faults.append(f"{schedule}: {error!r:.100}")
            return recover(engine, error)

        engine._recover = noting
