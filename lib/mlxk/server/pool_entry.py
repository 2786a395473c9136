"""One loaded model, and the orders that it is working on."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlxk.core.errors import as_failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import Engine, is_partial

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
    def __init__(self, name: str, engine: Engine, needed_bytes: int) -> None:
        self.name, self.needed_bytes = name, needed_bytes
        self.last_busy = time.monotonic()
        self._engine = engine
        self._waiting: deque[tuple[EngineRequest, int]] = deque()
        self._running: dict[int, tuple[EngineRequest, int]] = {}
        self._keys = itertools.count()

    @property
    def jobs(self) -> int:
        return len(self._waiting) + len(self._running)

    def accept(self, order: EngineRequest) -> None:
        self.last_busy = time.monotonic()
        self._waiting.extend((order, index) for index in range(len(order.requests)))

    def advance(self) -> None:
        for key in [key for key, (order, _) in self._running.items() if order.cancelled]:
            self._engine.cancel(key)
            del self._running[key]
        self._submit()
        for key, event in self._engine.step() if self._running else ():
            order, index = self._running[key] if is_partial(event) else self._running.pop(key)
            if order.partials or not is_partial(event):
                order.deliver(index, event)
        self.last_busy = time.monotonic()

    def _submit(self) -> None:
        while self._waiting and (self._engine.has_room or self._waiting[0][0].cancelled):
            order, index = self._waiting.popleft()
            if order.cancelled:
                continue
            try:
                self._engine.submit(key := next(self._keys), order.requests[index])
                self._running[key] = order, index
            except Exception as error:
                order.deliver(index, as_failure(error))

    def fail(self, error: Exception) -> None:
        for order, index in (*self._running.values(), *self._waiting):
            order.deliver(index, as_failure(error))
