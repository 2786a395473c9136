"""Loads a speech model of mlx-audio.

mlx-audio's own loader leaves missing weights random, lets the folder's name override the config,
and runs code that comes with a model. This one takes the same steps without those three.
"""

import importlib
import re
from collections.abc import Callable
from typing import cast

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten
from mlx_audio.utils import apply_quantization

from mlxk.core.errors import Failure
from mlxk.core.models.compatibility import refused_code
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import weight_files
from mlxk.engine import device
from mlxk.engine.speech import parakeet_checkpoint

Tensors = dict[str, mx.array]


def load_network(folder: ModelFolder, family: str) -> nn.Module:
    """Build the network and load all of its weights, but not its tokenizer."""
    package = importlib.import_module(f"mlx_audio.stt.models.{family}")
    config, tensors = folder.config | {"model_path": str(folder.path)}, Tensors()
    for file in weight_files(folder):
        tensors |= cast(Tensors, mx.load(str(folder.path / file)))
    if config.get("model_type") == "parakeet_ctc":
        config, tensors = parakeet_checkpoint.from_transformers(folder, tensors)

    def build() -> nn.Module:
        reader = getattr(package, "ModelConfig", None)
        return package.Model(reader.from_dict(config) if reader else config)

    network = build()
    if hasattr(network, "sanitize"):
        tensors = network.sanitize(tensors)
    apply_quantization(network, config, tensors, getattr(network, "model_quant_predicate", None))
    _require_whole(folder, _parameters(network), tensors, build)
    network.load_weights(list(tensors.items()), strict=False)
    network.eval()
    # Qwen3-ASR's class is a plain wrapper around the module.
    device.materialize(network if isinstance(network, nn.Module) else network._model)
    return network


def load_processors(folder: ModelFolder, network: nn.Module, *, trusted: bool) -> nn.Module:
    """Have the model load its tokenizer and feature extractor, which may be Transformers'."""
    if not trusted and _has_own_code(folder):
        raise refused_code(folder)
    if hook := getattr(type(network), "post_load_hook", None):
        network = hook(network, folder.path)
    if getattr(network, "_tokenizer", True) is None:  # Some hooks swallow the error.
        raise damaged(folder, "its tokenizer does not load")
    return network


def damaged(folder: ModelFolder, cause: str) -> Failure:
    message = f"{folder.name} is not a whole checkpoint: {cause}; pull or convert it again"
    return Failure("model_unhealthy", message, name=folder.name)


def _has_own_code(folder: ModelFolder) -> bool:
    """Transformers runs only code that an `auto_map` names. Fun-ASR may look in another folder."""
    elsewhere = folder.config.get("qwen_tokenizer_path")
    if isinstance(elsewhere, str) and (elsewhere.startswith("/") or ".." in elsewhere):
        return True
    names = [name for name in folder.files if name.endswith(".json") and "config" in name]
    return any("auto_map" in repr(folder.settings(name)) for name in names)


def _parameters(network: nn.Module) -> Tensors:
    return dict(tree_flatten(network.parameters()))


def _require_whole(
    folder: ModelFolder, wanted: Tensors, tensors: Tensors, build: Callable[[], nn.Module]
) -> None:
    missing = [name for name in wanted if name not in tensors]
    second = _parameters(build()) if missing else {}
    for name in missing:
        # A table that the model computes, such as its positions, is not stored. Unlike a weight
        # that was never loaded, it is neither random nor all one value.
        blank = wanted[name]
        if name not in second or blank.min() == blank.max() or (blank != second[name]).any():
            raise damaged(folder, f"its weights lack {name}")
    layers = {_layer(name) for name in wanted}
    stacks = {layer[0] for layer in layers if layer}
    for name, tensor in tensors.items():
        if name in wanted and tensor.shape != wanted[name].shape:
            shapes = f"{tensor.shape}, and config.json implies {wanted[name].shape}"
            raise damaged(folder, f"{name} has the shape {shapes}")
        if (layer := _layer(name)) and layer[0] in stacks and layer not in layers:
            raise damaged(folder, f"config.json has no place for {name}")


def _layer(name: str) -> tuple[str, str] | None:
    """Return the name of the stack of layers that a tensor is in, and its number there."""
    found = re.match(r"(.*?(?:layers|blocks))\.(\d+)\.", name)
    return (found[1], found[2]) if found else None
