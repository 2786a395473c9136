"""The engines for embedding models and rerankers, which batch inputs of similar length."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models import sentence_modules
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.embedding.encoder import BATCH_TOKENS, Batch, CrossEncoder, SentenceEncoder
from mlxk.engine.embedding.request import (
    BATCH_SIZE,
    WINDOW,
    Embedding,
    EmbeddingRequest,
    Relevance,
    RerankRequest,
    sigmoid,
)
from mlxk.engine.embedding.tokenizer import EncoderTokenizer, Encoding

Request = TypeVar("Request")
Result = TypeVar("Result")


class _EncoderEngine(ABC, Generic[Request, Result]):
    """Tokenizes the requests that have arrived, sorts them by length, and runs a batch a step."""

    _model: Callable[[Batch], NDArray[np.float32]]

    def __init__(self, folder: ModelFolder, batch_size: int, trusted: bool) -> None:
        self._tokenizer = EncoderTokenizer(folder, trusted=trusted)
        self._batch_size = batch_size
        self._arrived: dict[int, Request] = {}
        self._batches: list[dict[int, tuple[Request, Encoding]]] = []

    @abstractmethod
    def _encode(self, requests: list[Request]) -> list[Encoding]: ...

    @abstractmethod
    def _result(
        self, request: Request, encoding: Encoding, output: NDArray[np.float32]
    ) -> Result | Failure: ...

    @property
    def has_room(self) -> bool:
        return len(self._arrived) < WINDOW

    def submit(self, key: int, request: Request) -> None:
        self._arrived[key] = request

    def cancel(self, key: int) -> None:
        self._arrived.pop(key, None)
        for batch in self._batches:
            batch.pop(key, None)

    def step(self) -> list[tuple[int, Result | Failure]]:
        self._batches = [batch for batch in self._batches if batch] or self._batch_arrivals()
        if not self._batches:
            return []
        batch = self._batches.pop(0)
        try:
            outputs = self._model(self._tokenizer.pad([encoding for _, encoding in batch.values()]))
        except Exception as error:
            return [(key, as_failure(error)) for key in batch]
        return [
            (key, self._result(request, encoding, output))
            for (key, (request, encoding)), output in zip(batch.items(), outputs, strict=True)
        ]

    def _batch_arrivals(self) -> list[dict[int, tuple[Request, Encoding]]]:
        """Group the requests by length, so that little is spent on padding."""
        arrived, self._arrived = self._arrived, {}
        encodings = self._encode(list(arrived.values())) if arrived else []
        batches: list[dict[int, tuple[Request, Encoding]]] = []
        for key, encoding in sorted(zip(arrived, encodings, strict=True), key=_length):
            most = min(self._batch_size, BATCH_TOKENS // max(1, len(encoding.ids)))
            if not batches or len(batches[-1]) >= most:
                batches.append({})
            batches[-1][key] = arrived[key], encoding
        return batches


def _length(entry: tuple[int, Encoding]) -> int:
    return len(entry[1].ids)


class EmbeddingEngine(_EncoderEngine[EmbeddingRequest, Embedding]):
    """Turns each text into a unit vector."""

    def __init__(self, folder: ModelFolder, batch_size: int = BATCH_SIZE, trusted: bool = False):
        super().__init__(folder, batch_size, trusted)
        self._model = SentenceEncoder(folder)
        self._prompts = {q: sentence_modules.prompt(folder, query=q) for q in (False, True)}

    def submit(self, key: int, request: EmbeddingRequest) -> None:
        if request.tokens is not None:
            self._tokenizer.accept(request.tokens)
        super().submit(key, request)

    def _encode(self, requests: list[EmbeddingRequest]) -> list[Encoding]:
        encodings = self._tokenizer.encode([self._prompt(r) + r.text for r in requests])
        return [
            encoding if request.tokens is None else self._tokenizer.accept(request.tokens)
            for request, encoding in zip(requests, encodings, strict=True)
        ]

    def _prompt(self, request: EmbeddingRequest) -> str:
        if request.instruct:
            return f"Instruct: {request.instruct}\nQuery:"
        return self._prompts[request.query]

    def _result(
        self, request: EmbeddingRequest, encoding: Encoding, output: NDArray[np.float32]
    ) -> Embedding | Failure:
        if not np.linalg.norm(output) > 0:
            message = "the model gave a vector of zeros or NaN; its weights are probably damaged"
            return Failure("model_unhealthy", message)
        if (wanted := request.dimensions) is not None:
            if not 0 < wanted <= len(output):
                message = f"dimensions must be from 1 to {len(output)} for this model, not {wanted}"
                return Failure("invalid_input", message)
            output = output[:wanted] / (np.linalg.norm(output[:wanted]) or np.float32(1))
        unreadable = self._tokenizer.is_unreadable(encoding)
        return Embedding(output, len(encoding.ids), encoding.truncated, unreadable)


class RerankEngine(_EncoderEngine[RerankRequest, Relevance]):
    """Scores each text against its query with a cross-encoder, which reads the two together."""

    def __init__(self, folder: ModelFolder, batch_size: int = BATCH_SIZE, trusted: bool = False):
        super().__init__(folder, batch_size, trusted)
        self._model = CrossEncoder(folder)
        # Each generation of sentence-transformers saves the activation in another place.
        activation = (
            folder.settings("config_sentence_transformers.json").get("activation_fn")
            or (folder.config.get("sentence_transformers") or {}).get("activation_fn")
            or folder.config.get("sbert_ce_default_activation_function")
        )
        self._scores_are_logits = str(activation).endswith("Identity")

    def _encode(self, requests: list[RerankRequest]) -> list[Encoding]:
        return self._tokenizer.encode([r.query for r in requests], [r.text for r in requests])

    def _result(
        self, request: RerankRequest, encoding: Encoding, output: NDArray[np.float32]
    ) -> Relevance:
        logit = float(output)
        score = logit if self._scores_are_logits else sigmoid(logit)
        unreadable = self._tokenizer.is_unreadable(encoding)
        return Relevance(score, logit, len(encoding.ids), encoding.truncated, unreadable)
