"""`each` for items that can be handled side by side."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from threading import Thread

from mlxk.cli.items import Input, Item, Relayed, Result, each
from mlxk.operations import Failure, as_failure


def each_overlapped(
    inputs: Iterable[Input], handle: Callable[[Item], Iterable[Result]], width: int
) -> Iterator[Result | Failure | Relayed]:
    """Outcomes keep the input's order, and none waits for more input to arrive."""
    pending: Queue[Future[list[Result | Failure | Relayed]] | None] = Queue(width)
    pool = ThreadPoolExecutor(width)

    def outcomes(item: Input) -> list[Result | Failure | Relayed]:
        return list(each([item], handle))

    def feed() -> None:
        try:
            for item in inputs:
                pending.put(pool.submit(outcomes, item))
        except Exception as error:
            pending.put(pool.submit(outcomes, as_failure(error)))
        finally:
            pending.put(None)

    Thread(target=feed, daemon=True).start()
    while future := pending.get():
        yield from future.result()
