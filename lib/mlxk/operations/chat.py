"""A conversation: each turn is a request with all the turns before it."""

from collections.abc import Iterator
from contextlib import closing

from mlxk.engine.base import Engine
from mlxk.engine.scheduler import stream
from mlxk.engine.text.request import Completion, Delta, GenerationRequest, Message
from mlxk.engine.text.sampling_params import SamplingParams


class Conversation:
    """The engine remembers the last turn's KV cache, so only what is new gets read."""

    def __init__(
        self,
        engine: Engine[GenerationRequest, Delta | Completion],
        settings: SamplingParams,
        system: str | None,
    ) -> None:
        self._engine, self._settings = engine, settings
        self._opening: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []

    def clear(self) -> None:
        self._turns = []

    def ask(self, question: str) -> Iterator[Delta | Completion]:
        """The answer as it comes. Closed early, it keeps what was said so far."""
        said = ""
        turns: list[Message] = [*self._turns, {"role": "user", "content": question}]
        request = GenerationRequest(self._opening + turns, self._settings)
        try:
            with closing(stream(self._engine, request)) as events:
                for event in events:
                    said = said + event.text if isinstance(event, Delta) else event.text
                    yield event
        finally:
            if said:
                self._turns = [*turns, {"role": "assistant", "content": said}]
