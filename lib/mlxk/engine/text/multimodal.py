"""Runs a vision model through mlx-lm until a request brings an image or a recording.

mlx-lm loads only the language part, batches more architectures, and needs no extra. Two copies of
the weights might not fit, so mlx-vlm's then takes its place and answers all later requests.
Other requests wait during that change, so a server starts with mlx-vlm wherever that batches too.
"""

from collections.abc import Callable

from mlxk.core.errors import Failure, as_failure
from mlxk.core.extras import require_extra
from mlxk.engine import device
from mlxk.engine.base import is_partial
from mlxk.engine.text.batch import Events
from mlxk.engine.text.engine import GenerationEngine
from mlxk.engine.text.request import GenerationRequest


class MultimodalEngine:
    def __init__(
        self, load_text: Callable[[], GenerationEngine], load_vision: Callable[[], GenerationEngine]
    ) -> None:
        self._load_text, self._load_vision = load_text, load_vision
        self._engine: GenerationEngine | None = load_text()
        self._sees = False
        self._why_blind: str | None = None  # a second attempt would drop the text model again
        self._running: set[int] = set()
        self._held: dict[int, GenerationRequest] = {}  # until the running ones have finished

    @property
    def has_room(self) -> bool:
        return not self._held and (self._engine is None or self._engine.has_room)

    def submit(self, key: int, request: GenerationRequest) -> None:
        if (request.images or request.audio) and not self._sees:
            require_extra("vision")
            if self._why_blind:
                raise Failure("unsupported_model", self._why_blind)
            self._held[key] = request
            return
        self._engine = self._engine or self._load_text()
        self._engine.submit(key, request)
        self._running.add(key)

    def cancel(self, key: int) -> None:
        self._held.pop(key, None)
        if self._engine and key in self._running:
            self._running.remove(key)
            self._engine.cancel(key)

    def step(self) -> Events:
        if not (self._engine and self._running):
            return self._switch() if self._held else []
        events: Events = list(self._engine.step())
        self._running -= {key for key, event in events if not is_partial(event)}
        return events

    def _switch(self) -> Events:
        held, self._held, self._engine = self._held, {}, None
        device.release()
        try:
            self._engine, self._sees = self._load_vision(), True
        except (Failure, MemoryError) as error:
            return [(key, as_failure(error)) for key in held]
        except Exception as error:
            cause = f"{type(error).__name__}: {error!s:.300}"
            self._why_blind = f"this model answers text, but does not load for media: {cause}"
        failures: Events = []
        for key, request in held.items():
            try:
                self.submit(key, request)
            except Exception as error:
                failures.append((key, as_failure(error)))
        return failures
