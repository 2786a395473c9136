"""A progress bar on stderr, drawn only when that is a terminal."""

import os
import sys
import threading
from typing import Any, ClassVar, Self


class Bar:
    """It satisfies `Progress`. Nothing is imported or drawn until there is something to count."""

    _drawn: ClassVar[set["Bar"]] = set()

    def __init__(self, label: str, unit: str = "B", *, wanted: bool = True) -> None:
        self._options = {"desc": label, "unit": unit, "unit_scale": unit == "B"}
        self._shown = wanted and os.isatty(2)
        self._lock = threading.Lock()
        self._bar: Any = None

    def expect(self, amount: float) -> None:
        if self._shown:
            with self._lock:
                bar = self._started()
                bar.total = (bar.total or 0) + amount

    def advance(self, amount: float) -> None:
        if self._shown:
            with self._lock:
                self._started().update(amount)

    def _started(self) -> Any:
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(file=sys.__stderr__, leave=False, delay=0.3, **self._options)
            self._drawn.add(self)
        return self._bar

    @classmethod
    def make_room(cls) -> None:
        """Wipe the bars before a line goes to the terminal; their next update redraws them."""
        for bar in list(cls._drawn):
            bar._bar.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._drawn.discard(self)
            self._bar.close()
