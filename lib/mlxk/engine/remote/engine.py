"""The engine whose requests run on a server, several at a time."""

import queue
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import IO, Generic, TypeVar, cast

import orjson

from mlxk.core.errors import Failure, as_failure
from mlxk.engine.base import is_partial
from mlxk.engine.embedding.request import WINDOW
from mlxk.engine.remote.client import Client, Events
from mlxk.engine.speech.transcript import SpeechOptions, SpeechRequest
from mlxk.engine.text.request import GenerationRequest, request_fields

Request = TypeVar("Request")
Result = TypeVar("Result")

_Job = bytes | SpeechRequest
_GROUP_BYTES = 8 * 2**20
_STEP_SECONDS = 0.02
_FIRST_SPEECH_OPTIONS = (
    "language",
    "translate",
    "prompt",
    "word_timestamps",
    "no_context",
    "temperature",
)


class RemoteEngine(Generic[Request, Result]):
    """Keeps a few HTTP requests open, each on a thread of its own.

    Texts for an encoder travel in groups, which the server sorts by length. A prompt or a
    recording travels alone, so that it can be cancelled alone.
    """

    def __init__(self, client: Client, batch_size: int | None) -> None:
        connections = (batch_size or 32) if client.route == "generate" else 2
        self._client = client
        self._group = 1 if client.route in ("generate", "transcribe") else WINDOW
        self._most = connections * self._group
        self._connections = threading.Semaphore(connections)
        self._unsent: dict[int, _Job] = {}
        self._open: set[int] = set()
        self._events: queue.SimpleQueue[tuple[int, object]] = queue.SimpleQueue()

    @property
    def has_room(self) -> bool:
        return len(self._open) < self._most

    def submit(self, key: int, request: Request) -> None:
        if self._client.protocol < 2 and isinstance(request, SpeechRequest):
            _require_first_protocol(request.options)
        self._unsent[key] = _job(request)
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
        if isinstance(first := jobs[0], SpeechRequest):
            with _rewindable(first.audio) as audio:
                yield from self._client.call(audio, 1, options=orjson.dumps(first.options).decode())
        else:
            lines = b"".join(job for job in jobs if isinstance(job, bytes))
            yield from self._client.call(lines, len(jobs))


def _require_first_protocol(options: SpeechOptions) -> None:
    """Refuse the settings that a server of the first protocol would ignore."""
    for name, default in vars(SpeechOptions()).items():
        if name not in _FIRST_SPEECH_OPTIONS and getattr(options, name) != default:
            raise Failure("invalid_input", f"this server is too old to know {name}")


def _job(request: object) -> _Job:
    """A recording is uploaded as it is. Any other request becomes a line of JSON."""
    if isinstance(request, SpeechRequest):
        return request
    fields = request_fields(request) if isinstance(request, GenerationRequest) else request
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


@contextmanager
def _rewindable(audio: IO[bytes]) -> Iterator[IO[bytes]]:
    """Copy a pipe to a file, because a busy server asks for the recording again."""
    if audio.seekable() and not audio.tell():
        yield audio
        return
    import shutil  # These two would take a twentieth of the time of a warm mlxk-gen.
    import tempfile

    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(audio, copy)
        yield copy
