"""Decodes one window into tokens, and tries again if Whisper loops or is unsure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import numpy as np
from mlx_whisper.decoding import (
    ApplyTimestampRules,
    DecodingOptions,
    DecodingResult,
    DecodingTask,
    GreedyDecoder,
)
from mlx_whisper.tokenizer import Tokenizer
from mlx_whisper.whisper import Whisper
from numpy.typing import NDArray

from mlxk.engine.base import nan_failure
from mlxk.engine.speech.transcript import MIN_LOGPROB
from mlxk.engine.speech.whisper_faults import replays, skips_opening, without_loop

# The limits of Whisper's authors.
_MAX_COMPRESSION = 2.4
_MAX_NO_SPEECH = 0.6
_TEMPERATURE_STEP = 0.2
_MAX_INITIAL_TIMESTAMP = 50
_OPENING_TOKENS = 8
_LEAD_TOKENS = 4
"""The number of special tokens before the text, which count towards its token limit."""


@dataclass(frozen=True)
class Hypothesis:
    """It is `confident` if the first attempt was good, and `looped` if repeats were cut off."""

    tokens: list[int]
    temperature: float
    avg_logprob: float
    no_speech_prob: float
    compression_ratio: float
    confident: bool
    looped: bool = False


def _logsumexp(logits: NDArray[np.float32]) -> float:
    peak = logits.max()
    return float(peak + np.log(np.exp(logits - peak).sum()) if np.isfinite(peak) else peak)


class _TimestampSampler(GreedyDecoder):  # type: ignore[misc]
    """Chooses each token under Whisper's timestamp rules.

    mlx-whisper's rules let time run backwards and can forbid every token, and its sampler draws
    the same noise at each step, which keeps a loop going.
    """

    def __init__(self, task: DecodingTask, opening: Sequence[int]) -> None:
        super().__init__(task.options.temperature, task.tokenizer.eot)
        self._timestamp_begin = task.tokenizer.timestamp_begin
        self._chosen: list[int] = []
        self._opening = iter(opening)
        self._random = np.random.default_rng(round(self.temperature * 100))

    def update(
        self, tokens: mx.array, logits: mx.array, sum_logprobs: mx.array
    ) -> tuple[mx.array, mx.array, mx.array]:
        if self._chosen[-1:] == [self.eot]:  # the caller looks one step ahead
            return tokens, mx.array(True), sum_logprobs
        scores = np.array(logits[0])
        self._forbid(scores)
        noise = self._random.gumbel(0, self.temperature, len(scores)) if self.temperature else 0
        token = next(self._opening, int((scores + noise).argmax()))
        logprob = float(scores[token]) - _logsumexp(scores)
        if not math.isfinite(logprob):
            raise nan_failure()
        self._chosen.append(token)
        tokens = mx.concatenate([tokens, mx.array([[token]])], axis=1)
        return tokens, mx.array(token == self.eot), sum_logprobs + logprob

    def _forbid(self, scores: NDArray[np.float32]) -> None:
        """A segment is a time, text and a later time. The next starts no earlier."""
        begin = self._timestamp_begin
        scores[self.eot + 1 : begin] = -np.inf
        seen = [token for token in self._chosen if token >= begin]
        if not seen:
            scores[:begin] = scores[begin + _MAX_INITIAL_TIMESTAMP + 1 :] = -np.inf
        elif len(seen) % 2 == 0:
            scores[: self.eot] = scores[begin : seen[-1]] = -np.inf
        elif self._chosen[-1] >= begin:
            scores[begin:] = -np.inf
        else:
            scores[begin : seen[-1] + 1] = -np.inf
        if _logsumexp(scores[begin:]) > scores[:begin].max():
            scores[:begin] = -np.inf


def _attempt(
    model: Whisper,
    features: mx.array,
    tokenizer: Tokenizer,
    prompt: list[int],
    temperature: float,
    *,
    opening: Sequence[int] = (),
    limit: int | None = None,
) -> DecodingResult:
    options = DecodingOptions(
        task=tokenizer.task or "transcribe",
        language=tokenizer.language or "en",
        temperature=temperature,
        prompt=prompt,
        sample_len=limit,
        fp16=features.dtype == mx.float16,
    )
    task = DecodingTask(model, options)
    task.logit_filters = [f for f in task.logit_filters if not isinstance(f, ApplyTimestampRules)]
    task.decoder = _TimestampSampler(task, opening)
    # The task accepts 16-bit features only as float16.
    return task.run(features if options.fp16 else features.astype(mx.float32))[0]


def _with_opening(
    result: DecodingResult,
    model: Whisper,
    features: mx.array,
    tokenizer: Tokenizer,
    prompt: list[int],
) -> DecodingResult:
    """Restore the first words of a window, which Whisper skips if it was shown them as said."""
    attempt = partial(_attempt, model, features, tokenizer, temperature=result.temperature)
    if skips_opening(result.text, attempt([], limit=_OPENING_TOKENS).text) is False:
        return result
    if not skips_opening(result.text, (unprompted := attempt([])).text):
        return result
    # Once it has begun in the right place, the prompt can do its work on the spelling.
    prompted = attempt(prompt, opening=unprompted.tokens[:2]) if prompt else unprompted
    return prompted if skips_opening(prompted.text, unprompted.text) is False else unprompted


def decode_with_fallback(
    model: Whisper,
    features: mx.array,
    tokenizer: Tokenizer,
    prompt: list[int],
    context: list[int],
    temperature: float,
) -> Hypothesis:
    """`context` is the earlier text. Loops spread through it, so a retry goes without it."""
    room = model.dims.n_text_ctx // 2 - 1 - len(prompt)
    lead = prompt + context[max(0, len(context) - room) :]
    failed: list[DecodingResult] = []
    max_tokens = model.dims.n_text_ctx // 2 - _LEAD_TOKENS
    while temperature < 1 + _TEMPERATURE_STEP / 2:
        result = _attempt(
            model, features, tokenizer, prompt if failed else lead, min(temperature, 1)
        )
        if not failed and replays(result.tokens, lead[len(prompt) :], tokenizer.timestamp_begin):
            lead = prompt  # Once a sentence recurs, Whisper copies what followed it before.
            continue
        if prompt if failed else lead:
            result = _with_opening(result, model, features, tokenizer, prompt)
        doubtful = not _is_sure(result)
        # A retry's doubt comes from its sampling, if an earlier attempt was sure to the end.
        was_heard = any(_is_sure(r) and len(r.tokens) < max_tokens for r in failed)
        if doubtful and not was_heard and result.no_speech_prob > _MAX_NO_SPEECH:
            return _hypothesis(result, [], confident=False)
        # A retry may seem less repetitive only because it left out the first sentence.
        if not any(skips_opening(result.text, r.text) for r in failed[:1] if _is_sure(r)):
            if not doubtful and result.compression_ratio <= _MAX_COMPRESSION:
                return _hypothesis(result, result.tokens, confident=not failed)
            failed.append(result)
        temperature += _TEMPERATURE_STEP
    # Repetition that ends before the token limit, at every temperature, was really spoken.
    whole = [
        r for r in failed if len(r.tokens) < max_tokens or r.compression_ratio <= _MAX_COMPRESSION
    ]
    # A sampled mistake that is then repeated scores well, so the first sure attempt is the best.
    likeliest = max(whole or failed, key=lambda result: result.avg_logprob)
    best = next(filter(_is_sure, whole), likeliest)
    if whole:
        return _hypothesis(best, best.tokens, confident=False)
    return _hypothesis(best, without_loop(best.tokens, tokenizer.timestamp_begin), confident=False)


def _is_sure(result: DecodingResult) -> bool:
    return bool(result.avg_logprob >= MIN_LOGPROB)


def _hypothesis(result: DecodingResult, tokens: list[int], *, confident: bool) -> Hypothesis:
    looped = 0 < len(tokens) < len(result.tokens)
    scores = result.avg_logprob, result.no_speech_prob, result.compression_ratio
    return Hypothesis(tokens, result.temperature, *scores, confident=confident, looped=looped)
