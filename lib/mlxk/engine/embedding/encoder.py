"""mlx-vlm's encoders, set up from a model's own files as sentence-transformers would."""

from collections.abc import Callable, Mapping

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_vlm.embedding_loader import load_embedding_model
from mlx_vlm.models.pooling import normalize_embeddings, pool_by_config
from mlx_vlm.reranker_loader import load_sequence_classification_model
from numpy.typing import NDArray

from mlxk.core.errors import Failure
from mlxk.core.health.integrity import unhealthy
from mlxk.core.models import sentence_modules
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import without_spares
from mlxk.core.progress import notices
from mlxk.core.workspace.changes import lost_pooling
from mlxk.engine import device
from mlxk.engine.embedding import token_table

Layer = Callable[[mx.array], mx.array]
Batch = Mapping[str, NDArray[np.int32]]

BATCH_TOKENS = 1024 if device.on_cpu() else 16384


class SentenceEncoder:
    """Gives a unit vector for each row of a batch."""

    def __init__(self, folder: ModelFolder) -> None:
        if lost := lost_pooling(folder):
            raise unhealthy(folder, lost, "restore or remake it")
        if absent := sentence_modules.absent_pooling(folder):
            notices.warning(f"{folder.name}: {absent} {sentence_modules.assumed_pooling(folder)}")
        if assumed := sentence_modules.assumed_length(folder):
            notices.warning(f"{folder.name}: {sentence_modules.LENGTH_CONFIG} {assumed}")
        modules = sentence_modules.head(folder)
        self._head = [_layer(folder, module) for module in modules]
        # mlx-vlm takes the weights in every subfolder for the encoder's.
        with without_spares(folder, subfolders=not modules) as path:
            self._model = load_embedding_model(path, lazy=not modules)
        self._pooling = sentence_modules.pooling(folder)
        if self._pooling:
            self._model.pooling_config = self._pooling
        _materialize(self._model, folder)

    def __call__(self, batch: Batch) -> NDArray[np.float32]:
        arguments = {name: mx.array(values) for name, values in batch.items()}
        output = self._model(arguments.pop("input_ids"), **arguments)
        if getattr(output, "text_embeds", None) is None:
            raise Failure("unsupported_model", "mlx-vlm gives no embeddings for this model_type")
        if not self._head:
            return _finite(output.text_embeds)
        # mlx-vlm's own vector is normalized already, which would change a Dense layer's input.
        mask = arguments["attention_mask"]
        vectors = pool_by_config(output.last_hidden_state, mask, self._pooling).astype(mx.float32)
        for layer in self._head:
            vectors = layer(vectors)
        return _finite(normalize_embeddings(vectors))


class CrossEncoder:
    """Gives a logit for each pair of a batch."""

    def __init__(self, folder: ModelFolder) -> None:
        with without_spares(folder) as path:
            self._model = load_sequence_classification_model(path, lazy=True)
        _materialize(self._model, folder)

    def __call__(self, batch: Batch) -> NDArray[np.float32]:
        output = self._model(**{name: mx.array(values) for name, values in batch.items()})
        return _finite(output.logits[:, 0])


def _materialize(model: nn.Module, folder: ModelFolder) -> None:
    if device.has_kernels():  # The table gives float32, which only the CPU kernels expect.
        token_table.leave_in_file(model, folder)
    device.materialize(model)


def _layer(folder: ModelFolder, module: sentence_modules.Module) -> Layer:
    if module.type == "Normalize":
        return lambda vectors: mx.array(normalize_embeddings(vectors))
    weights = mx.load(str(folder.path / module.weights))
    assert isinstance(weights, dict)
    mx.eval(weights)
    activation = getattr(nn, module.activation)()

    def dense(vectors: mx.array) -> mx.array:
        result: mx.array = activation(
            vectors @ weights["linear.weight"].T + weights.get("linear.bias", 0)
        )
        if not module.config.get("use_residual"):
            return result
        shortcut = weights.get("residual.weight")
        return result + (vectors if shortcut is None else vectors @ shortcut.T)

    return dense


def _finite(output: mx.array) -> NDArray[np.float32]:
    values = np.array(output.astype(mx.float32))
    if not np.isfinite(values).all():
        message = "the model gave NaN; its weights may be damaged, so run mlxk-health --deep"
        raise Failure("unsupported_model", message)
    return values
