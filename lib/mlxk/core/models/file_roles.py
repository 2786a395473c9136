"""Tells from a file's name what the file is for."""

import re
from collections.abc import Iterable

WEIGHT_FORMATS = (
    *(".safetensors", ".npz", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".nemo", ".onnx"),
    *(".h5", ".keras", ".msgpack", ".ot", ".tflite", ".pb", ".mlmodel", ".onnx_data", ".ggml"),
)
"""The suffixes of weight files, with the format that we prefer first."""

PROCESSORS = ("preprocessor_config.json", "processor_config.json")
SETTINGS = frozenset(
    {
        *("config.json", "generation_config.json", "adapter_config.json", "model_index.json"),
        *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json"),
        *("added_tokens.json", "chat_template.json", "tekken.json", "normalizer.json"),
        *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
        *PROCESSORS,
    }
)
"""The JSON files that loaders parse. Other .json files need not be valid JSON."""
TEMPLATE = "chat_template.jinja"
MANIFEST = ".mlxk-manifest.json"

_TRAINING = re.compile(r"(?:^|/)(?:training_args|optimizer|scheduler|rng_state|scaler)[^/]*$")
_CHECKPOINT = re.compile(r"/(?:\d+_)?adapters\.safetensors$|(?:^|/)checkpoint-\d+/")
_TOKENIZER = re.compile(
    r"tokenizer\.json|tekken\.json|vocab\.txt|tokenizer\.model.*|[^/]*\.(?:model|tiktoken|spm)"
    r"|tokenization_[^/]*\.py"
)
_INCIDENTAL = re.compile(
    r"(?:^|/)(?:\.git[^/]*|(?:licen[cs]e|notice|readme|copying|use_policy)[^/]*)$"
    r"|\.(?:md|pdf|png|jpe?g|gif|svg|webp|mp4|ipynb)$",
    re.IGNORECASE,
)


def is_weights(name: str) -> bool:
    return name.endswith(WEIGHT_FORMATS) and not _TRAINING.search(name)


def is_checkpoint(name: str) -> bool:
    """Tell whether mlx-lm or Transformers saved this file in a subfolder while training."""
    return bool(_CHECKPOINT.search(name))


def is_incidental(name: str) -> bool:
    """Tell whether a file is only for people to read, so that the model runs without it."""
    return bool(_INCIDENTAL.search(name))


def shows_use(name: str) -> bool:
    """Tell whether a read of this file is a use. Listings read settings, templates and the card."""
    is_setting = name.endswith((".json", ".jinja")) and not _TOKENIZER.fullmatch(name)
    return not (is_setting or is_incidental(name))


def has_tokenizer(names: Iterable[str]) -> bool:
    found = set(names)
    if "tokenizer.json" in found or {"vocab.json", "merges.txt"} <= found:
        return True
    return any(map(_TOKENIZER.fullmatch, found))
