"""Leaves an encoder's table of token vectors in its file, and reads the rows that a batch needs.

The table is half of MiniLM's weights and four fifths of a multilingual model's, while a query
uses a dozen of its rows.
"""

import os
import weakref
from typing import BinaryIO

import mlx.core as mx
import mlx.nn as nn
import numpy as np

from mlxk.core.errors import Failure
from mlxk.core.models import safetensors
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import weight_files

_TENSOR = "embeddings.word_embeddings.weight"
_DTYPES = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16}


class TokenTable:
    """Stands in for an embedding layer. `file` is positioned at the end of its header."""

    def __init__(self, file: BinaryIO, entry: safetensors.HeaderEntry) -> None:
        self._descriptor = os.dup(file.fileno())
        self._offset = file.tell() + entry["data_offsets"][0]
        self._rows, self._dtype = entry["shape"][0], _DTYPES[entry["dtype"]]
        self._row_bytes = entry["shape"][1] * self._dtype.size
        weakref.finalize(self, os.close, self._descriptor)

    def __call__(self, ids: mx.array) -> mx.array:
        tokens, places = np.unique(np.array(ids), return_inverse=True)
        if tokens[-1] >= self._rows:
            message = f"the tokenizer gave the id {tokens[-1]}, but the model has only {self._rows}"
            raise Failure("unsupported_model", message)
        size = self._row_bytes
        data = [os.pread(self._descriptor, size, self._offset + n * size) for n in tokens.tolist()]
        rows = np.frombuffer(b"".join(data), np.uint8).reshape(len(tokens), size)
        vectors = mx.array(rows[places.reshape(ids.shape)])
        return vectors.view(self._dtype).astype(mx.float32)


def leave_in_file(model: nn.Module, folder: ModelFolder) -> None:
    """Swap the table of a lazily loaded BERT or XLM-RoBERTa model, unless it is quantized."""
    embeddings, files = model.get("embeddings", {}), weight_files(folder)
    if type(embeddings.get("word_embeddings")) is not nn.Embedding or len(files) != 1:
        return
    with open(folder.path / files[0], "rb") as file:
        header = safetensors.read_header(file, os.fstat(file.fileno()).st_size)
        for name, entry in header.items():
            if name.endswith(_TENSOR) and entry["dtype"] in _DTYPES:
                embeddings.word_embeddings = TokenTable(file, entry)
