"""Sentence embeddings through mlx-vlm's encoders, set up from the model's own files."""

from collections.abc import Iterator
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_vlm.embedding_loader import load_embedding_model
from mlx_vlm.models.pooling import read_pooling_config
from transformers import AutoTokenizer

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine import device

_BATCH_TOKENS = 1024 if device.on_cpu() else 16384
_CHARACTERS_PER_TOKEN = 256


class Encoder:
    def __init__(self, folder: ModelFolder, *, trusted: bool, upcast: bool) -> None:
        self._model = load_embedding_model(folder.path, lazy=True)
        if pooling := read_pooling_config(folder.path):
            self._model.pooling_config = pooling
        with device.materializing(self._model, upcast=upcast):
            self._tokenizer = AutoTokenizer.from_pretrained(folder.path, trust_remote_code=trusted)
        own = folder.settings("sentence_bert_config.json")
        self._lower = bool(own.get("do_lower_case"))
        positions = traits.context_length(folder) or 512
        # RoBERTa's positions start after its padding index.
        positions -= 2 * ("roberta" in (traits.architecture(folder) or ""))
        self._limit = min(own.get("max_seq_length") or self._tokenizer.model_max_length, positions)

    def encode(self, texts: list[str]) -> list[tuple[list[int], bool]]:
        """Each text's tokens, and whether there were more than the model reads."""
        most = self._limit * _CHARACTERS_PER_TOKEN  # spares tokenizing megabytes to drop them
        clean = [(text.lower() if self._lower else text).strip() for text in texts]
        longer = self._tokens([text[:most] for text in clean], self._limit + 1)
        return [
            (self._tokens([text[:most]], self._limit)[0], True)
            if len(tokens) > self._limit or len(text) > most
            else (tokens, False)
            for text, tokens in zip(clean, longer, strict=True)
        ]

    def _tokens(self, texts: list[str], most: int) -> list[list[int]]:
        return list(self._tokenizer(texts, truncation=True, max_length=most)["input_ids"])

    def embed(self, rows: list[list[int]]) -> Any:
        """Unit vectors for one batch, as a float32 NumPy array."""
        ids = np.full((len(rows), max(map(len, rows))), self._tokenizer.pad_token_id or 0)
        mask = np.zeros(ids.shape, np.int32)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        try:
            output = self._model(mx.array(ids), attention_mask=mx.array(mask))
        except NotImplementedError as error:  # a kind of pooling
            raise Failure("unsupported_model", str(error)) from error
        vectors = np.array(output.text_embeds.astype(mx.float32))
        if not np.isfinite(vectors).all():
            raise Failure("unsupported_model", "the model gave NaN; check it with mlxk-bench")
        return vectors


def batches(lengths: list[int], width: int) -> Iterator[list[int]]:
    """Indices in groups of like length, so that little is spent on padding."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) == width or (len(group) + 1) * lengths[index] > _BATCH_TOKENS):
            yield group
            group = []
        group.append(index)
    if group:
        yield group
