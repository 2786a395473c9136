"""The one loop that drives an engine, under the filters, chat, mlxk-bench and the server."""

import itertools
from collections import deque
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from mlxk.core.errors import Failure, as_failure
from mlxk.engine.base import Engine, is_partial

Tag = TypeVar("Tag")
Request = TypeVar("Request")
Result = TypeVar("Result")

# One counter for the process, so that schedulers which take turns on an engine never share a key.
_keys = itertools.count()


class Scheduler(Generic[Tag, Request, Result]):
    """Queues requests until the engine has room, and returns each event with its request's tag."""

    def __init__(self, engine: Engine[Request, Result]) -> None:
        self._engine = engine
        self._waiting: deque[tuple[Tag, Request]] = deque()
        self._running: dict[int, Tag] = {}

    @property
    def unfinished(self) -> int:
        return len(self._waiting) + len(self._running)

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def has_room(self) -> bool:
        """Whether a request that is added now would go straight to the engine."""
        return not self._waiting and self._engine.has_room

    def tags(self) -> list[Tag]:
        """The tags of the unfinished requests."""
        return [*self._running.values(), *(tag for tag, _ in self._waiting)]

    def add(self, tag: Tag, request: Request) -> list[tuple[Tag, Failure]]:
        """Queue a request. Returns the failures of the requests that the engine refused."""
        self._waiting.append((tag, request))
        return self._submit()

    def abort(self, is_unwanted: Callable[[Tag], bool]) -> None:
        """Drop the requests whose tag is unwanted. Nothing more is reported for them."""
        self._waiting = deque(entry for entry in self._waiting if not is_unwanted(entry[0]))
        for key in [key for key, tag in self._running.items() if is_unwanted(tag)]:
            self._engine.cancel(key)
            del self._running[key]

    def step(self) -> list[tuple[Tag, Result | Failure]]:
        events: list[tuple[Tag, Result | Failure]] = [*self._submit()]
        for key, event in self._engine.step() if self._running else ():
            tag = self._running[key] if is_partial(event) else self._running.pop(key)
            events.append((tag, event))
        return events

    def _submit(self) -> list[tuple[Tag, Failure]]:
        refused = []
        while self._waiting and self._engine.has_room:
            tag, request = self._waiting.popleft()
            try:
                self._engine.submit(key := next(_keys), request)
                self._running[key] = tag
            except Exception as error:
                refused.append((tag, as_failure(error)))
        return refused


def stream(engine: Engine[Request, Result], request: Request) -> Generator[Result, None, None]:
    """Run one request and yield its events. A failure is raised, and closing cancels."""
    scheduler = Scheduler[None, Request, Result](engine)
    try:
        for _, failure in scheduler.add(None, request):
            raise failure
        while scheduler.unfinished:
            for _, event in scheduler.step():
                if isinstance(event, Failure):
                    raise event
                yield event
    finally:
        scheduler.abort(lambda _: True)
