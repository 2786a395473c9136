"""Lets long work report progress and warnings without printing anything itself."""

from collections.abc import Callable
from typing import Protocol


class _Notices:
    """Passes warnings to a listener. Importing `logging` would add a tenth to mlxk-ls's time."""

    def __init__(self) -> None:
        self.listener: Callable[[str], None] | None = None
        self._given: set[str] = set()

    def warning(self, message: str) -> None:
        if self.listener:
            self.listener(message)

    def warning_once(self, message: str) -> None:
        """For a cause that every job of a batch may share."""
        if message not in self._given:
            self._given.add(message)
            self.warning(message)


notices = _Notices()
"""`notices.warning` becomes a line on stderr. Keep it for results that are not what was asked."""


class Progress(Protocol):
    """Counts work in one unit. Any thread may call it."""

    def expect(self, amount: float) -> None:
        """Add to the total."""

    def advance(self, amount: float) -> None:
        """Add to what is done."""


class _Unwatched:
    def expect(self, amount: float) -> None:
        pass

    def advance(self, amount: float) -> None:
        pass


UNWATCHED: Progress = _Unwatched()
