"""Decides whether an engine of ours can load a model. Damaged files are the health checks' job."""

from mlxk.core.errors import Failure
from mlxk.core.extras import Extra, has_extra, missing_extra
from mlxk.core.models import architectures, file_roles, sentence_modules, traits
from mlxk.core.models.adapters import why_only_an_adapter
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import weight_files

_EXTRAS: dict[traits.Kind, Extra] = {"speech": "audio", "embedding": "embed", "reranker": "embed"}
_FOREIGN_QUANTIZATION = ("bitsandbytes", "bitsandbytes_4bit", "bitsandbytes_8bit", "exl2", "exl3")


def refused_code(model: ModelFolder) -> Failure:
    message = f"{model.name} needs to run its own code; read it, then pass --trust-remote-code"
    return Failure("remote_code_refused", message, name=model.name)


def why_refused(model: ModelFolder) -> str | None:
    """Why loading is not even tried. This goes by the model's files and the installed extras."""
    kind = traits.kind(model)
    if reason := why_only_an_adapter(model) or _wrong_weights(model, kind):
        return reason
    if model.config.get("model_file"):
        return "it brings its own code, which runs only with --trust-remote-code"
    if traits.architecture(model) is None:
        return "it has no config.json that names a model_type"
    if kind == "unknown" and not traits.is_headless(model):
        return _wrong_task(model)
    if (extra := _EXTRAS.get(kind)) and not has_extra(extra):
        return missing_extra(extra)
    # mlx-whisper brings its own tokenizer.
    if kind not in ("speech", "unknown") and not file_roles.has_tokenizer(model.files):
        return "it has no tokenizer"
    return sentence_modules.why_unsupported(model) if kind == "embedding" else None


def why_not_runnable(model: ModelFolder) -> str | None:
    """Why loading is expected to fail, for listings and for explaining a load that did fail.

    This also searches the libraries' source, which may mislead, so it must never stop a load.
    """
    return why_refused(model) or _missing_architecture(model)


def _wrong_task(model: ModelFolder) -> str:
    what = next(iter(traits.classes(model)), traits.architecture(model))
    return f"{what} is no text, vision, embedding or speech model"


def _wrong_weights(model: ModelFolder, kind: traits.Kind) -> str | None:
    loadable = weight_files(model)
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
    quantization = traits.quantization(model)
    if quantization and (mode := quantization["mode"]) in _FOREIGN_QUANTIZATION:
        return f"its weights are quantized with {mode}, which MLX does not load"
    return None


def _missing_architecture(model: ModelFolder) -> str | None:
    kind, name = traits.kind(model), traits.architecture(model) or ""
    if kind == "unknown":
        return _wrong_task(model)
    if kind in ("text", "vision") and architectures.text_module(name, traits.classes(model)):
        return None  # mlx-lm runs the language part of some vision models, with no extra
    if kind == "text":
        return f"the installed mlx-lm has no model_type {name}"
    if kind == "vision" and not has_extra("vision"):
        return missing_extra("vision")
    if kind == "vision" and not architectures.vision_module(name):
        return f"the installed mlx-vlm has no model_type {name}"
    if kind == "embedding" and not architectures.embedding_module(name):
        return f"the installed mlx-vlm has no embedding model of type {name}"
    return None
