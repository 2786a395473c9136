"""The result of a probe, and how a probe runs its requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlxk.core.errors import Failure, as_failure
from mlxk.core.reports import Measurements
from mlxk.engine.base import Engine
from mlxk.engine.scheduler import Scheduler

Request = TypeVar("Request")
Result = TypeVar("Result")
Final = TypeVar("Final")


@dataclass(frozen=True)
class Probe:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Skip:
    reason: str


Findings = Iterator[Probe | Measurements | Skip]
Verdict = tuple[bool, str]
"""Whether a check passed, and what it saw."""


def probe(name: str, check: Callable[[], Verdict]) -> Probe:
    """Run a check. An exception fails this probe alone."""
    try:
        return Probe(name, *check())
    except Exception as error:
        return Probe(name, False, as_failure(error).message)


def run_batch(
    engine: Engine[Request, Result], requests: Sequence[Request], final: type[Final]
) -> list[Final]:
    """Run `requests` together and return their results in order, or raise the first failure."""
    scheduler = Scheduler[int, Request, Result](engine)
    last: dict[int, Result | Failure] = {}
    for index, request in enumerate(requests):
        last.update(scheduler.add(index, request))
    while scheduler.unfinished:
        last.update(scheduler.step())
    results = []
    for index in range(len(requests)):
        if isinstance(result := last[index], Failure):
            raise result
        assert isinstance(result, final)
        results.append(result)
    return results
