"""What differs between converting a text, a vision and a speech model.

Only weights go through the libraries. Tokenizers and processors are copied as they are, which
keeps them exact and never runs their code.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

import mlx.nn as nn

from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.traits import Kind
from mlxk.engine.convert.recipe import Recipe

Config = dict[str, object]


@dataclass(frozen=True)
class Family:
    """`load` is lazy and strict. `quantize` returns the config keys that describe what it did."""

    load: Callable[[Path, bool], nn.Module]
    quantize: Callable[[nn.Module, Recipe], Config]
    dequantize: Callable[[nn.Module], object]
    spares: Callable[[str], bool] = lambda layer: False
    config: Callable[[ModelFolder, nn.Module], Config] = lambda source, model: source.config
    single_file: str | None = None
    dtype: str | None = None


def family(kind: Kind) -> Family:
    return {"text": _text, "vision": _vision, "speech": _speech}[kind]()


def _text() -> Family:
    from mlx_lm.convert import mixed_quant_predicate_builder
    from mlx_lm.utils import dequantize_model, load_model, quantize_model

    def load(path: Path, trusted: bool) -> nn.Module:
        return cast(nn.Module, load_model(path, lazy=True, trust_remote_code=trusted)[0])

    def quantize(model: nn.Module, recipe: Recipe) -> Config:
        mix = recipe.mix and mixed_quant_predicate_builder(recipe.mix, model, recipe.group_size)
        settings = (recipe.group_size, recipe.bits, recipe.mode)
        return dict(quantize_model(model, {}, *settings, quant_predicate=mix)[1])

    return Family(load, quantize, dequantize_model)


def _vision() -> Family:
    from functools import wraps

    from mlx_vlm.convert import mixed_quant_predicate_builder
    from mlx_vlm.quant_utils import dequantize_model, quantize_model
    from mlx_vlm.utils import load_model, skip_multimodal_module

    def load(path: Path, trusted: bool) -> nn.Module:
        return cast(nn.Module, load_model(path, lazy=True, trust_remote_code=trusted))

    def quantize(model: nn.Module, recipe: Recipe) -> Config:
        choose = getattr(model, "quant_predicate", None) or (lambda path, layer: True)
        if recipe.mix:
            choose = mixed_quant_predicate_builder(recipe.mix, model)

        @wraps(choose)  # mlx-vlm reads the signature to see which keywords to pass
        def language_only(path: str, layer: nn.Module, **keywords: object) -> object:
            choice = not skip_multimodal_module(path) and choose(path, layer, **keywords)
            if recipe.mix and isinstance(choice, dict):  # its recipes know only groups of 64
                return choice | {"group_size": recipe.group_size}
            return choice

        settings = (recipe.group_size, recipe.bits, recipe.mode)
        return dict(quantize_model(model, {}, *settings, quant_predicate=language_only)[1])

    return Family(load, quantize, dequantize_model, spares=skip_multimodal_module)


def _speech() -> Family:
    from mlxk.engine.speech.checkpoint import load_whisper

    def quantize(model: nn.Module, recipe: Recipe) -> Config:
        def fits(_path: str, layer: nn.Module) -> bool:
            return hasattr(layer, "to_quantized") and not layer.weight.shape[-1] % recipe.group_size

        settings = {"group_size": recipe.group_size, "bits": recipe.bits, "mode": recipe.mode}
        nn.quantize(model, **settings, class_predicate=fits)
        return {"quantization": settings}

    def dequantize(model: nn.Module) -> object:
        from mlx_lm.utils import dequantize_model

        return dequantize_model(model)

    # mlx-whisper takes no other config keys, looks for no other file, and by default
    # refuses weights that would make it compute in anything but float16.
    return Family(
        lambda path, trusted: load_whisper(path),
        quantize,
        dequantize,
        config=lambda source, model: {"model_type": "whisper", **asdict(model.dims)},
        single_file="weights.safetensors",
        dtype="float16",
    )
