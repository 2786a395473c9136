"""Scores stored vectors, finds near-equal ones, and keeps the best of what was scored."""

import heapq
import itertools
import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlxk.core.errors import Failure

Vector = NDArray[np.float32]
Entry = TypeVar("Entry")

_SCORES_AT_ONCE = 2**22
_ROUNDING = 1e-5


@dataclass(frozen=True)
class VectorSpace:
    """The model that made a vector, as far as its record says, and the vector's length."""

    model: object
    hash: object
    width: int

    @classmethod
    def of(cls, fields: Mapping[str, object]) -> Self:
        values = fields.get("embedding")
        return cls(fields.get("model"), fields.get("hash"), _length(values))

    @property
    def model_name(self) -> str | None:
        """The name that loads the very revision which made the vector."""
        if not isinstance(self.model, str):
            return None
        return f"{self.model}@{self.hash}" if self.hash else self.model

    def require_same(self, other: "VectorSpace") -> None:
        """Refuse vectors of another model, whose scores would look right and mean nothing."""
        by_hash = self.hash and other.hash
        by_name = not by_hash and self.model and other.model
        differs = self.hash != other.hash if by_hash else by_name and self.model != other.model
        if differs or self.width != other.width:
            message = f"vectors of {other} cannot be compared with those of {self}"
            raise Failure("invalid_input", f"{message}; embed everything with one model")

    def __str__(self) -> str:
        commit = f"@{str(self.hash)[:8]}" if self.hash else ""
        return f"{self.model or 'an unnamed model'}{commit} ({self.width} wide)"


def _length(values: object) -> int:
    if not isinstance(values, list) or not values:
        raise Failure("invalid_input", 'the "embedding" is not a list of numbers')
    return len(values)


def unit_vector(values: object) -> Vector:
    """Turn a record's embedding into a vector of length 1."""
    try:
        # This is four times as fast as numpy.array, and refuses strings.
        packed = struct.pack(f"{_length(values)}f", *values) if isinstance(values, list) else b""
    except (struct.error, OverflowError):
        packed = b""
    vector = np.frombuffer(packed, np.float32)
    if not 0 < (square := float(vector.dot(vector))) < math.inf:
        raise Failure("invalid_input", 'each record needs an "embedding" of numbers, not all zero')
    return vector if abs(square - 1) < _ROUNDING else vector / np.float32(math.sqrt(square))


class Best(Generic[Entry]):
    """Holds the `top` entries with the highest scores, or all. Of equal ones the earlier wins."""

    def __init__(self, top: int | None) -> None:
        self._top = top or math.inf
        self._heap: list[tuple[float, int, Entry]] = []
        self._order = itertools.count(0, -1)

    def add(self, score: float, entry: Entry) -> None:
        if len(self._heap) < self._top:
            heapq.heappush(self._heap, (score, next(self._order), entry))
        elif score > self._heap[0][0]:
            heapq.heapreplace(self._heap, (score, next(self._order), entry))

    def in_order(self) -> list[tuple[float, Entry]]:
        return [(score, entry) for score, _, entry in sorted(self._heap, reverse=True)]


def similar_pairs(vectors: list[Vector], least: float) -> Iterator[tuple[float, int, int]]:
    """Yield the cosine and the two indices of each pair of unit vectors that scores `least`."""
    matrix = np.array(vectors)
    rows = max(1, _SCORES_AT_ONCE // max(1, len(matrix)))
    for start in range(0, len(matrix), rows):
        scores = matrix[start : start + rows] @ matrix[start:].T
        for row, column in zip(*np.nonzero(scores >= least - _ROUNDING), strict=True):
            if row < column:
                yield min(1.0, float(scores[row, column])), start + int(row), start + int(column)
