"""Builds the model record of mlxk-records(5)."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlxk.core.cache.repository import by_identity, repository_sizes
from mlxk.core.errors import as_failure
from mlxk.core.health.findings import Findings
from mlxk.core.health.integrity import check_sizes
from mlxk.core.models import traits
from mlxk.core.models.chat_template import read_template, template_capabilities
from mlxk.core.models.compatibility import why_not_runnable
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.usage import last_used

_MLX_CARD = re.compile(
    r"^(?:library_name:|\s*-|tags:.*[\[,])\s*['\"]?mlx['\"]?\s*(?:$|[,\]])", re.M
)
_TYPES = {"speech": "audio", "embedding": "embedding", "reranker": "reranker", "unknown": "unknown"}
_MULTILINGUAL_VOCABULARY = 51865


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    hash: str | None
    size_bytes: int
    last_modified: str | None
    framework: str
    model_type: str
    capabilities: list[str]
    runtime_compatible: bool
    reason: str | None
    path: Path
    location: str
    scope: str
    refs: tuple[str, ...]
    architecture: str | None
    quantization: traits.Quantization | None
    context_length: int | None
    last_used: str | None
    origin: str | None


def describe(model: ModelFolder, findings: Findings | None = None) -> Model:
    """Describe a model. Passing the `findings` of a check saves looking for damage again."""
    problems = (findings or check_sizes(model)).problems
    reason = f"it is damaged: {problems[0].message}" if problems else why_not_runnable(model)
    kind = traits.kind(model)
    generates = kind in ("text", "vision")
    template = read_template(model) if generates else ""
    chat = generates and (bool(template) or traits.has_chat_template(model))
    return Model(
        name=model.name,
        hash=model.hash,
        size_bytes=size_bytes(model),
        last_modified=timestamp(last_modified(model)),
        framework=_framework(model),
        model_type=_TYPES.get(kind) or ("chat" if chat else "base"),
        capabilities=_capabilities(model, kind, chat) + template_capabilities(template),
        runtime_compatible=reason is None,
        reason=reason,
        path=model.path,
        location=model.location,
        scope=model.scope,
        refs=model.refs,
        architecture=traits.architecture(model),
        quantization=traits.quantization(model),
        context_length=traits.context_length(model),
        last_used=timestamp(last_used(model)),
        origin=None if model.repository else _origin(model),
    )


def describe_anyway(model: ModelFolder) -> Model:
    """Describe even a model that cannot be read, so that it can be listed and removed."""
    try:
        return describe(model)
    except Exception as error:
        return unreadable(model, error)


def unreadable(model: ModelFolder, error: Exception) -> Model:
    size, used = 0, None
    with suppress(OSError):
        size, used = size_bytes(model), last_used(model)
    return Model(
        name=model.name,
        hash=model.hash,
        size_bytes=size,
        last_modified=None,
        framework="Unknown",
        model_type="unknown",
        capabilities=[],
        runtime_compatible=False,
        reason=f"it cannot be read: {as_failure(error).message}",
        path=model.path,
        location=model.location,
        scope=model.scope,
        refs=model.refs,
        architecture=None,
        quantization=None,
        context_length=None,
        last_used=timestamp(used),
        origin=None,
    )


def size_bytes(model: ModelFolder) -> int:
    sizes = by_identity(model.files.values())
    if model.repository and model.scope == "model":
        sizes = repository_sizes(model.repository, (model.hash or "", sizes))
    return sum(sizes.values())


def last_modified(model: ModelFolder) -> float | None:
    if times := [status.st_mtime for status in model.files.values() if status]:
        return max(times)
    folder = model.repository.path if model.repository else model.path
    return os.stat(folder).st_mtime if os.path.exists(folder) else None


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _origin(model: ModelFolder) -> str | None:
    from mlxk.core.workspace.manifest import origin

    return origin(model)


def _framework(model: ModelFolder) -> str:
    suffixes = {name.rpartition(".")[2] for name in model.files}
    if "gguf" in suffixes and "safetensors" not in suffixes:
        return "GGUF"
    if (
        model.name.startswith("mlx-community/")
        or {"quantization", "n_audio_ctx"} & model.config.keys()
        or ("mlx" in model.card and _MLX_CARD.search(model.card))
    ):
        return "MLX"
    return "PyTorch" if suffixes & {"safetensors", "bin", "pt", "pth"} else "Unknown"


def _capabilities(model: ModelFolder, kind: traits.Kind, chat: bool) -> list[str]:
    if kind == "speech" and traits.architecture(model) != "whisper":
        return ["audio", *["audio-translate-en"] * (traits.architecture(model) == "canary")]
    if kind == "speech":
        vocabulary = traits.dimension(model, "vocab_size", "n_vocab") or 0
        encoders = traits.dimension(model, "encoder_layers", "n_audio_layer")
        decoders = traits.dimension(model, "decoder_layers", "n_text_layer")
        # Turbo and distilled models have a cut-down decoder that was not taught to translate.
        translates = vocabulary >= _MULTILINGUAL_VOCABULARY and encoders == decoders
        return ["audio", *["audio-translate-en"] * translates]
    if kind in ("text", "vision"):
        senses = {"vision": kind == "vision", "audio-input": traits.hears(model)}
        return ["text-generation", *["chat"] * chat, *(name for name in senses if senses[name])]
    return {"embedding": ["embeddings"], "reranker": ["rerank"]}.get(kind, [])
