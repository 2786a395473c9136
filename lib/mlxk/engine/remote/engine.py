"""The engine whose requests run on a server, several at a time."""

import queue
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Generic, TypeVar, cast

import orjson

from mlxk.core.errors import Failure, as_failure
from mlxk.engine.base import is_partial
from mlxk.engine.remote.client import Client, Events
from mlxk.engine.text.request import GenerationRequest, request_fields

Request = TypeVar("Request")
Result = TypeVar("Result")

_Job = bytes | Callable[[], Events]
"""A request as a line of JSON, or the call that uploads a recording."""
_GROUP_TEXTS = 512
_GROUP_BYTES = 8 * 2**20
_STEP_SECONDS = 0.02


class RemoteEngine(Generic[Request, Result]):
    """Keeps a few HTTP requests open, each on a thread of its own.

    Texts for an encoder travel in groups, which the server sorts by length. A prompt or a
    recording travels alone, so that it can be cancelled alone.
    """

    def __init__(self, client: Client, batch_size: int | None) -> None:
        connections = (batch_size or 32) if client.route == "generate" else 2
        self._client = client
        self._group = 1 if client.route in ("generate", "transcribe") else _GROUP_TEXTS
        self._most = connections * self._group
        self._connections = threading.Semaphore(connections)
        self._unsent: dict[int, _Job] = {}
        self._open: set[int] = set()
        self._events: queue.SimpleQueue[tuple[int, object]] = queue.SimpleQueue()

    @property
    def has_room(self) -> bool:
        return len(self._open) < self._most

    def submit(self, key: int, request: Request) -> None:
        self._unsent[key] = _job(self._client, request)
        self._open.add(key)

    def cancel(self, key: int) -> None:
        self._unsent.pop(key, None)
        self._open.discard(key)

    def step(self) -> list[tuple[int, Result | Failure]]:
        while self._unsent and self._connections.acquire(blocking=False):
            threading.Thread(target=self._run, args=(self._next_group(),), daemon=True).start()
        events: list[tuple[int, object]] = []
        with suppress(queue.Empty):
            while True:
                events.append(self._events.get(block=not events, timeout=_STEP_SECONDS))
        wanted = []
        for key, event in events:
            if key in self._open:
                wanted.append((key, cast("Result | Failure", event)))
                if not is_partial(event):
                    self._open.remove(key)
        return wanted

    def _next_group(self) -> dict[int, _Job]:
        jobs: dict[int, _Job] = {}
        size = 0
        for key, job in list(islice(self._unsent.items(), self._group)):
            size += len(job) if isinstance(job, bytes) else 0
            if size > _GROUP_BYTES and jobs:
                break
            jobs[key] = self._unsent.pop(key)
        return jobs

    def _run(self, jobs: dict[int, _Job]) -> None:
        try:
            self._send(jobs)
        finally:
            self._connections.release()

    def _send(self, jobs: dict[int, _Job]) -> None:
        keys = list(jobs)
        try:
            with closing(self._call(list(jobs.values()))) as events:
                for index, event in events:
                    if self._open.isdisjoint(keys):
                        return  # They were cancelled, and hanging up tells the server.
                    self._events.put((keys[index], event))
        except Exception as error:
            failure = as_failure(error)
            if failure.type == "invalid_input" and len(keys) > 1:  # The group may be too large.
                for half in (keys[::2], keys[1::2]):
                    self._send({key: jobs[key] for key in half})
                return
            for key in keys:  # `step` drops this for the requests that have ended.
                self._events.put((key, failure))

    def _call(self, jobs: list[_Job]) -> Events:
        if callable(upload := jobs[0]):
            return upload()
        return self._client.call(b"".join(job for job in jobs if isinstance(job, bytes)), len(jobs))


def _job(client: Client, request: object) -> _Job:
    if client.route == "transcribe":
        from mlxk.engine.remote import recordings  # A warm mlxk-gen is spared this import.

        return partial(recordings.upload, client, recordings.checked(request, client.protocol))
    fields = request_fields(request) if isinstance(request, GenerationRequest) else request
    try:
        return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError as error:
        raise Failure("invalid_input", f"the job cannot be sent as JSON: {error}") from error
