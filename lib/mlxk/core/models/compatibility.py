"""Whether an engine of ours can load a model. Whether its files are whole is another matter."""

from mlxk.core.extras import Extra, has_extra, missing_extra
from mlxk.core.models import architectures, file_roles, traits
from mlxk.core.models.folder import ModelFolder

_EXTRAS: dict[traits.Kind, Extra] = {"vision": "vision", "speech": "audio", "embedding": "embed"}
_FOREIGN_QUANTIZATION = ("bitsandbytes", "bitsandbytes_4bit", "bitsandbytes_8bit", "exl2", "exl3")


def why_not_runnable(model: ModelFolder) -> str | None:
    kind = traits.kind(model)
    if reason := _wrong_weights(model, kind):
        return reason
    if model.config.get("model_file"):
        return "it brings its own code, which runs only with --trust-remote-code"
    architecture = traits.architecture(model)
    if architecture is None:
        return "it has no config.json that names a model_type"
    if kind == "unknown":
        what = next(iter(traits.classes(model)), architecture)
        return f"{what} is no text, vision, embedding or Whisper model"
    if (extra := _EXTRAS.get(kind)) and not has_extra(extra):
        return missing_extra(extra)
    return _no_engine(model, kind, architecture) or _incomplete_as_published(model, kind)


def _wrong_weights(model: ModelFolder, kind: traits.Kind) -> str | None:
    loadable = traits.weight_files(model)
    if not loadable:
        other = [name for name in model.files if file_roles.is_weights(name)]
        if any(name.endswith(".gguf") for name in other):
            return "its weights are GGUF, which MLX does not load; use a safetensors edition"
        if other:
            return f"its weights ({other[0]}) are not safetensors beside a config.json"
        return "it has no weights"
    if kind == "text" and not loadable[0].startswith("model"):
        return f"mlx-lm loads model*.safetensors, and its weights are named {loadable[0]}"
    if kind != "speech" and loadable[0].endswith(".npz"):
        return "its weights are an npz file, which only Whisper models may use"
    if (mode := (traits.quantization(model) or {}).get("mode")) in _FOREIGN_QUANTIZATION:
        return f"its weights are quantized with {mode}, which MLX does not load"
    return None


def _no_engine(model: ModelFolder, kind: traits.Kind, architecture: str) -> str | None:
    if kind == "text" and not architectures.text_module(architecture, traits.classes(model)):
        return f"the installed mlx-lm has no model_type {architecture}"
    if kind == "vision" and not architectures.vision_module(architecture):
        return f"the installed mlx-vlm has no model_type {architecture}"
    if kind == "embedding" and not architectures.embedding_module(architecture):
        return f"the installed mlx-vlm has no embedding model of type {architecture}"
    return None


def _incomplete_as_published(model: ModelFolder, kind: traits.Kind) -> str | None:
    if kind != "speech" and not file_roles.has_tokenizer(model.files):  # mlx-whisper brings its own
        return "it has no tokenizer"
    return None
