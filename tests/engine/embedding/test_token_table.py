"""The table of token vectors that stays in its file."""

import mlx.core as mx
import mlx.nn as nn
import pytest

from mlxk.core.errors import Failure
from mlxk.core.models.folder import open_folder
from mlxk.engine.embedding.token_table import TokenTable, leave_in_file


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_it_gives_the_stored_rows_even_after_the_file_is_removed(tmp_path, dtype):
    weight = mx.random.normal((50, 6), key=mx.random.key(14)).astype(dtype)
    stored = {"a": mx.ones(3), "bert.embeddings.word_embeddings.weight": weight, "z": mx.ones(99)}
    mx.save_safetensors(str(tmp_path / "model.safetensors"), stored)
    (tmp_path / "config.json").write_text("{}")
    model = nn.Module()
    model.embeddings = nn.Module()
    model.embeddings.word_embeddings = nn.Embedding(50, 6)
    leave_in_file(model, open_folder(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    table, ids = model.embeddings.word_embeddings, mx.array([[49, 0, 7], [7, 7, 1]])
    assert isinstance(table, TokenTable) and "word_embeddings" not in model.embeddings
    assert table(ids).tolist() == weight[ids].tolist()
    with pytest.raises(Failure, match="id 50"):
        table(mx.array([[50]]))
