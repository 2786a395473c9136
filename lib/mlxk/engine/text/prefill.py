"""Reads prompts into KV caches, computing what they share once.

Reading is done by generators that pause every so often, so that the engine can decode in between.
They pause between the layers of a pass, so where they pause has no effect on the numbers.
"""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import mlx.core as mx

from mlxk.engine.text import kv_cache
from mlxk.engine.text.kv_cache import Cache
from mlxk.engine.text.model_runner import PREFILL_CHUNK, ModelRunner
from mlxk.engine.text.prefix_cache import PrefixCache
from mlxk.engine.text.sequence import Sequence

_GROUP_TOKENS = 2048
_GROUP_PADDING = 32
_SHORTEST_PREFIX = 4
_SHORT_TURN = 32
"""So few tokens are read without a pause, and a second pass would be much of their time."""
_STAGE_SECONDS = 0.03
_TEMPLATE_TAIL = 16
"""A template may write this many of a prompt's last tokens differently in the next turn."""


@dataclass(frozen=True)
class Prefilled:
    """Sequences whose cache holds all but their last token. One sequence's is no batch cache.

    With `logits`, which are not evaluated yet, it holds the last token too and can be trimmed.
    """

    sequences: list[Sequence]
    cache: Cache
    logits: mx.array | None = None

    def batch_cache(self) -> Cache:
        """The cache for joining a running batch, whose next step reads the last token anyway."""
        if self.logits is not None:
            kv_cache.trim(self.cache, 1)
        return self.cache if len(self.sequences) > 1 else kv_cache.merged([self.cache])


@dataclass
class _Job:
    sequence: Sequence
    tokens: list[int]
    cache: Cache
    known: int

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.known


def context(sequence: Sequence) -> list[int]:
    """The prompt and the answer so far."""
    return sequence.answer.prompt + sequence.answer.tokens


