"""Loading a text model with mlx-lm."""

from pathlib import Path
from typing import Any

from mlx_lm import utils

from mlxk.core.engine import device
from mlxk.core.errors import Failure


def load_tokenizer(path: Path, *, trusted: bool) -> Any:
    # Left unsaid, Transformers would ask on stdin whether to run the model's code.
    return utils.load_tokenizer(path, {"trust_remote_code": trusted})


def load(path: Path, *, adapter: str | None, trusted: bool, widen: bool) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    model, _ = utils.load_model(path, lazy=True, trust_remote_code=trusted)
    if adapter:
        try:
            model = utils.load_adapters(model, adapter).eval()
        except (OSError, ValueError, RuntimeError, AttributeError, KeyError) as error:
            message = f"the adapter in {adapter} does not load onto this model: {error}"
            raise Failure("invalid_input", message, file=adapter) from error
    with device.settling(model, widen=widen):
        return model, load_tokenizer(path, trusted=trusted)


def load_sharded(path: Path, *, trusted: bool, widen: bool) -> tuple[Any, Any]:
    """This rank's share of the model."""
    # With no tokenizer_config, sharded_load would trust the tokenizer's code whatever it is told.
    trust = {"trust_remote_code": trusted}
    model, tokenizer = utils.sharded_load(str(path), tokenizer_config=trust, **trust)
    device.settle(model, widen=widen)
    return model, tokenizer
