"""Jobs as they arrive to results in input order, with the engine kept busy in between."""

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.sink import Streamed
from mlxk.core.errors import Failure, as_failure
from mlxk.engine.base import LoadedModel, is_partial
from mlxk.output.progress import Bar

_READ_AHEAD = 512
_WINDOW = 2048
"""Results that may wait for an earlier, slower job."""


@dataclass(frozen=True)
class Stages:
    """`start` runs once, for the first good job. If it fails, so does the run."""

    request: Callable[[Job], Any]
    start: Callable[[], LoadedModel]
    result: Callable[[Job, LoadedModel, Any, Any], Any]


@dataclass
class _Slot:
    key: int = 0
    outcome: Any = None
    job: Job | None = None
    request: Any = None
    unshown: str = ""


class _Arrivals:
    """Reads on a thread of its own, so that a job never waits for the next one."""

    def __init__(self, jobs: Iterable[JobInput]) -> None:
        self.ended = False
        self._queue: queue.Queue[JobInput | None] = queue.Queue(_READ_AHEAD)
        threading.Thread(target=self._read, args=(jobs,), daemon=True).start()

    def _read(self, jobs: Iterable[JobInput]) -> None:
        try:
            for job in jobs:
                self._queue.put(job)
        except Exception as error:
            self._queue.put(as_failure(error))
        self._queue.put(None)

    def take(self, *, wait: bool) -> JobInput | None:
        try:
            job = None if self.ended else self._queue.get(block=wait)
        except queue.Empty:
            return None
        self.ended = job is None
        return job


class _Pipeline:
    def __init__(self, jobs: Iterable[JobInput], stages: Stages) -> None:
        self.arrivals = _Arrivals(jobs)
        self.order: deque[_Slot] = deque()
        self._stages = stages
        self._model: LoadedModel | None = None
        self._running: dict[int, _Slot] = {}
        self._keys = itertools.count()

    def fill(self) -> None:
        while len(self.order) < _WINDOW and (not self._model or self._model.engine.has_room):
            if self.order and not self._running:
                return  # errors alone: write them before the model's load can fail or take long
            if (job := self.arrivals.take(wait=not self.order)) is None:
                return
            self.order.append(self._submit(job) if isinstance(job, Job) else _Slot(outcome=job))

    def _submit(self, job: Job) -> _Slot:
        try:
            slot = _Slot(next(self._keys), None, job, self._stages.request(job))
        except Exception as error:
            return _Slot(outcome=job.blame(error))
        self._model = self._model or self._stages.start()
        try:
            self._model.engine.submit(slot.key, slot.request)
        except Exception as error:
            return _Slot(outcome=job.blame(error))
        self._running[slot.key] = slot
        return slot

    def advance(self) -> None:
        if not (self._model and self._running):
            return
        for key, event in self._model.engine.step():
            if is_partial(event):
                self._running[key].unshown += event.text
                continue
            slot = self._running.pop(key)
            assert slot.job
            try:
                if isinstance(event, Failure):
                    raise event
                slot.outcome = self._stages.result(slot.job, self._model, slot.request, event)
            except Exception as error:
                slot.outcome = slot.job.blame(error)
            slot.request = None


def in_order(jobs: Iterable[JobInput], stages: Stages, *, show_progress: bool) -> Iterator[Any]:
    """One outcome for each input, and before it any text of the oldest job as it comes."""
    pipeline = _Pipeline(jobs, stages)
    order = pipeline.order
    with Bar("done", " jobs", wanted=show_progress) as bar:
        while order or not pipeline.arrivals.ended:
            pipeline.fill()
            pipeline.advance()
            while order and order[0].outcome is not None:
                yield order.popleft().outcome
                bar.advance(1)
            if order and order[0].unshown:
                yield Streamed(order[0].unshown)
                order[0].unshown = ""
