"""Between the routes and the engines' thread: the bounded queue, and clients that hang up."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import is_partial
from mlxk.server.engine_loop import EngineLoop
from mlxk.server.errors import Refusal
from mlxk.server.model_registry import ModelRegistry
from mlxk.server.pool_entry import WHOLE, EngineRequest


class ResponseStream:
    """One request's jobs, from the time that they are ordered until its connection is done."""

    def __init__(self, http: Request, model: ModelFolder, jobs: Sequence[Any], partials: bool):
        loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[tuple[int, Any] | None] = asyncio.Queue()
        self._unfinished = len(jobs) + 1  # `Ready` comes first
        self._log = http.state.log
        events = self._events  # not `self`, or the jobs' images would wait for the cycle collector

        def deliver(index: int, event: Any) -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(events.put_nowait, (index, event))

        self.order = EngineRequest(model, jobs, deliver, partials)

    @property
    def is_over(self) -> bool:
        return not self._unfinished

    async def watch(self, http: Request) -> None:
        """The server reports a disconnect also when the response is complete."""
        while (await http.receive())["type"] != "http.disconnect":
            pass
        self.order.cancelled = True
        self._events.put_nowait(None)

    def fail(self, failure: Failure) -> None:
        self.order.cancelled = True
        self._events.put_nowait((WHOLE, failure))

    async def next(self) -> tuple[int, Any]:
        if (pair := await self._events.get()) is None:
            raise ClientDisconnect
        index, event = pair
        self._unfinished -= not is_partial(event)
        if isinstance(event, Failure):
            self._log["error"] = event.type
            self._unfinished *= index != WHOLE
        return pair

    async def events(self) -> AsyncIterator[tuple[int, Any]]:
        """Those of the jobs. The first failure is raised."""
        while not self.is_over:
            index, event = await self.next()
            if isinstance(event, Failure):
                raise event
            if index != WHOLE:
                yield index, event

    async def results(self) -> list[Any]:
        results = {index: event async for index, event in self.events()}
        return [results[index] for index in sorted(results)]


class RequestQueue:
    def __init__(self, host: EngineLoop, registry: ModelRegistry, most: int) -> None:
        self.host, self.registry, self._most = host, registry, most
        self.open: dict[asyncio.Task[None], ResponseStream] = {}

    async def model(self, http: Request, name: object, kinds: Any) -> ModelFolder:
        model = await asyncio.to_thread(self.registry.find, name, kinds)
        http.state.log["model"] = model.name
        return model

    def require_room(self) -> None:
        if len(self.open) >= self._most:
            message = f"{self._most} requests are in progress; try again, or raise --max-queue"
            raise Refusal(429, "model_in_use", message)

    def order(
        self, http: Request, model: ModelFolder, jobs: Sequence[Any], *, partials: bool = False
    ) -> ResponseStream:
        """The request's body must have been read."""
        self.require_room()
        exchange = ResponseStream(http, model, jobs, partials)
        watcher = asyncio.create_task(exchange.watch(http))
        self.open[watcher] = exchange
        watcher.add_done_callback(self.open.pop)
        self.host.submit(exchange.order)
        return exchange


def queue_of(http: Request) -> RequestQueue:
    request_queue: RequestQueue = http.app.state.request_queue
    return request_queue
