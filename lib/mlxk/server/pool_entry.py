"""One loaded model, and the orders that it is working on."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlxk.core.errors import as_failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import Engine, is_partial
from mlxk.engine.scheduler import Scheduler

WHOLE = -1
"""The index of an event about the whole order: `Ready`, or the `Failure` to load."""


@dataclass(eq=False)
class EngineRequest:
    """One client's jobs. The engine's thread calls `deliver` with a job's index and an event.

    Any thread may set `cancelled`.
    """

    model: ModelFolder
    requests: Sequence[Any]
    deliver: Callable[[int, Any], None]
    partials: bool = False
    cancelled: bool = False


class PoolEntry:
    def __init__(self, name: str, engine: Engine[Any, Any], needed_bytes: int) -> None:
        self.name, self.needed_bytes = name, needed_bytes
        self.last_busy = time.monotonic()
        self._scheduler = Scheduler[tuple[EngineRequest, int], object, object](engine)

    @property
    def jobs(self) -> int:
        return self._scheduler.unfinished

    def accept(self, order: EngineRequest) -> None:
        self.last_busy = time.monotonic()
        for index, request in enumerate(order.requests):
            for (refused, place), failure in self._scheduler.add((order, index), request):
                refused.deliver(place, failure)

    def advance(self) -> None:
        self._scheduler.abort(lambda tag: tag[0].cancelled)
        for (order, index), event in self._scheduler.step():
            if order.partials or not is_partial(event):
                order.deliver(index, event)
        self.last_busy = time.monotonic()

    def fail(self, error: Exception) -> None:
        for order, index in self._scheduler.tags():
            order.deliver(index, as_failure(error))
