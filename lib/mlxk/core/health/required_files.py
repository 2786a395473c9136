"""Checks for the files that a model of its kind cannot do without."""

import re

from mlxk.core.cache.repository import is_inside
from mlxk.core.health.findings import Findings
from mlxk.core.health.shards import check_shards
from mlxk.core.models import file_roles, sentence_modules, traits
from mlxk.core.models.folder import ModelFolder

_NEEDS_CONFIG = re.compile(r"(?:model|pytorch_model|weights)[^/]*\.(?:safetensors|bin|npz)")
_OTHER_CONFIGS = ("model_index.json", "params.json", "config.yaml", "hyperparams.yaml")
_VOCABULARIES = {
    "wav2vec2": "vocab.json",
    "parakeet_ctc": "tokenizer.json",
    "voxtral_realtime": "tekken.json",
}
_TOKENIZED_SPEECH = ("voxtral", "qwen2_audio", "qwen3_asr", "glmasr", "granite_speech", "moonshine")


def check_required_files(model: ModelFolder, findings: Findings) -> None:
    if model.listing:
        for name in model.listing.needed:
            if name not in model.files:
                code = "missing_shard" if "-of-" in name else "missing_file"
                findings.add(code, name, "is missing")
    weights = [name for name in model.files if file_roles.is_weights(name)]
    check_shards(model, weights, findings)
    if not weights:
        _without_weights(model, findings)
    if not any(map(_NEEDS_CONFIG.fullmatch, weights)):
        return  # GGUF, ONNX, adapters and pipelines have needs of their own, which we do not know
    if "config.json" not in model.files and not any(c in model.files for c in _OTHER_CONFIGS):
        _lacks(model, findings, ["config.json"])
    elif "config.json" in model.files and not model.config and not model.listing:
        findings.add("bad_json", "config.json", "holds no settings")
    kind = traits.kind(model)
    if kind in ("text", "vision", "embedding", "reranker") and not file_roles.has_tokenizer(
        model.files
    ):
        _lacks_tokenizer(model, findings)
    elif model.repository and not model.listing:
        _check_usual_files(model, kind, findings)
    # A folder that someone put together may never have had either file.
    usual = ("tokenizer_config.json", file_roles.TEMPLATE)
    is_bare = not model.repository and model.files.keys().isdisjoint(usual)
    is_sound = kind in ("text", "vision") and not (findings.problems or is_bare)
    if is_sound and (lost := traits.lost_chat_template(model)):
        findings.add("no_chat_template", "tokenizer_config.json", lost, harmless=True)
    if kind == "vision" and not any(name in model.files for name in file_roles.PROCESSORS):
        _lacks(model, findings, list(file_roles.PROCESSORS))
    if kind == "speech":
        _check_vocabulary(model, findings)
    for module in sentence_modules.head(model) if kind == "embedding" else ():
        if module.type == "Dense" and not any(w.startswith(f"{module.path}/") for w in weights):
            _lacks(model, findings, [module.weights, f"{module.path}/pytorch_model.bin"])
    if kind == "embedding" and (absent := sentence_modules.absent_pooling(model)):
        findings.add("no_pooling", absent, sentence_modules.assumed_pooling(model), harmless=True)
    if (
        kind == "embedding"
        and model.repository
        and (assumed := sentence_modules.assumed_length(model))
    ):
        findings.add("maybe_missing", sentence_modules.LENGTH_CONFIG, assumed, harmless=True)
    code_file = model.config.get("model_file")
    if isinstance(code_file, str) and is_inside(code_file) and code_file not in model.files:
        _lacks(model, findings, [code_file])


def _check_usual_files(model: ModelFolder, kind: traits.Kind, findings: Findings) -> None:
    """Without the hub's listing, we can only doubt a model that lacks what its kind usually has."""
    image, both = file_roles.PROCESSORS
    has_one = image not in model.files and both in model.files
    if kind == "vision" and has_one and "image_processor" not in model.settings(both):
        findings.add("maybe_missing", image, "is missing, so images may fail", harmless=True)


def _check_vocabulary(model: ModelFolder, findings: Findings) -> None:
    """Check what spells a speech model's output. Whisper's and NeMo's are not separate files."""
    architecture = traits.architecture(model) or ""
    if (name := _VOCABULARIES.get(architecture)) and name not in model.files:
        _lacks(model, findings, [name])
    elif architecture in _TOKENIZED_SPEECH and not file_roles.has_tokenizer(model.files):
        _lacks_tokenizer(model, findings)


def _lacks(model: ModelFolder, findings: Findings, choices: list[str]) -> None:
    """Report that none of `choices` is here. That is only a warning if the hub has none either."""
    published = [name for name in choices if not model.listing or name in model.listing.files]
    if published:
        findings.add("missing_file", published[0], "is missing")
    else:
        findings.add("not_published", choices[0], "is not on the hub either", harmless=True)


def _lacks_tokenizer(model: ModelFolder, findings: Findings) -> None:
    published = sorted(model.listing.files) if model.listing else []
    halves = {"vocab.json": "merges.txt", "merges.txt": "vocab.json"}
    choices = [other for half, other in halves.items() if half in model.files]
    choices += ["tokenizer.json", *(name for name in published if file_roles.has_tokenizer([name]))]
    _lacks(model, findings, [*choices, "vocab.json"] if "merges.txt" in published else choices)


def _without_weights(model: ModelFolder, findings: Findings) -> None:
    if any(file_roles.is_weights(problem.file or "") for problem in findings.problems):
        return
    if model.listing:
        published = [name for name in model.listing.files if file_roles.is_weights(name)]
        name = min(
            published, key=lambda n: (not n.endswith(".safetensors"), "/" in n), default=None
        )
    else:
        only_tokenizer = "config.json" not in model.files and file_roles.has_tokenizer(model.files)
        name = None if only_tokenizer and model.repository else "model.safetensors"
    if name:
        findings.add("missing_weights", name, "is missing, and there are no other weights")
    else:
        findings.add("no_weights", None, "this repository holds no weights", harmless=True)
