"""One encoded window to tokens: mlx-whisper's decoder, tried again when it loops or stumbles."""

import math
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_whisper.decoding import ApplyTimestampRules, DecodingOptions, DecodingTask, GreedyDecoder

from mlxk.core.errors import Failure

# The limits of Whisper's authors.
_MOST_COMPRESSIBLE = 2.4
_LEAST_LOGPROB = -1.0
_MOST_NO_SPEECH = 0.6
_HOTTER = 0.2
_LATEST_START = 50
_LEAD_TOKENS = 4
"""The special tokens before the text, which may come out of its half of the context."""


@dataclass(frozen=True)
class Reading:
    """`sure` is false if it took a retry or none helped. `looped` says that repeats were cut."""

    tokens: list[int]
    temperature: float
    logprob: float
    no_speech: float
    compression: float
    sure: bool
    looped: bool = False


def _log_total(logits: Any) -> float:
    peak = logits.max()
    return float(peak + np.log(np.exp(logits - peak).sum()) if np.isfinite(peak) else peak)


class _Picker(GreedyDecoder):  # type: ignore[misc]
    """Chooses each token under Whisper's timestamp rules.

    mlx-whisper's rules let time run backwards and can forbid every token, and its sampler draws
    the same noise at each step, which keeps a loop going.
    """

    def __init__(self, task: Any) -> None:
        super().__init__(task.options.temperature, task.tokenizer.eot)
        self._times = task.tokenizer.timestamp_begin
        self._chosen: list[int] = []
        self._random = np.random.default_rng(round(self.temperature * 100))

    def update(self, tokens: Any, logits: Any, sum_logprobs: Any) -> tuple[Any, Any, Any]:
        if self._chosen[-1:] == [self.eot]:  # the caller looks one step ahead
            return tokens, mx.array(True), sum_logprobs
        scores = np.array(logits[0])
        self._forbid(scores)
        noise = self._random.gumbel(0, self.temperature, len(scores)) if self.temperature else 0
        token = int((scores + noise).argmax())
        logprob = float(scores[token]) - _log_total(scores)
        if not math.isfinite(logprob):
            message = "the model computes NaN, so its weights are damaged; pull or convert it again"
            raise Failure("model_unhealthy", message)
        self._chosen.append(token)
        tokens = mx.concatenate([tokens, mx.array([[token]])], axis=1)
        return tokens, mx.array(token == self.eot), sum_logprobs + logprob

    def _forbid(self, scores: Any) -> None:
        """A segment is a time, text and a later time. The next starts no earlier."""
        times = self._times
        scores[self.eot + 1 : times] = -np.inf
        seen = [token for token in self._chosen if token >= times]
        if not seen:
            scores[:times] = scores[times + _LATEST_START + 1 :] = -np.inf
        elif len(seen) % 2 == 0:
            scores[: self.eot] = scores[times : seen[-1]] = -np.inf
        elif self._chosen[-1] >= times:
            scores[times:] = -np.inf
        else:
            scores[times : seen[-1] + 1] = -np.inf
        if _log_total(scores[times:]) > scores[:times].max():
            scores[:times] = -np.inf


def _attempt(
    model: Any, features: Any, tokenizer: Any, prompt: list[int], temperature: float
) -> Any:
    options = DecodingOptions(
        task=tokenizer.task or "transcribe",
        language=tokenizer.language or "en",
        temperature=temperature,
        prompt=prompt,
        fp16=features.dtype == mx.float16,
    )
    task = DecodingTask(model, options)
    task.logit_filters = [f for f in task.logit_filters if not isinstance(f, ApplyTimestampRules)]
    task.decoder = _Picker(task)
    # The task accepts 16-bit features only as float16.
    return task.run(features if options.fp16 else features.astype(mx.float32))[0]


def read(
    model: Any,
    features: Any,
    tokenizer: Any,
    prompt: list[int],
    context: list[int],
    temperature: float,
) -> Reading:
    """`context` is the text so far. It is how loops spread, so a retry goes without it."""
    room = model.dims.n_text_ctx // 2 - 1 - len(prompt)
    lead = prompt + context[max(0, len(context) - room) :]
    failed: list[Any] = []
    while temperature < 1 + _HOTTER / 2:
        result = _attempt(
            model, features, tokenizer, prompt if failed else lead, min(temperature, 1)
        )
        doubtful = result.avg_logprob < _LEAST_LOGPROB
        if doubtful and result.no_speech_prob > _MOST_NO_SPEECH:
            return _reading(result, [], sure=False)
        if not doubtful and result.compression_ratio <= _MOST_COMPRESSIBLE:
            return _reading(result, result.tokens, sure=not failed)
        failed.append(result)
        temperature += _HOTTER
    # People repeat themselves too. Unlike the model, they stop, and no retry talks them out of it.
    most = model.dims.n_text_ctx // 2 - _LEAD_TOKENS
    whole = [r for r in failed if len(r.tokens) < most or r.compression_ratio <= _MOST_COMPRESSIBLE]
    best = max(whole or failed, key=lambda result: result.avg_logprob)
    if whole:
        return _reading(best, best.tokens, sure=False)
    return _reading(best, without_loop(best.tokens, tokenizer.timestamp_begin), sure=False)


def _reading(result: Any, tokens: list[int], *, sure: bool) -> Reading:
    looped = 0 < len(tokens) < len(result.tokens)
    scores = result.avg_logprob, result.no_speech_prob, result.compression_ratio
    return Reading(tokens, result.temperature, *scores, sure=sure, looped=looped)


def without_loop(tokens: list[int], times: int) -> list[int]:
    """Cut off a phrase that repeats to the very end, after its first time. `times` start there."""
    places = [place for place, token in enumerate(tokens) if token < times]
    text = [tokens[place] for place in places]
    keep = len(text)
    for period in range(1, len(text) // 3 + 1):
        start = len(text) - period
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        if len(text) - start >= 3 * period:
            keep = min(keep, start + period)
    return tokens if keep == len(text) else tokens[: places[keep - 1] + 1]
