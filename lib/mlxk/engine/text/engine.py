"""The engine that generates text for many requests at once."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from mlxk.core.errors import as_failure
from mlxk.engine.base import Engine
from mlxk.engine.text import kv_cache, padding
from mlxk.engine.text.batch import Batch, Events
from mlxk.engine.text.model_runner import ModelRunner
from mlxk.engine.text.prefill import Prefilled, Prefiller
from mlxk.engine.text.prefix_cache import PrefixCache
from mlxk.engine.text.request import Completion, Delta, GenerationRequest
from mlxk.engine.text.sequence import Sequence
from mlxk.engine.text.speculative import Drafter, SpeculativeBatch

GenerationEngine = Engine[GenerationRequest, Delta | Completion]
MakeSequence = Callable[[int, GenerationRequest], Sequence]

_UNREAD_MEDIA = 2
"""The pixels of one request can take a hundred megabytes, so few such requests may wait."""


@dataclass(frozen=True)
class Limits:
    """What an engine may use. `kv_tokens` bounds the batch's cache, and None is no bound.

    A step reads prompts for about `prefill_seconds` before it decodes. `proven` says that the
    architecture is known to batch faithfully, and `conversations` that many may go on at once.
    """

    width: int
    kv_tokens: int | None
    prefix_bytes: int
    prefill_seconds: float = 0.25
    proven: bool = False
    conversations: bool = True
    single_pass: bool = False
    """Whether a token's logits have the same bits when it is read together with its prompt."""


class _Admission:
    """Decides which of the waiting sequences start, by the batch's width and the memory."""

    def __init__(self, runner: ModelRunner, limits: Limits) -> None:
        self._runner, self._limits = runner, limits
        self.width = limits.width
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []

    def counted(self) -> Events:
        """Finish the sequences with a limit of 0, which only ask for their prompt's length."""
        empty = [sequence for sequence in self.waiting if not sequence.answer.limit]
        for sequence in empty:
            self.waiting.remove(sequence)
        return [(sequence.key, sequence.answer.completion("length", [])) for sequence in empty]

    def admit(self, is_wanted: Callable[[Sequence], bool] | None = None) -> list[Sequence]:
        """Start sequences in their order, as long as they fit."""
        admitted = []
        for sequence in list(self.waiting):
            if self.running and not self._fits([*self.running, sequence]):
                break
            if is_wanted is None or is_wanted(sequence):
                self.waiting.remove(sequence)
                self.running.append(sequence)
                admitted.append(sequence)
                if not sequence.answer.tokens:
                    sequence.answer.start()
                if self._runner.has_media(sequence):
                    break  # it is read alone in any case, and the next one counts as waiting
        return admitted

    def _fits(self, sequences: list[Sequence]) -> bool:
        """Every sequence is padded to the longest, so that one decides the memory."""
        answers, most = [sequence.answer for sequence in sequences], self._limits.kv_tokens
        longest = max(len(answer.prompt) + answer.limit for answer in answers)
        if len(answers) > self.width or (most and len(answers) * longest > most):
            return False
        # A prompt of one token starts with an empty cache, which only plain layers can batch.
        if any(len(answer.prompt) + len(answer.tokens) == 1 for answer in answers):
            return all(map(kv_cache.is_plain, self._runner.make_cache())) and self.batching == "all"
        return self.batching != "none"

    @cached_property
    def batching(self) -> padding.Batching:
        return "all" if self._limits.proven else padding.batching(self._runner)


class TextEngine:
    """Each step reads prompts for a short while, and then gives every running answer a token."""

    def __init__(
        self,
        runner: ModelRunner,
        make_sequence: MakeSequence,
        limits: Limits,
        drafter: Drafter | None = None,
    ) -> None:
        self._runner, self._make_sequence, self._limits = runner, make_sequence, limits
        prefixes = PrefixCache(limits.prefix_bytes, conversations=limits.conversations)
        self._prefixes = prefixes
        self._prefiller = Prefiller(runner, prefixes, single_pass=limits.single_pass)
        self._queue = _Admission(runner, limits)
        self._batch = (
            SpeculativeBatch(runner, prefixes, drafter) if drafter else Batch(runner, prefixes)
        )
        # Prompts are read in their order, and beside those, short ones that would have to wait.
        self._prefills: dict[str, Iterator[Prefilled | None]] = {}
        self._prefilled: deque[Prefilled] = deque()
        self._decode_seconds = 0.0

    @property
    def has_room(self) -> bool:
        waiting = self._queue.waiting
        media = sum(map(self._runner.has_media, waiting))
        return len(waiting) < self._limits.width and media < _UNREAD_MEDIA

    def submit(self, key: int, request: GenerationRequest) -> None:
        self._queue.waiting.append(self._make_sequence(key, request))

    def cancel(self, key: int) -> None:
        queue = self._queue
        queue.waiting = deque(sequence for sequence in queue.waiting if sequence.key != key)
        for sequence in (sequence for sequence in queue.running if sequence.key == key):
            sequence.answer.done = True  # the next step drops it

    def step(self) -> Events:
        events = self._queue.counted()
        try:
            self._drop_finished()
            self._prefill()
            while self._prefilled and self._batch.can_join:
                self._batch.join(self._prefilled.popleft())
            self._batch.drop_finished()  # those that were cancelled while they were being read
            if self._batch.sequences:
                started = time.perf_counter()
                events += self._batch.step(look_ahead=not self._prefilled)
                self._decode_seconds = time.perf_counter() - started
            self._drop_finished()
        except Exception as error:
            events += self._recover(error)
        return events

    def _prefill(self) -> None:
        lane, is_wanted = "in order", None
        if lane in self._prefills:
            lane, is_wanted = "short", self._prefiller.is_short
        if lane not in self._prefills and (admitted := self._queue.admit(is_wanted)):
            together = len(admitted) > 1 and self._queue.batching == "all"
            self._prefills[lane] = self._prefiller.read(admitted, together=together)
        # Where decoding is slow, it would otherwise take most of the time while the batch fills.
        usual = self._limits.prefill_seconds
        deadline = time.perf_counter() + min(max(usual, self._decode_seconds), 4 * usual)
        while self._prefills:
            lane, prefill = next(iter(self._prefills.items()))
            del self._prefills[lane]
            with suppress(StopIteration):
                if group := next(prefill):
                    self._prefilled.append(group)
                self._prefills[lane] = prefill
            if time.perf_counter() >= deadline:
                break

    def _drop_finished(self) -> None:
        queue = self._queue
        self._batch.drop_finished()
        queue.running = [sequence for sequence in queue.running if not sequence.answer.done]
        if not queue.running:
            self._prefills.clear()
            self._prefilled.clear()
            queue.width = queue.width if queue.waiting else self._limits.width

    def _recover(self, error: Exception) -> Events:
        """Start again with half the batch, in case memory ran out. A lone sequence fails."""
        queue = self._queue
        stopped = [sequence for sequence in queue.running if not sequence.answer.done]
        queue.running = []
        for part in (self._batch, self._prefills, self._prefilled, self._prefixes):
            part.clear()
        if len(stopped) == 1:
            queue.width = self._limits.width
            return [(stopped[0].key, as_failure(error))]
        queue.waiting.extendleft(reversed(stopped))
        queue.width = max(1, len(stopped) // 2)
        return []
