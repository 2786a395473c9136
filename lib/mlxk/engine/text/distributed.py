"""A sharded model: every rank runs the same engine, and rank 0 tells the others its jobs."""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np
import orjson

from mlxk.engine.text.request import GenerationRequest, request_fields, request_of


def rank_count() -> int:
    return int(mx.distributed.init().size())


def least(value: int) -> int:
    """The smallest of the ranks' values."""
    gathered = mx.distributed.all_gather(mx.array([value], mx.int64), stream=mx.cpu)
    return int(min(gathered.tolist()))


def _broadcast(data: bytes) -> bytes:
    """Rank 0's data, as a sum to which the others add nothing."""
    size = mx.distributed.all_sum(mx.array([len(data)], mx.int64), stream=mx.cpu).item()
    mine = np.frombuffer(data.ljust(size, b"\0"), np.uint8)
    return np.array(mx.distributed.all_sum(mx.array(mine), stream=mx.cpu)).tobytes()


class Leader:
    """Rank 0's engine. A job goes to the others once it has been accepted here."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._orders: list[tuple[int, dict[str, Any] | None]] = []

    @property
    def has_room(self) -> bool:
        return bool(self._engine.has_room)

    def submit(self, key: int, request: GenerationRequest) -> None:
        if request.settings.seed is None:
            request = replace(
                request, settings=replace(request.settings, seed=secrets.randbits(63))
            )
        self._engine.submit(key, request)
        self._orders.append((key, request_fields(request)))

    def cancel(self, key: int) -> None:
        self._engine.cancel(key)
        self._orders.append((key, None))

    def step(self) -> Sequence[tuple[int, Any]]:
        orders, self._orders = self._orders, []
        _tell(orders)
        return list(self._engine.step())

    def dismiss(self) -> None:
        with contextlib.suppress(RuntimeError):  # the others have gone already
            _tell(None)


def _tell(orders: Any) -> None:
    _broadcast(orjson.dumps(orders))


def follow(engine: Any) -> None:
    """Another rank's whole work: do as rank 0 does, until it is done."""
    while (orders := orjson.loads(_broadcast(b""))) is not None:
        for key, fields in orders:
            if fields is None:
                engine.cancel(key)
            else:
                engine.submit(key, request_of(fields))
        engine.step()
