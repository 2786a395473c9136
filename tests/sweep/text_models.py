"""Builds a tiny model with random weights for an architecture of mlx-lm."""

import dataclasses
import importlib
import inspect
import json
import pkgutil

import mlx.core as mx
import mlx.nn as nn
import mlx_lm.models
from mlx.utils import tree_map_with_path

from mlxk.core.models.architectures import text_module
from mlxk.core.models.folder import open_folder
from support import tiny
from sweep.text_configs import OWN, SMALL, WRAPPED


def families():
    names = (module.name for module in pkgutil.iter_modules(mlx_lm.models.__path__))
    return sorted((name for name in names if text_module(name, []) == name), key=str.lower)


def config_of(name):
    """The small config, cut down to the settings that this family has."""
    module = importlib.import_module(f"mlx_lm.models.{name}")
    own = OWN.get(name, {})
    if name in WRAPPED:
        inner = SMALL | OWN.get(WRAPPED[name], {}) | own | {"model_type": WRAPPED[name]}
        return {"model_type": name, "text_config": inner, "vocab_size": SMALL["vocab_size"]}
    known = {field.name for field in dataclasses.fields(module.ModelArgs)}
    return {k: v for k, v in SMALL.items() if k in known} | own | {"model_type": name}


def build(name, bits):
    module = importlib.import_module(f"mlx_lm.models.{name}")
    mx.random.seed(0)
    return randomized(module.Model(module.ModelArgs.from_dict(config_of(name))), bits)


def write(folder, name):
    """Save the 16-bit model with a tokenizer, and return its ModelFolder."""
    tiny.write_tokenizer(folder)
    build(name, 16).save_weights(str(folder / "model.safetensors"))
    (folder / "config.json").write_text(json.dumps(config_of(name)))
    return open_folder(folder)


def randomized(model, bits):
    """Weights large enough that every earlier token sways the next, in bfloat16 or at 4 bits."""

    def fill(path, weight):
        if not mx.issubdtype(weight.dtype, mx.floating):
            return weight
        if weight.ndim > 1 and path.endswith("weight") and "conv" not in path:
            is_table = "embed_tokens" in path or "wte" in path or "embeddings" in path
            scale = 0.05 if is_table else 1.2 * (weight.size // weight.shape[0]) ** -0.5
            scale = 1.2 * weight.shape[-1] ** -0.5 if weight.ndim == 3 else scale
            weight = mx.random.normal(weight.shape) * scale
        elif weight.ndim > 1 and not weight.any():
            weight = mx.random.normal(weight.shape) * 0.5
        return weight.astype(mx.bfloat16)

    def divides(_, module):
        quantize = getattr(module, "to_quantized", None)
        usable = quantize and {"mode", "kwargs"} & inspect.signature(quantize).parameters.keys()
        return bool(usable) and module.weight.shape[-1] % 32 == 0

    model.update(tree_map_with_path(fill, model.parameters()))
    if bits == 4:
        nn.quantize(model, group_size=32, bits=4, class_predicate=divides)
    mx.eval(model.parameters())
    model.eval()
    return model
