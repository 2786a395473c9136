"""How work that takes long says so without printing."""

import logging
from typing import Protocol

notices = logging.getLogger("mlxk")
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
