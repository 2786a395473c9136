"""Runs a sharded model: every rank runs the same engine, and rank 0 sends the others its jobs."""

import contextlib
import secrets

import mlx.core as mx
import numpy as np
import orjson

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import Engine
from mlxk.engine.text.request import (
    Completion,
    Delta,
    Event,
    GenerationRequest,
    request_fields,
    request_of,
)

_Changes = list[tuple[int, dict[str, object] | None]]
"""The requests that were submitted since the last step, and None for each cancelled one."""


def rank_count() -> int:
    return int(mx.distributed.init().size())


def least(value: int) -> int:
    """The smallest of the ranks' values."""
    return int(mx.distributed.all_gather(mx.array([value], mx.int64), stream=mx.cpu).min())


def require_even_split(folder: ModelFolder) -> None:
    """mlx-lm does not check this, and then cuts attention heads in half."""
    ranks = rank_count()
    heads = traits.dimension(folder, "num_attention_heads") or ranks
    shared = traits.dimension(folder, "num_key_value_heads") or heads
    if heads % ranks or (shared % ranks and ranks % shared):
        fitting = ", ".join(str(n) for n in range(1, shared + 1) if not shared % n)
        message = f"the heads of {folder.name} do not divide among {ranks} ranks; use {fitting}"
        raise Failure("unsupported_model", message, name=folder.name)


def _broadcast(data: bytes) -> bytes:
    """Rank 0's data, sent as a sum to which the others add nothing."""
    size = int(mx.distributed.all_sum(mx.array([len(data)], mx.int64), stream=mx.cpu)[0])
    mine = np.frombuffer(data.ljust(size, b"\0"), np.uint8)
    return np.array(mx.distributed.all_sum(mx.array(mine), stream=mx.cpu)).tobytes()


class Leader:
    """Rank 0's engine. A job goes to the others once it has been accepted here."""

    def __init__(self, engine: Engine[GenerationRequest, Delta | Completion]) -> None:
        self._engine = engine
        self._changes: _Changes = []

    @property
    def has_room(self) -> bool:
        return self._engine.has_room

    def submit(self, key: int, request: GenerationRequest) -> None:
        if request.settings.seed is None:
            request = request._replace(
                settings=request.settings._replace(seed=secrets.randbits(63))
            )
        self._engine.submit(key, request)
        self._changes.append((key, request_fields(request)))

    def cancel(self, key: int) -> None:
        self._engine.cancel(key)
        self._changes.append((key, None))

    def step(self) -> list[tuple[int, Event]]:
        changes, self._changes = self._changes, []
        _broadcast(orjson.dumps(changes))
        return list(self._engine.step())

    def dismiss(self) -> None:
        with contextlib.suppress(RuntimeError):  # the others have gone already
            _broadcast(orjson.dumps(None))


def follow(engine: Engine[GenerationRequest, Delta | Completion]) -> None:
    """Do on another rank what rank 0 does, until that is done."""
    while (changes := orjson.loads(_broadcast(b""))) is not None:
        for key, fields in changes:
            if fields is None:
                engine.cancel(key)
            else:
                engine.submit(key, request_of(fields))
        engine.step()
