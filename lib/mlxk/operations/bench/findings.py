"""What probes report, and how they drive an engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlxk.core.errors import Failure, as_failure
from mlxk.engine.base import Engine, is_partial


@dataclass(frozen=True)
class Probe:
    name: str
    passed: bool
    detail: str


Finding = Probe | dict[str, Any] | str
"""A probe's result, some measurements, or the reason to skip the model."""
Findings = Iterator[Finding]
Verdict = tuple[bool, str]


def probe(name: str, check: Callable[[], Verdict]) -> Probe:
    try:
        return Probe(name, *check())
    except Exception as error:
        return Probe(name, False, as_failure(error).message)


def finish(engine: Engine, requests: Sequence[Any]) -> list[Any]:
    """Run `requests` together. The first failure is raised, once all have ended."""
    results: dict[int, Any] = {}
    for key, request in enumerate(requests):
        try:
            engine.submit(key, request)
        except Failure as failure:
            results[key] = failure
    while len(results) < len(requests):
        results |= {key: event for key, event in engine.step() if not is_partial(event)}
    for result in results.values():
        if isinstance(result, Failure):
            raise result
    return [results[key] for key in sorted(results)]
