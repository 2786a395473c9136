"""A text model at work on many jobs."""

from collections import deque
from functools import cached_property, partial
from typing import Any

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.text import padding
from mlxk.engine.text.batch import Batch
from mlxk.engine.text.prefill import Prefiller
from mlxk.engine.text.prompt import PromptBuilder
from mlxk.engine.text.request import Event, GenerationRequest
from mlxk.engine.text.sequence import Sequence, SequenceFactory
from mlxk.engine.text.vocabulary import Vocabulary


class TextEngine:
    """`kv_tokens` bounds the batch's cache, and `prefix_bytes` the remembered prefixes."""

    def __init__(
        self,
        folder: ModelFolder,
        model: Any,
        tokenizer: Any,
        *,
        width: int,
        kv_tokens: int | None,
        prefix_bytes: int,
    ) -> None:
        vocabulary = Vocabulary(tokenizer, folder)
        template = partial(
            tokenizer.apply_chat_template, add_generation_prompt=True, tokenize=False
        )
        self._prompter = PromptBuilder(
            vocabulary,
            template if tokenizer.has_chat_template else None,
            traits.context_length(folder),
            kv_tokens,
        )
        self._folder, self._model = folder, model
        self._width, self._kv_tokens = width, kv_tokens
        self._rows = SequenceFactory(vocabulary)
        self._batch = Batch(model, Prefiller(model, prefix_bytes))
        self._waiting: deque[Sequence] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._waiting) < self._width

    def submit(self, key: int, request: GenerationRequest) -> None:
        if request.images:
            message = (
                f"{self._folder.name} is a text model and cannot see images; use a vision model"
            )
            raise Failure("unsupported_model", message, name=self._folder.name)
        settings = request.settings
        prompt = self._prompter.text(request.messages, settings)
        answer = self._prompter.answer(prompt, self._prompter.encode(prompt, settings), settings)
        self._waiting.append(self._rows.make(key, answer))

    def cancel(self, key: int) -> None:
        self._waiting = deque(row for row in self._waiting if row.key != key)
        self._batch.drop({key})

    def step(self) -> list[tuple[int, Event]]:
        joining = self._joining() if self._batch.is_open else []
        at_stake = self._batch.rows + joining
        try:
            if joining:
                self._batch.admit(joining)
            if not self._batch.rows:
                return []
            # Looking ahead would keep a waiting job out of a place that is free, or about to be.
            return self._batch.step(look_ahead=not self._waiting or self._width == 1)
        except Exception as error:
            self._batch.clear()
            return [(row.key, as_failure(error)) for row in at_stake]

    def _joining(self) -> list[Sequence]:
        rows = list(self._batch.rows)
        while self._waiting and (not rows or self._fits([*rows, self._waiting[0]])):
            rows.append(self._waiting.popleft())
        return rows[len(self._batch.rows) :]

    def _fits(self, rows: list[Sequence]) -> bool:
        """Every row is padded to the longest, so that one decides the memory."""
        longest = max(len(row.answer.prompt) + row.answer.limit for row in rows)
        in_memory = self._kv_tokens is None or len(rows) * longest <= self._kv_tokens
        return len(rows) <= self._width and in_memory and self._can_batch

    @cached_property
    def _can_batch(self) -> bool:
        proven = traits.architecture(self._folder) in padding.PROVEN
        return proven or padding.batches_faithfully(self._model)
