"""Handles items in parallel, on threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from threading import Thread
from typing import TypeVar

from mlxk.core.errors import Failure, as_failure

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def map_in_order(
    inputs: Iterable[Item], outcomes: Callable[[Item | Failure], Iterable[Outcome]], width: int
) -> Iterator[Outcome]:
    """Yield outcomes in the input's order, each without waiting for more input to arrive."""
    pending: Queue[Future[list[Outcome]] | None] = Queue(width)
    pool = ThreadPoolExecutor(width)

    def collected(item: Item | Failure) -> list[Outcome]:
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
