"""Passes over the lines of an index that cannot be among the best for a query.

Making Python objects of a vector's numbers is most of the cost of a ranking. simdjson hands them
to NumPy without that. Only a sound record of the right model is ever dropped, so the usual reader
still sees, and reports, every other line.
"""

import heapq
import io
import math
from collections.abc import Iterator

import numpy as np
import simdjson
from numpy.typing import NDArray

from mlxk.cli.input.items import Input, read_items
from mlxk.cli.input.lines import numbered_lines
from mlxk.cli.input.stdin import Stdin
from mlxk.operations.rank import Vector, VectorSpace

_VECTOR_RECORD = b'{"status":"success","command":"embed","data":{"id":'
_BUFFER = 2**18
_ROUNDING = 1e-5


class VectorFilter:
    """Reads stdin. It drops nothing until `aim` has given it the query."""

    def __init__(self, stdin: Stdin, top: int | None) -> None:
        self._stdin, self._top = stdin, top or 0
        self._parser: simdjson.Parser | None = None
        self._query: NDArray[np.float64] = np.zeros(0)
        self._model: tuple[object, object] = (None, None)
        self._best: list[float] = []

    def aim(self, query: Vector, space: VectorSpace) -> None:
        self._parser = simdjson.Parser()
        self._query, self._model = query.astype(np.float64), (space.model, space.hash)

    def items(self, template: str | None = None) -> Iterator[Input]:
        stdin = self._stdin
        if not (self._top and stdin.form == "records" and stdin.head.startswith(b'{"status":')):
            return stdin.items(template)
        lines = numbered_lines(io.BufferedReader(stdin.stream, _BUFFER), stdin.head)
        return read_items(line for line in lines if self._may_rank(line[1]))

    def _may_rank(self, line: bytes) -> bool:
        if (score := self._score(line)) is None:
            return True
        if len(self._best) < self._top:
            heapq.heappush(self._best, score)
        elif score > self._best[0]:
            heapq.heapreplace(self._best, score)
        return score + _ROUNDING >= self._best[0]

    def _score(self, line: bytes) -> float | None:
        if self._parser is None or not line.startswith(_VECTOR_RECORD):
            return None
        try:
            data = self._parser.parse(line)["data"]
            # A truncated text is passed on too, since the ranking counts those.
            if (data["model"], data["hash"]) != self._model or data.get("truncated"):
                return None
            vector = np.frombuffer(data["embedding"].as_buffer(of_type="d"))
            score = float(vector.dot(self._query)) / math.sqrt(vector.dot(vector))
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError, ZeroDivisionError):
            return None
        return score if math.isfinite(score) else None
