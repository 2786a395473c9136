"""One model on a thread of its own, so that its load and its long steps delay no other model.

An MLX stream, on Metal as on the CPU, works only on the thread that made it. Everything that
touches a model's arrays, from its load to its release, therefore happens on that one thread.
"""

import queue
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.usage import mark_used
from mlxk.core.progress import notices
from mlxk.engine.base import is_partial
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from mlxk.engine.scheduler import Scheduler
from mlxk.engine.wire import Ready
from mlxk.server.log import log

WHOLE = -1
"""The index of an event about a whole request, which is `Ready` or the `Failure` to load."""


@dataclass(eq=False)
class EngineRequest:
    """The jobs of one HTTP request. Another thread calls `deliver` with a job's index and event.

    Any thread may set `cancelled`.
    """

    model: ModelFolder
    jobs: Sequence[object]
    deliver: Callable[[int, object], None]
    partials: bool = False
    cancelled: bool = False


_Scheduler = Scheduler[tuple[EngineRequest, int], object, object]


class ModelWorker:
    """`run` is the model's thread, and calls `notify` when it has loaded, failed or become idle."""

    def __init__(self, model: ModelFolder, needed_bytes: int, notify: Callable[[], None]) -> None:
        self.model, self.needed_bytes = model, needed_bytes
        self.is_loaded = self.has_failed = False
        self.running = self.waiting = 0
        self.last_busy = time.monotonic()
        self._notify = notify
        self._inbox: queue.SimpleQueue[EngineRequest | None] = queue.SimpleQueue()
        self._warnings: list[str] = []
        # Each counter has one writer, so `is_idle` needs no lock.
        self._submitted = self._received = self._finished = 0

    @property
    def is_idle(self) -> bool:
        return self._finished == self._submitted

    def submit(self, request: EngineRequest) -> None:
        self._submitted += 1
        self._inbox.put(request)

    def stop(self) -> None:
        """Make `run` return. The worker must be idle or have failed."""
        self._inbox.put(None)

    def run(self, options: EngineOptions) -> None:
        from mlxk.engine import device

        if failure := self._run_engine(options):
            self.has_failed = True
            self._notify()
            while request := self._inbox.get():
                request.deliver(WHOLE, failure)
        device.release()

    def _run_engine(self, options: EngineOptions) -> Failure | None:
        scheduler = None
        try:
            scheduler = self._load(options)
            while self._receive(scheduler, options):
                self._step(scheduler)
        except BaseException as error:  # A panic in a Rust library is no `Exception`.
            cause = as_failure(error if isinstance(error, Exception) else RuntimeError(error))
            # A new failure has no traceback, which would keep the model in memory.
            failure = Failure(cause.type, cause.message, **cause.details)
            for request, index in scheduler.tags() if scheduler else ():
                request.deliver(index, failure)
            return failure
        return None

    def _load(self, options: EngineOptions) -> _Scheduler:
        started, listener = time.perf_counter(), notices.listener
        notices.listener = self._warnings.append  # The pool loads one model at a time.
        try:
            engine = load_engine(self.model, options)
        finally:
            notices.listener = listener
        if kept := options.max_kv_size:
            cause = f"the server's --max-kv-size keeps {kept:,} tokens"
            self._warnings.append(f"{cause}, so the model forgets the start of a longer prompt")
        for message in self._warnings:
            notices.warning(message)
        log("loaded", model=self.model.name, seconds=round(time.perf_counter() - started, 3))
        self.is_loaded = True
        self._notify()
        return _Scheduler(engine)

    def _receive(self, scheduler: _Scheduler, options: EngineOptions) -> bool:
        """Take what has arrived, and wait only if there is nothing to do. False means stop."""
        wait = not scheduler.unfinished
        with suppress(queue.Empty):
            while request := self._inbox.get(block=wait):
                wait = False
                self._received += 1
                if not request.cancelled:
                    self._accept(scheduler, request, options)
            return False
        return True

    def _accept(
        self, scheduler: _Scheduler, request: EngineRequest, options: EngineOptions
    ) -> None:
        mark_used(request.model)
        request.deliver(WHOLE, Ready.of(request.model, options, self._warnings))
        for index, job in enumerate(request.jobs):
            for (refused, place), failure in scheduler.add((request, index), job):
                refused.deliver(place, failure)

    def _step(self, scheduler: _Scheduler) -> None:
        scheduler.abort(lambda tag: tag[0].cancelled)
        self.running, self.waiting = scheduler.running, scheduler.waiting
        for (request, index), event in scheduler.step():
            if request.partials or not is_partial(event):
                request.deliver(index, event)
        if not scheduler.unfinished:
            self.running = self.waiting = 0
            self.last_busy, self._finished = time.monotonic(), self._received
            self._notify()
