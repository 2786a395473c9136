"""Plans a conversion on lazy arrays, so that every refusal comes before the first write."""

import copy
import json
import re
import sys
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten, tree_map_with_path

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import weight_files, without_spares
from mlxk.core.progress import Progress, notices
from mlxk.engine import device
from mlxk.engine.convert.families import Config, family
from mlxk.engine.convert.finite import first_not_finite
from mlxk.engine.convert.recipe import Recipe
from mlxk.engine.convert.shards import write_weights

_MODALITIES = {
    "vision": re.compile(r"vision|visual|image_(?:embed|encoder)|img_|(?:^|\.)vit\."),
    "audio": re.compile(r"audio_(?:tower|model|encoder|embed)|speech_|sound_"),
}
_LOAD_ERRORS = (ValueError, KeyError, TypeError, AttributeError, RuntimeError, ImportError)


class Conversion:
    def __init__(self, source: ModelFolder, recipe: Recipe, *, trusted: bool) -> None:
        sys.dont_write_bytecode = True  # a model's own code must leave nothing beside it
        self._source, self._trusted = source, trusted
        self._family = family(traits.kind(source))
        try:
            self._model = self._load_whole()
            self._config = copy.deepcopy(self._family.config(source, self._model))
            self._apply(recipe)
        except _LOAD_ERRORS as error:
            raise self._refusal(_summary(error)) from error

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for _, tensor in tree_flatten(self._model.parameters()))

    def write(self, folder: Path, progress: Progress) -> None:
        """Write the weights and config.json, then see that the family's loader takes them."""
        source = self._source
        if damaged := first_not_finite(source.path / file for file in weight_files(source)):
            notices.warning(f"{damaged} of {source.name} holds NaN or infinity, a sign of damage")
        written = write_weights(self._model, folder, self._family.single_file, progress)
        if not damaged and (overflowing := first_not_finite(written)):
            raise self._refusal(f"{overflowing} is too large for float16; try --dtype bfloat16")
        (folder / "config.json").write_text(json.dumps(self._config, indent=2) + "\n")
        try:
            self._family.load(folder, self._trusted)
        except _LOAD_ERRORS as error:
            raise self._refusal(f"the result would not load ({_summary(error)})") from error
        device.release()

    def _load_whole(self) -> nn.Module:
        # Opening the files first also stops mlx-vlm from patching a header that MLX cannot read.
        files = weight_files(self._source)
        stored = [str(name) for file in files for name in mx.load(str(self._source.path / file))]
        with without_spares(self._source) as path:
            model = self._family.load(path, self._trusted)
        loaded = [name for name, _ in tree_flatten(model.parameters())]
        for modality, pattern in _MODALITIES.items():
            if any(map(pattern.search, stored)) and not any(map(pattern.search, loaded)):
                raise self._refusal(f"its {modality} weights would be lost")
        return model

    def _apply(self, recipe: Recipe) -> None:
        was = traits.quantization(self._source)
        if recipe.dequantize and not (was or self._packed()):
            raise self._refusal("it is not quantized; drop --dequantize")
        if (recipe.dequantize or recipe.bits) and self._packed():
            self._family.dequantize(self._model)
            if left := self._packed():
                raise self._refusal(f"its layer {left[0]} cannot be dequantized")
        if not self._packed():
            _forget_quantization(self._config)
        elif own := self._source.config.get("quantization"):
            self._config["quantization"] = own
        else:
            raise self._refusal("it is quantized in another layout; add --quantize or --dequantize")
        if dtype := recipe.dtype or self._family.dtype:
            _cast(self._model, self._config, dtype)
        if recipe.bits:
            self._config |= self._family.quantize(self._model, recipe)
            self._check_coverage(recipe)
            if was and isinstance(was["bits"], int) and was["bits"] < recipe.bits:
                cause = f"{self._source.name} has only {was['bits']} bits"
                notices.warning(f"{cause}; more of them make it larger, not better")

    def _packed(self) -> list[str]:
        return [path for path, layer in self._model.named_modules() if "scales" in layer]

    def _check_coverage(self, recipe: Recipe) -> None:
        misfits = [
            path
            for path, layer in self._model.named_modules()
            if hasattr(layer, "to_quantized") and not self._family.spares(path)
            if layer.weight.shape[-1] % recipe.group_size
        ]
        cause = f"width is no multiple of the group size, {recipe.group_size}"
        if not self._packed():
            raise self._refusal(f"each layer's {cause}; try a smaller --group-size")
        if misfits:
            layers = f"{len(misfits)} layers of {self._source.name}"
            notices.warning(f"{layers} stay unquantized: their {cause}")

    def _refusal(self, cause: str) -> Failure:
        name = self._source.name
        return Failure("unsupported_model", f"{name} cannot be converted: {cause}", name=name)


def _cast(model: nn.Module, config: Config, name: str) -> None:
    castable = getattr(model, "cast_predicate", None) or (lambda path: True)

    def cast(path: str, tensor: mx.array) -> mx.array:
        wanted = mx.issubdtype(tensor.dtype, mx.floating) and castable(path)
        return tensor.astype(getattr(mx, name)) if wanted else tensor

    model.update(tree_map_with_path(cast, model.parameters()))
    for section in _sections(config):
        section.update({key: name for key in ("dtype", "torch_dtype") if key in section})


def _forget_quantization(config: Config) -> None:
    for section in _sections(config):
        section.pop("quantization", None)
        section.pop("quantization_config", None)


def _sections(config: Config) -> list[Config]:
    parts = (config.get(f"{part}_config") for part in ("text", "vision", "audio"))
    return [config, *(part for part in parts if isinstance(part, dict))]


def _summary(error: Exception) -> str:
    return " ".join(str(error).split("\n")[:2])[:300].rstrip(",. ") or type(error).__name__
