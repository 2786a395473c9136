"""Items handled side by side, on threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from threading import Thread
from typing import Any

from mlxk.core.errors import as_failure


def overlapped(
    inputs: Iterable[Any], outcomes: Callable[[Any], Iterable[Any]], width: int
) -> Iterator[Any]:
    """Outcomes keep the input's order, and none waits for more input to arrive."""
    pending: Queue[Future[list[Any]] | None] = Queue(width)
    pool = ThreadPoolExecutor(width)

    def collected(item: Any) -> list[Any]:
        return list(outcomes(item))

    def feed() -> None:
        try:
            for item in inputs:
                pending.put(pool.submit(collected, item))
        except Exception as error:
            pending.put(pool.submit(collected, as_failure(error)))
        finally:
            pending.put(None)

    Thread(target=feed, daemon=True).start()
    while future := pending.get():
        yield from future.result()