def in_stages(stages: list[object]) -> Iterator[None]:
    """Evaluate arrays in their order, a few at a time, emptying the list as they are done."""
    count = 1
    while stages:
        started = time.perf_counter()
        mx.eval(stages[:count])
        del stages[:count]
        count = count * 2 if time.perf_counter() - started < _STAGE_SECONDS else max(1, count // 2)
        yield


def read_padded(runner: ModelRunner, caches: list[Cache], rests: list[list[int]]) -> Cache:
    """Merge the caches, and add each one's tokens in one pass, which is not evaluated yet.

    mlx-lm's PromptProcessingBatch cuts a padded batch into chunks, and a sliding window fails on a
    last chunk of one token. For the same reason, either every one of `rests` is empty or none is.
    """
    cache, lengths = kv_cache.merged(caches), [len(rest) for rest in rests]
    padding = [max(lengths) - length for length in lengths]
    for layer in cache if any(padding) else ():
        layer.prepare(lengths=lengths, right_padding=padding)
    if any(lengths):
        runner(mx.array([rest + [0] * n for rest, n in zip(rests, padding, strict=True)]), cache)
    for layer in cache if any(padding) else ():
        layer.finalize()
    return cache


class Prefiller:
    """With `single_pass`, the pass that reads a short turn also gives its first token's logits."""

    def __init__(self, runner: ModelRunner, prefixes: PrefixCache, *, single_pass: bool) -> None:
        self._runner, self._prefixes, self._single_pass = runner, prefixes, single_pass
        self._previous: list[int] = []

    def is_short(self, sequence: Sequence) -> bool:
        """Whether one pass will read what is not cached of this prompt."""
        tokens = context(sequence)[:-1]
        unread = len(tokens) - self._prefixes.cached_length(tokens)
        return unread <= PREFILL_CHUNK and not self._runner.has_media(sequence)

    def read(self, sequences: list[Sequence], *, together: bool) -> Iterator[Prefilled | None]:
        """Yield each group of sequences when it has been read, and None for a pause."""
        jobs = [self._job(s) for s in sequences if not self._runner.has_media(s)]
        if jobs and self._prefixes.max_bytes:
            yield from self._share_prefix(jobs)
        for group in _groups(jobs) if together else ([job] for job in jobs):
            yield from self._together(group) if len(group) > 1 else self._alone(group[0])
        for sequence in filter(self._runner.has_media, sequences):
            known = len(sequence.answer.prompt) - 1
            job = _Job(sequence, context(sequence)[:-1], self._runner.make_cache(), known)
            yield from _while_wanted(self._runner.read_media(sequence, job.cache), [job])
            yield from self._alone(job)

    def _job(self, sequence: Sequence) -> _Job:
        tokens = context(sequence)[:-1]
        cache, known = self._prefixes.fetch(tokens)
        sequence.answer.cached_tokens = min(known, len(sequence.answer.prompt))
        return _Job(sequence, tokens, cache or self._runner.make_cache(), known)

    def _share_prefix(self, jobs: list[_Job]) -> Iterator[None]:
        """Read once what the prompts share, or what a lone one shares with the one before it."""
        prompts = [job.tokens for job in jobs]
        shared = os.path.commonprefix(prompts if len(jobs) > 1 else [*prompts, self._previous])
        self._previous, behind = prompts[-1], [job for job in jobs if job.known < len(shared)]
        if behind and len(shared) - behind[0].known >= _SHORTEST_PREFIX:
            first, *others = behind
            yield from _while_wanted(self._advance(first, len(shared)), jobs)
            self._remember(first)
            for job in others:
                job.cache, job.known = kv_cache.copied(first.cache), first.known
                job.sequence.answer.cached_tokens = first.known

    def _alone(self, job: _Job) -> Iterator[Prefilled | None]:
        # A cache that cannot be trimmed serves the next turn only through a copy made on the way.
        trimmable = kv_cache.can_trim(job.cache, job.unread + job.sequence.answer.limit)
        if self._single_pass and trimmable and 0 < job.unread < _SHORT_TURN:
            rest = mx.array([context(job.sequence)[job.known :]])
            yield Prefilled([job.sequence], job.cache, self._runner.last_logits(rest, job.cache))
            return
        if not trimmable and job.unread > 2 * _TEMPLATE_TAIL and self._prefixes.max_bytes:
            yield from _while_wanted(self._advance(job, len(job.tokens) - _TEMPLATE_TAIL), [job])
            self._remember(job)
        yield from _while_wanted(self._advance(job, len(job.tokens)), [job])
        if not job.sequence.answer.done:
            yield Prefilled([job.sequence], job.cache)

    def _together(self, jobs: list[_Job]) -> Iterator[Prefilled | None]:
        longest = jobs[-1].unread
        for job in jobs:
            # Reading the end of a prefix again spares padding, whose removal copies the cache.
            if job.unread < longest < len(job.tokens) and kv_cache.can_trim(job.cache):
                kv_cache.trim(job.cache, longest - job.unread)
                job.known = len(job.tokens) - longest
        rests = [job.tokens[job.known :] for job in jobs]
        cache = read_padded(self._runner, [job.cache for job in jobs], rests)
        for job in jobs:
            job.cache = []
        yield from in_stages(kv_cache.states(cache))
        yield Prefilled([job.sequence for job in jobs], cache)

    def _advance(self, job: _Job, end: int) -> Iterator[None]:
        while job.known < end:
            chunk = job.tokens[job.known : min(end, job.known + PREFILL_CHUNK)]
            self._runner(mx.array([chunk]), job.cache, [job.sequence])  # logits are never computed
            job.known += len(chunk)
            yield from in_stages(kv_cache.states(job.cache))

    def _remember(self, job: _Job) -> None:
        if not self._runner.has_media(job.sequence):
            self._prefixes.add(job.tokens[: job.known], kv_cache.copied(job.cache))


def _while_wanted(work: Iterable[None], jobs: list[_Job]) -> Iterator[None]:
    """Do the work until all of the jobs have been cancelled."""
    stages = iter(work)
    while not all(job.sequence.answer.done for job in jobs) and next(stages, True) is None:
        yield


def _groups(jobs: list[_Job]) -> Iterator[list[_Job]]:
    """Jobs that one pass reads with little padding, the shortest first."""
    group: list[_Job] = []
    for job in sorted(jobs, key=lambda job: job.unread):
        padded = (len(group) + 1) * job.unread
        padding = padded - job.unread - sum(other.unread for other in group)
        too_large = padded > _GROUP_TOKENS or job.unread > PREFILL_CHUNK or padding > _GROUP_PADDING
        if group and (too_large or (job.unread and not group[0].unread)):
            yield group
            group = []
        group.append(job)
    if group:
        yield group
