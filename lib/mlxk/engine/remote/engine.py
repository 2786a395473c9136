"""A `Engine` whose jobs run on a server, several at a time."""

import queue
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import orjson

from mlxk.core.errors import as_failure
from mlxk.engine.base import is_partial
from mlxk.engine.remote.client import Client

_GROUP_BYTES = 8 * 2**20
_STEP_SECONDS = 0.02


class RemoteEngine:
    """At most `lanes` requests are open, with up to `group` jobs in each."""

    def __init__(self, client: Client, fields: Callable[[Any], Any], *, lanes: int, group: int):
        self._client, self._fields = client, fields
        self._most, self._group = lanes * group, group
        self._lanes = threading.Semaphore(lanes)
        self._unsent: dict[int, bytes] = {}
        self._open: set[int] = set()
        self._events: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

    @property
    def has_room(self) -> bool:
        return len(self._open) < self._most

    def submit(self, key: int, request: Any) -> None:
        self._unsent[key] = orjson.dumps(self._fields(request), option=orjson.OPT_APPEND_NEWLINE)
        self._open.add(key)

    def cancel(self, key: int) -> None:
        self._unsent.pop(key, None)
        self._open.discard(key)

    def step(self) -> list[tuple[int, Any]]:
        while self._unsent and self._lanes.acquire(blocking=False):
            threading.Thread(target=self._lane, args=(self._next_group(),), daemon=True).start()
        events: list[tuple[int, Any]] = []
        with suppress(queue.Empty):
            while True:
                events.append(self._events.get(block=not events, timeout=_STEP_SECONDS))
        wanted = []
        for key, event in events:
            if key in self._open:
                wanted.append((key, event))
                if not is_partial(event):
                    self._open.remove(key)
        return wanted

    def _next_group(self) -> dict[int, bytes]:
        jobs: dict[int, bytes] = {}
        size = 0
        for key in list(islice(self._unsent, self._group)):
            if (size := size + len(self._unsent[key])) > _GROUP_BYTES and jobs:
                break
            jobs[key] = self._unsent.pop(key)
        return jobs

    def _lane(self, jobs: dict[int, bytes]) -> None:
        try:
            self._send(jobs)
        finally:
            self._lanes.release()

    def _send(self, jobs: dict[int, bytes]) -> None:
        keys = list(jobs)
        try:
            with closing(self._client.call(b"".join(jobs.values()), len(keys))) as events:
                for index, event in events:
                    if self._open.isdisjoint(keys):
                        return  # cancelled; hanging up frees the server's slot
                    self._events.put((keys[index], event))
        except Exception as error:
            failure = as_failure(error)
            if failure.type == "invalid_input" and len(keys) > 1:  # too large, if only together
                for half in (keys[::2], keys[1::2]):
                    self._send({key: jobs[key] for key in half})
                return
            for key in keys:  # `step` drops this for those that have ended
                self._events.put((key, failure))
