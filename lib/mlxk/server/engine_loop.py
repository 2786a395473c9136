"""The one thread on which all engines run. MLX's streams belong to the thread that made them."""

import contextlib
import queue
import threading
from collections import deque

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.usage import mark_used
from mlxk.engine.wire import Ready
from mlxk.server.model_pool import ModelPool, PoolOptions
from mlxk.server.pool_entry import WHOLE, EngineRequest

_IDLE_CHECK = 0.5


class EngineLoop:
    def __init__(self, policy: PoolOptions) -> None:
        self._pool = ModelPool(policy)
        self._inbox: queue.SimpleQueue[EngineRequest] = queue.SimpleQueue()
        self._unplaced: deque[EngineRequest] = deque()
        self._thread = threading.Thread(target=self._run, name="engines", daemon=True)
        self._thread.start()

    def submit(self, order: EngineRequest) -> None:
        self._inbox.put(order)

    def preload(self, model: ModelFolder) -> None:
        outcome: queue.SimpleQueue[Ready | Failure] = queue.SimpleQueue()
        self.submit(EngineRequest(model, [], lambda _, event: outcome.put(event)))
        if isinstance(event := outcome.get(), Failure):
            raise event

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def loaded(self) -> list[dict[str, str | int]]:
        residents = list(self._pool.residents.values())
        return [{"name": resident.name, "jobs": resident.jobs} for resident in residents]

    def _run(self) -> None:
        while True:
            self._receive()
            self._place()
            self._advance()
            self._pool.unload_idle()

    def _receive(self) -> None:
        """Take what has arrived, and wait for it only when there is nothing else to do."""
        idle = not self._unplaced and not any(r.jobs for r in self._pool.residents.values())
        with contextlib.suppress(queue.Empty):
            while True:
                self._unplaced.append(self._inbox.get(block=idle, timeout=_IDLE_CHECK))
                idle = False

    def _place(self) -> None:
        """In turn: orders for a busy model must not keep another out of memory for ever."""
        while self._unplaced:
            order = self._unplaced[0]
            try:
                if not order.cancelled:
                    if not (resident := self._pool.resident(order.model)):
                        return
                    mark_used(order.model)
                    order.deliver(WHOLE, Ready.of(order.model))
                    resident.accept(order)
                    del resident  # or unloading it for the next order would free nothing
            except Exception as error:
                order.deliver(WHOLE, as_failure(error))
            self._unplaced.popleft()

    def _advance(self) -> None:
        for identity, resident in list(self._pool.residents.items()):
            try:
                if resident.jobs:
                    resident.advance()
            except Exception as error:  # the engine's state is unknown; it is loaded afresh
                resident.fail(error)
                self._pool.unload(identity, "error")
