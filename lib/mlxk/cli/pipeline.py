"""Runs jobs as they arrive and yields their outcomes in input order, keeping the engine busy."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, TypeVar

from mlxk.cli.fingerprint import fingerprint
from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.job_handler import JobHandler
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.engine.base import LoadedModel, ModelIdentity, is_partial
from mlxk.engine.scheduler import Scheduler
from mlxk.output.envelope import Relayed
from mlxk.output.progress import Bar

if TYPE_CHECKING:  # A run without --resume is spared the import.
    from mlxk.cli.resume import ResumeFile, Reuse

Request = TypeVar("Request")
Event = TypeVar("Event")

_READ_AHEAD = 512
_WINDOW = 2048
"""The number of results that may wait for an earlier, slower job."""


@dataclass(eq=False, repr=False)
class _Slot(Generic[Request, Event]):
    """A job that went to the engine, with the events that wait for it to be the oldest."""

    job: Job
    request: Request
    model: LoadedModel[Request, Event]
    scheduler: Scheduler[_Slot[Request, Event], Request, Event]
    events: deque[Event | Failure] = field(default_factory=deque)


class _Arrivals:
    """Reads the input on a thread of its own, so that a job never waits for the next one."""

    def __init__(self, jobs: Iterable[JobInput]) -> None:
        self.ended = False
        self.error: Exception | None = None
        self._queue: queue.Queue[JobInput | None] = queue.Queue(_READ_AHEAD)
        threading.Thread(target=self._read, args=(jobs,), daemon=True).start()

    def _read(self, jobs: Iterable[JobInput]) -> None:
        try:
            for job in jobs:
                self._queue.put(job)
        except Exception as error:
            self.error = error
        self._queue.put(None)

    def take(self, *, wait: bool) -> JobInput | None:
        try:
            job = None if self.ended else self._queue.get(block=wait)
        except queue.Empty:
            return None
        self.ended = job is None
        return job


class _Pipeline(Generic[Request, Event]):
    def __init__(self, handler: JobHandler[Request, Event], resume_file: ResumeFile | None) -> None:
        self.order: deque[_Slot[Request, Event] | Reuse | Failure | Relayed] = deque()
        self._handler, self._resume_file = handler, resume_file
        self._scheduler: Scheduler[_Slot[Request, Event], Request, Event] | None = None

    @cached_property
    def _model(self) -> LoadedModel[Request, Event]:
        return self._handler.load()

    @cached_property
    def _identity(self) -> ModelIdentity:
        """A run that finds all its jobs done never loads the model."""
        try:
            known = self._handler.identify() if self._resume_file else None
            return known or self._model.identity
        except Failure as failure:
            name = failure.details.get("name") if failure.type == "model_not_found" else None
            if not (name and self._resume_file and self._resume_file.has_unfingerprinted(name)):
                raise
            return ModelIdentity(name, None, "")  # Such results need only the model's name.

    def fill(self, arrivals: _Arrivals) -> None:
        while len(self.order) < _WINDOW and (not self._scheduler or self._scheduler.has_room):
            if self.order and not (self._scheduler and self._scheduler.unfinished):
                return  # Nothing is running. Write what waits before a load can fail or take long.
            if (job := arrivals.take(wait=not self.order)) is None:
                return
            if self._resume_file and isinstance(job, Relayed):
                self._resume_file.input.add_failed(job.record)
            elif self._resume_file and isinstance(job, Failure):
                self._resume_file.input.add_unreadable(job.details.get("id"))
            self.order.append(self._start(job) if isinstance(job, Job) else job)

    def _start(self, job: Job) -> _Slot[Request, Event] | Reuse | Failure:
        handler, resume_file = self._handler, self._resume_file
        if resume_file:
            resume_file.input.add(job)
        try:
            request = handler.request(job)
        except Exception as error:
            return handler.failure(job, error)
        model = self._identity
        try:
            recipe = handler.recipe(request)
            job = job._replace(fingerprint=fingerprint(job, recipe, model))
            accepts = partial(handler.accepts, job, request)
            if resume_file and (reuse := resume_file.find(job, model.name, model.hash, accepts)):
                handler.release(request)
                return reuse
            handler.admit(job, request)
        except Exception as error:
            handler.release(request)
            return handler.failure(job, error)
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
    jobs: Iterable[JobInput],
    handler: JobHandler[Request, Event],
    *,
    resume_file: ResumeFile | None,
    show_progress: bool,
) -> Iterator[Outcome]:
    """Yield the outcomes of each job in input order, those of the oldest job as they come."""
    arrivals, pipeline = _Arrivals(jobs), _Pipeline(handler, resume_file)
    order, count = pipeline.order, 0
    with Bar("done", " jobs", wanted=show_progress) as bar:
        while order or not arrivals.ended:
            pipeline.fill(arrivals)
            pipeline.advance()
            while order:
                if isinstance(oldest := order[0], _Slot):
                    if not (yield from pipeline.drain(oldest)):
                        break
                elif isinstance(oldest, Failure | Relayed):
                    yield oldest
                elif resume_file and (record := resume_file.keep(oldest)):
                    yield Relayed(record)
                order.popleft()
                count += 1
                bar.advance(1)
    if arrivals.error:
        raise arrivals.error
    if not count:
        handler.check_model()
    if resume_file:
        resume_file.finish()
