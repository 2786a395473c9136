"""Which models stay loaded: as many as memory holds, the least recently used going first."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.memory import footprint
from mlxk.engine.load import load_engine, require_runnable
from mlxk.engine.memory_plan import fit
from mlxk.engine.options import EngineOptions
from mlxk.engine.tasks import GENERATE
from mlxk.server.pool_entry import PoolEntry


@dataclass(frozen=True)
class PoolOptions:
    """`log` takes an event's name, and its fields as keywords. An `idle_timeout` of 0 is none."""

    batch_size: int
    memory_limit: int | None
    idle_timeout: float
    log: Callable[..., None]


class ModelPool:
    def __init__(self, policy: PoolOptions) -> None:
        self._policy = policy
        self.residents: dict[Any, PoolEntry] = {}

    def resident(self, model: ModelFolder) -> PoolEntry | None:
        """Loaded if need be. None while the memory that it needs is in use for other jobs."""
        # A folder that was edited or replaced is another model.
        files = [(name, s.st_size, s.st_mtime_ns) for name, s in model.files.items() if s]
        identity = (model.path, *sorted(files))
        if identity not in self.residents:
            require_runnable(model)
            if (needed_bytes := self._make_room(model)) is None:
                return None
            started = time.perf_counter()
            options = EngineOptions(memory_limit=self._room())
            if traits.kind(model) in GENERATE.kinds:
                options = replace(options, batch_size=self._policy.batch_size)
            engine = load_engine(model, options)
            self.residents[identity] = PoolEntry(model.name, engine, needed_bytes)
            seconds = round(time.perf_counter() - started, 3)
            self._policy.log("loaded", model=model.name, seconds=seconds)
        return self.residents[identity]

    def _make_room(self, model: ModelFolder) -> int | None:
        from mlxk.engine import device

        # Planned as if it were alone, so that nothing is unloaded for a model that cannot fit.
        everything = self._room() + self._taken()
        plan = fit(model, footprint(model), everything, cpu=device.on_cpu(), force=False)
        while self.residents and self._room() < plan.needed_bytes:
            if not (idle := self._idle()):
                return None
            self.unload(min(idle, key=idle.__getitem__), "memory")
        return plan.needed_bytes

    def _taken(self) -> int:
        return sum(resident.needed_bytes for resident in self.residents.values())

    def _room(self) -> int:
        from mlxk.engine import device

        limit = self._policy.memory_limit
        return device.available_bytes() if limit is None else limit - self._taken()

    def _idle(self) -> dict[Any, float]:
        return {key: r.last_busy for key, r in self.residents.items() if not r.jobs}

    def unload_idle(self) -> None:
        for identity, since in self._idle().items():
            if 0 < self._policy.idle_timeout < time.monotonic() - since:
                self.unload(identity, "idle")

    def unload(self, identity: Any, reason: str) -> None:
        from mlxk.engine import device

        name = self.residents.pop(identity).name
        device.release()
        self._policy.log("unloaded", model=name, reason=reason)
