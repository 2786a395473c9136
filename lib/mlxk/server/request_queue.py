"""Connects the routes to the model pool. It bounds the open requests and notices hang-ups."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar, cast

from fastapi import Request
from starlette.requests import ClientDisconnect

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import is_partial
from mlxk.engine.tasks import Task
from mlxk.engine.wire import Ready
from mlxk.server import metrics
from mlxk.server.errors import Refusal, for_client
from mlxk.server.model_pool import ModelPool
from mlxk.server.model_registry import ModelRegistry
from mlxk.server.model_worker import WHOLE, EngineRequest

Job = TypeVar("Job")
Result = TypeVar("Result")


class ResponseStream(Generic[Result]):
    """The events of one request's jobs, from their submission until its connection is done."""

    def __init__(self, http: Request, model: ModelFolder, jobs: Sequence[object], partials: bool):
        loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[tuple[int, object] | None] = asyncio.Queue()
        self._unfinished = len(jobs) + 1  # `Ready` comes first.
        self._http = http
        events = self._events  # With `self`, the jobs' images would wait for the cycle collector.

        def deliver(index: int, event: object) -> None:
            metrics.count_event(model.name, event)
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(events.put_nowait, (index, event))

        self.request = EngineRequest(model, jobs, deliver, partials)

    @property
    def is_over(self) -> bool:
        return not self._unfinished

    async def watch(self) -> None:
        """Cancel the jobs at a disconnect, which is also reported after a complete response."""
        while (await self._http.receive())["type"] != "http.disconnect":
            pass
        self.request.cancelled = True
        self._events.put_nowait(None)

    def fail(self, failure: Failure) -> None:
        self.request.cancelled = True
        self._events.put_nowait((WHOLE, failure))

    async def next(self) -> tuple[int, Result | Ready | Failure]:
        if (pair := await self._events.get()) is None:
            raise ClientDisconnect
        index, event = pair
        self._unfinished -= not is_partial(event)
        if not isinstance(event, Failure):
            return index, cast("Result | Ready", event)
        self._http.state.log["error"] = event.type
        if index == WHOLE:
            self._unfinished = 0
        return index, for_client(event, self._http.scope)

    async def events(self) -> AsyncIterator[tuple[int, Result]]:
        """Yield each job's index and events. The first failure is raised."""
        while not self.is_over:
            index, event = await self.next()
            if isinstance(event, Failure):
                raise event
            if not isinstance(event, Ready):
                yield index, event

    async def results(self) -> list[Result]:
        """Wait for the last event of each job."""
        results = {index: event async for index, event in self.events()}
        return [results[index] for index in sorted(results)]


class RequestQueue:
    def __init__(self, pool: ModelPool, registry: ModelRegistry, most: int) -> None:
        self.pool, self.registry, self._most = pool, registry, most
        self.open: dict[asyncio.Task[None], ResponseStream[object]] = {}
        self.last_active = time.monotonic()

    async def model(self, http: Request, name: object, task: Task[Job, Result]) -> ModelFolder:
        """Find the model that a request names, and check that it does this task."""
        model = await asyncio.to_thread(self.registry.find_for, task, name)
        http.state.log["model"] = model.name
        return model

    def require_room(self) -> None:
        if len(self.open) >= self._most:
            remedy = "try again, or see mlxk-serve --max-queue"
            raise Refusal(429, "model_in_use", f"{self._most} requests are in progress; {remedy}")

    def submit(
        self,
        http: Request,
        task: Task[Job, Result],
        model: ModelFolder,
        jobs: Sequence[Job],
        *,
        partials: bool = False,
    ) -> ResponseStream[Result]:
        """Start the jobs, whose types `task` gives. The request's body must have been read."""
        self.require_room()
        stream = ResponseStream[Result](http, model, jobs, partials)
        watcher = asyncio.create_task(stream.watch())
        self.open[watcher] = cast("ResponseStream[object]", stream)
        watcher.add_done_callback(self._close)
        self.pool.submit(stream.request)
        return stream

    def _close(self, watcher: asyncio.Task[None]) -> None:
        del self.open[watcher]
        self.last_active = time.monotonic()


def queue_of(http: Request) -> RequestQueue:
    request_queue: RequestQueue = http.app.state.request_queue
    return request_queue
