"""Tells from a model's files what kind of model it is, and reads its dimensions."""

import re
from typing import Literal, TypedDict

from mlxk.core.models import architectures
from mlxk.core.models.file_roles import MANIFEST, TEMPLATE
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.speech_families import speech_family

Kind = Literal["text", "vision", "speech", "embedding", "reranker", "unknown"]

_TUNED_NAME = re.compile(r"(?i)instruct|chat|-it\b")
_CONTEXT_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "context_length",
    "max_sequence_length",
    "seq_len",
)
_ENCODER = re.compile(r"bert|^mpnet$")
_ALSO_EMBED = ("qwen2", "qwen3", "qwen3_vl", "gemma3_text", "lfm2", "ministral3", "mistral")
_RERANKERS = ("bert", "xlm-roberta", "modernbert")
_EMBEDDER_FILES = ("modules.json", "config_sentence_transformers.json", "1_Pooling/config.json")
_EMBEDDER_NAME = re.compile(r"embed|\b(?:bge|e5|gte)\b", re.IGNORECASE)
_GENERATES = re.compile(r"CausalLM|LMHead|ConditionalGeneration|ChatModel")
_OTHER_TASK = re.compile(r"For\w*(?:Classification|QuestionAnswering|MultipleChoice|Ranking)")
_VISION_KEYS = ("vision_config", "img_processor", "mm_vision_tower", "vision_backbone")
_AUDIO_KEYS = ("audio_config", "audio_processor", "sound_config")


class Quantization(TypedDict):
    bits: int | None
    group_size: int | None
    mode: str | None


def architecture(model: ModelFolder) -> str | None:
    name = model.config.get("model_type")
    if isinstance(name, str) and name.isprintable():
        return name
    return speech_family(model.config)  # The configs of MLX's Whisper and of NeMo name no type.


def classes(model: ModelFolder) -> list[str]:
    """The Transformers classes that the config names."""
    named = model.config.get("architectures")
    return [c for c in (named if isinstance(named, list) else [named]) if isinstance(c, str)]


def kind(model: ModelFolder) -> Kind:
    """The kind is `unknown` for every task that no tool of ours does, such as classification."""
    if "kind" not in model.derived:
        model.derived["kind"] = _kind(model)
    found: Kind = model.derived["kind"]
    return found


def _kind(model: ModelFolder) -> Kind:
    name, named = architecture(model), " ".join(classes(model))
    if name in _RERANKERS and "ForSequenceClassification" in named and _label_count(model) == 1:
        return "reranker"
    if name is None or _OTHER_TASK.search(named):
        return "unknown"
    if speech_family(model.config):
        return "speech"
    if _embeds(model, name, named):
        return "embedding"
    if model.config.get("is_encoder_decoder") or _ENCODER.search(name):
        return "unknown"
    known = is_headless(model) and architectures.text_module(name, []) is not None
    if named and not _GENERATES.search(named) and not known:
        return "unknown"
    return "vision" if _has_part(model, _VISION_KEYS) else "text"


def hears(model: ModelFolder) -> bool:
    """Whether a language model has an audio encoder, and so takes recordings in its prompt."""
    return kind(model) == "vision" and _has_part(model, _AUDIO_KEYS)


def _has_part(model: ModelFolder, keys: tuple[str, ...]) -> bool:
    configs = (model.config, model.config.get("thinker_config"))
    return any(isinstance(config, dict) and config.get(key) for config in configs for key in keys)


def _label_count(model: ModelFolder) -> int:
    labels = model.config.get("id2label")
    named = len(labels) if isinstance(labels, dict) else 2  # two is Transformers' default
    return _number(model.config.get("num_labels")) or named


def is_headless(model: ModelFolder) -> bool:
    """Whether the config names a bare decoder, whose class does not say what it is for."""
    encodes = model.config.get("is_encoder_decoder") or _ENCODER.search(architecture(model) or "")
    return not encodes and "For" not in " ".join(classes(model))


def _embeds(model: ModelFolder, name: str, named: str) -> bool:
    if "embedding" in name or not model.files.keys().isdisjoint(_EMBEDDER_FILES):
        return True
    encoder = bool(_ENCODER.search(name))
    if encoder and "For" not in named:
        return True
    if not encoder and name not in _ALSO_EMBED:
        return False
    # Conversions drop the sentence-transformers files, which leaves the name and the card.
    return bool(
        model.config.get("use_bidirectional_attention") is True
        or _EMBEDDER_NAME.search(model.name.rpartition("/")[2])
        or re.search(r"sentence-(?:transformers|similarity)", model.card)
    )


def lost_chat_template(model: ModelFolder) -> str | None:
    """Say so if a model lacks a chat template that it probably had, or the tokens for one."""
    names = (model.name, "" if model.repository else model.settings(MANIFEST).get("source"))
    is_tuned = any(_TUNED_NAME.search(str(name).rpartition("/")[2]) for name in names)
    has_settings = "tokenizer_config.json" in model.files
    published = model.listing and model.listing.files.keys() & {TEMPLATE, "chat_template.json"}
    is_likely = is_tuned or published or not (has_settings or model.listing)
    has_tokens = has_settings or "special_tokens_map.json" in model.files
    if not has_tokens and b"os_token" in model.read(TEMPLATE) + model.read("chat_template.json"):
        return "is missing, so the chat template may leave out its start and end tokens"
    if not is_likely or has_chat_template(model):
        return None
    cause = f"has no chat template, nor is there a {TEMPLATE}"
    cause = cause if has_settings else "is missing, with any chat template"
    remedy = "; mlxk-pull fetches it if the hub has one" if model.repository else ""
    return f"{cause}, so the model continues a prompt and does not answer it{remedy}"


def has_chat_template(model: ModelFolder) -> bool:
    if model.files.get(TEMPLATE) or model.files.get("chat_template.json"):
        return True
    # Searched, not parsed: with its added tokens this file can be a megabyte.
    settings = model.read("tokenizer_config.json")
    return bool(re.search(rb'"chat_template(?:_type)?"\s*:\s*(?:"[^"]|[\[{])', settings))


def dimension(model: ModelFolder, *keys: str) -> int | None:
    """The value of the first of `keys` that is a number in the config or its `text_config`."""
    for config in (model.config, model.config.get("text_config")):
        for key in keys:
            value = config.get(key) if isinstance(config, dict) else None
            if number := _number(value):
                return number
    return None


def context_length(model: ModelFolder) -> int | None:
    return dimension(model, *_CONTEXT_KEYS)


def quantization(model: ModelFolder) -> Quantization | None:
    """The model's overall quantization, without the exceptions for single layers."""
    found = model.config.get("quantization") or model.config.get("quantization_config")
    if not isinstance(found, dict):
        return None
    mode = found.get("mode") or found.get("quant_method") or "affine"
    return {
        "bits": _number(found.get("bits")),
        "group_size": _number(found.get("group_size")),
        "mode": mode if isinstance(mode, str) and mode.isprintable() else None,
    }


def _number(value: object) -> int | None:
    return value if isinstance(value, int) and 0 < value < 2**63 else None
