"""Keeps as many models loaded as memory holds, and passes each request to its model's worker."""

import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import files_digest
from mlxk.engine.load import require_runnable
from mlxk.engine.memory_plan import fit, loaded_footprint
from mlxk.engine.options import EngineOptions
from mlxk.engine.tasks import GENERATE
from mlxk.server.log import log
from mlxk.server.model_worker import WHOLE, EngineRequest, ModelWorker

_IDLE_CHECK_SECONDS = 0.5
_MOST_MODELS = 64

_Key = tuple[Path, str]
"""A folder and the digest of its files, since a folder that was edited holds another model."""


@dataclass(frozen=True)
class PoolOptions:
    """`generation` is for text and vision models, and its draft model for those in `drafted`.

    An `idle_timeout` of 0 is none.
    """

    idle_timeout: float = 0
    memory_limit: int | None = None
    generation: EngineOptions = EngineOptions()
    drafted: frozenset[str] = frozenset()

    def for_model(self, model: ModelFolder) -> EngineOptions:
        if traits.kind(model) not in GENERATE.kinds:
            return EngineOptions()
        if model.name in self.drafted:
            return self.generation
        return self.generation._replace(draft_model=None)


class ModelPool:
    """One thread makes all decisions, and never waits for a load or a step.

    Models load one at a time, because each plans with the memory that the others have left.
    """

    def __init__(self, options: PoolOptions) -> None:
        self.options = options
        self._workers = _Workers(options, lambda: self._inbox.put(None))
        self._inbox: queue.SimpleQueue[tuple[_Key, EngineRequest] | None] = queue.SimpleQueue()
        self._unplaced: list[tuple[_Key, EngineRequest]] = []
        self._thread = threading.Thread(target=self._run, name="pool", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def loaded(self) -> list[ModelWorker]:
        return [worker for worker in list(self._workers.by_key.values()) if worker.is_loaded]

    def submit(self, request: EngineRequest) -> None:
        self._inbox.put(((request.model.path, files_digest(request.model)), request))

    def preload(self, model: ModelFolder) -> None:
        outcome: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.submit(EngineRequest(model, [], lambda _, event: outcome.put(event)))
        if isinstance(event := outcome.get(), Failure):
            raise event

    def _run(self) -> None:
        while True:
            self._receive()
            self._workers.unload_unwanted()
            self._place()

    def _receive(self) -> None:
        with suppress(queue.Empty):
            if entry := self._inbox.get(timeout=_IDLE_CHECK_SECONDS):
                self._unplaced.append(entry)

    def _place(self) -> None:
        """A request that waits for memory holds up all later ones, or it might wait for ever."""
        left, is_blocked = [], False
        for key, request in self._unplaced:
            if request.cancelled:
                continue
            try:
                if not (is_blocked or key in self._workers.by_key or self._workers.is_loading):
                    is_blocked = not self._workers.load(key, request.model)
            except Exception as error:
                request.deliver(WHOLE, as_failure(error))
                continue
            if not is_blocked and (worker := self._workers.by_key.get(key)):
                worker.submit(request)
            else:
                left.append((key, request))
        self._unplaced = left


class _Workers:
    """The workers and their memory. The least recently used idle model is unloaded first."""

    def __init__(self, options: PoolOptions, notify: Callable[[], None]) -> None:
        self.by_key: dict[_Key, ModelWorker] = {}
        self._options, self._notify = options, notify
        # Threads are reused, because MLX keeps a stream for each and Metal limits their number.
        self._threads = ThreadPoolExecutor(_MOST_MODELS, "model")
        self._runs: dict[_Key, Future[None]] = {}

    @property
    def is_loading(self) -> bool:
        return not all(worker.is_loaded for worker in self.by_key.values())

    def load(self, key: _Key, model: ModelFolder) -> bool:
        """Start to load a model, unless busy models hold the memory that it needs."""
        require_runnable(model)
        options = self._options.for_model(model)
        for older in [other for other in self._idle() if other[0] == model.path]:
            self._unload(older, "changed")
        # It is planned as if it were alone, so that nothing is unloaded for one that cannot fit.
        # The server's runtime is there already, and is no part of --memory-limit.
        sizes = loaded_footprint(model, options)
        plan = fit(model, sizes, self._room() + self._taken() + sizes.runtime, force=False)
        while self.by_key and (self._room() < plan.model_bytes or len(self.by_key) == _MOST_MODELS):
            if not (idle := self._idle()):
                return False
            self._unload(min(idle, key=idle.__getitem__), "memory")
        options = options._replace(memory_limit=self._room() + sizes.runtime, conversations=True)
        worker = self.by_key[key] = ModelWorker(model, plan.model_bytes, self._notify)
        self._runs[key] = self._threads.submit(worker.run, options)
        return True

    def unload_unwanted(self) -> None:
        for key in [key for key, worker in self.by_key.items() if worker.has_failed]:
            self._unload(key, "error")
        for key, since in self._idle().items():
            if 0 < self._options.idle_timeout < time.monotonic() - since:
                self._unload(key, "idle")
            elif not os.path.exists(key[0]):
                self._unload(key, "removed")

    def _unload(self, key: _Key, reason: str) -> None:
        worker = self.by_key.pop(key)
        worker.stop()
        wait([self._runs.pop(key)])
        if worker.is_loaded:
            log("unloaded", model=worker.model.name, reason=reason)

    def _idle(self) -> dict[_Key, float]:
        return {key: worker.last_busy for key, worker in self.by_key.items() if worker.is_idle}

    def _taken(self) -> int:
        return sum(worker.needed_bytes for worker in self.by_key.values())

    def _room(self) -> int:
        from mlxk.engine import device

        limit = self._options.memory_limit
        return device.available_bytes() if limit is None else limit - self._taken()
