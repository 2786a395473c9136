"""A conversation: each turn is a request with all the turns before it."""

import itertools
from collections.abc import Iterator

from mlxk.core.errors import Failure
from mlxk.engine.base import Engine
from mlxk.engine.text.request import Completion, Delta, GenerationRequest, Message
from mlxk.engine.text.sampling_params import SamplingParams


class Conversation:
    """The engine remembers the last turn's KV cache, so only what is new gets read."""

    def __init__(self, engine: Engine, settings: SamplingParams, system: str | None) -> None:
        self._engine, self._settings = engine, settings
        self._opening: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []
        self._keys = itertools.count()

    def clear(self) -> None:
        self._turns = []

    def ask(self, question: str) -> Iterator[Delta | Completion]:
        """The answer as it comes. Closed early, it keeps what was said so far."""
        key, said = next(self._keys), ""
        turns = [*self._turns, {"role": "user", "content": question}]
        self._engine.submit(key, GenerationRequest(self._opening + turns, self._settings))
        try:
            while True:
                for event in (event for k, event in self._engine.step() if k == key):
                    if isinstance(event, Failure):
                        raise event
                    said = said + event.text if isinstance(event, Delta) else event.text
                    yield event
                    if isinstance(event, Completion):
                        return
        finally:
            self._engine.cancel(key)
            if said:
                self._turns = [*turns, {"role": "assistant", "content": said}]
