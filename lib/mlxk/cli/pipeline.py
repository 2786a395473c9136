"""Runs jobs as they arrive and yields their outcomes in input order, keeping the engine busy."""

import queue
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.sink import Outcome, Relayed
from mlxk.core.errors import Failure, as_failure
from mlxk.engine.base import LoadedModel, is_partial
from mlxk.engine.scheduler import Scheduler
from mlxk.output.progress import Bar

Request = TypeVar("Request")
Event = TypeVar("Event")

_READ_AHEAD = 512
_WINDOW = 2048
"""The number of results that may wait for an earlier, slower job."""


class JobHandler(ABC, Generic[Request, Event]):
    """What one tool does with a job, before and after the engine. An exception fails the job."""

    @abstractmethod
    def load(self) -> LoadedModel[Request, Event]:
        """Load the model. This is called once, for the first good job, and may fail the run."""

    @abstractmethod
    def request(self, job: Job) -> Request:
        """Build the engine's request for a job."""

    @abstractmethod
    def outcomes(
        self, job: Job, model: LoadedModel[Request, Event], request: Request, event: Event
    ) -> Iterable[Outcome]:
        """Turn an event, partial or final, into what is written. Calls come in input order."""

    def failure(self, job: Job, error: Exception) -> Failure:
        """Describe why a job failed."""
        return job.blame(error)

    def release(self, request: Request) -> None:
        """Free what a request holds, such as an open file, when its job has ended."""


@dataclass(eq=False)
class _Slot(Generic[Request, Event]):
    """A job that went to the engine, with the events that wait for it to be the oldest."""

    job: Job
    request: Request
    model: LoadedModel[Request, Event]
    scheduler: Scheduler["_Slot[Request, Event]", Request, Event]
    events: deque[Event | Failure] = field(default_factory=deque)


class _Arrivals:
    """Reads the input on a thread of its own, so that a job never waits for the next one."""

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


class _Pipeline(Generic[Request, Event]):
    def __init__(self, jobs: Iterable[JobInput], handler: JobHandler[Request, Event]) -> None:
        self.arrivals = _Arrivals(jobs)
        self.order: deque[_Slot[Request, Event] | Failure | Relayed] = deque()
        self._handler = handler
        self._scheduler: Scheduler[_Slot[Request, Event], Request, Event] | None = None

    @cached_property
    def _model(self) -> LoadedModel[Request, Event]:
        return self._handler.load()

    def fill(self) -> None:
        while len(self.order) < _WINDOW and (not self._scheduler or self._scheduler.has_room):
            if self.order and not (self._scheduler and self._scheduler.unfinished):
                return  # Nothing is running. Write what waits before a load can fail or take long.
            if (job := self.arrivals.take(wait=not self.order)) is None:
                return
            self.order.append(self._submit(job) if isinstance(job, Job) else job)

    def _submit(self, job: Job) -> _Slot[Request, Event] | Failure:
        try:
            request = self._handler.request(job)
        except Exception as error:
            return self._handler.failure(job, error)
        self._scheduler = self._scheduler or Scheduler(self._model.engine)
        slot = _Slot(job, request, self._model, self._scheduler)
        for refused, failure in self._scheduler.add(slot, request):
            refused.events.append(failure)
        return slot

    def advance(self) -> None:
        for slot, event in self._scheduler.step() if self._scheduler else ():
            slot.events.append(event)

    def drain(self, slot: _Slot[Request, Event]) -> Generator[Outcome, None, bool]:
        """Yield the outcomes of the events that have come, and return whether the job ended."""
        try:
            while slot.events:
                if isinstance(event := slot.events.popleft(), Failure):
                    raise event
                yield from self._handler.outcomes(slot.job, slot.model, slot.request, event)
                if not is_partial(event):
                    break
            else:
                return False
        except Exception as error:
            slot.scheduler.abort(lambda other: other is slot)
            yield self._handler.failure(slot.job, error)
        self._handler.release(slot.request)
        return True


def run_jobs(
    jobs: Iterable[JobInput], handler: JobHandler[Request, Event], *, show_progress: bool
) -> Iterator[Outcome]:
    """Yield the outcomes of each job in input order, those of the oldest job as they come."""
    pipeline = _Pipeline(jobs, handler)
    order = pipeline.order
    with Bar("done", " jobs", wanted=show_progress) as bar:
        while order or not pipeline.arrivals.ended:
            pipeline.fill()
            pipeline.advance()
            while order:
                if not isinstance(oldest := order[0], _Slot):
                    yield oldest
                elif not (yield from pipeline.drain(oldest)):
                    break
                order.popleft()
                bar.advance(1)
