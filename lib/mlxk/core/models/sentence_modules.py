"""What a model's sentence-transformers files say: its prompts, its length and its last layers.

mlxk-show and the embedding engine both read them here, so they agree on what can run.
"""

import json
from dataclasses import dataclass

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder

_PROMPTS = "config_sentence_transformers.json"
LENGTH_CONFIG = "sentence_bert_config.json"
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")

# mlx-vlm's class for this architecture has two plain Dense layers of its own.
_BUILT_IN_DENSE = "gemma3_text"
# mlx-vlm's classes for these return the token states that a Dense layer's input is pooled from.
_TAKES_DENSE = ("bert", "xlm-roberta", "modernbert", "qwen3", "ministral3", "lfm2")
# Without a pooling config, mlx-vlm's classes for all other architectures take the mean.
_DEFAULT_POOLING = {"qwen3": "lasttoken", "lfm2": "cls"}
_POOLING_MODES = ("cls", "mean", "max", "lasttoken")
_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclass(frozen=True)
class Module:
    """One entry of modules.json. `type` is the bare class name, such as Dense."""

    type: str
    path: str
    config: dict[str, object]

    @property
    def weights(self) -> str:
        return f"{self.path}/model.safetensors"

    @property
    def activation(self) -> str:
        return str(self.config.get("activation_function", "Tanh")).rpartition(".")[2]


def pooling(model: ModelFolder) -> dict[str, object]:
    """The Pooling module's config, which is empty if the model has none."""
    found = (module.config for module in _modules(model) if module.type == "Pooling")
    return next(found, None) or model.settings("1_Pooling/config.json")


def absent_pooling(model: ModelFolder) -> str | None:
    """The config file of a Pooling module that the model should have, if it lacks that file."""
    names = [f"{m.path}/config.json" for m in _modules(model) if m.type == "Pooling"]
    if "modules.json" not in model.files and _PROMPTS in model.files:
        names = ["1_Pooling/config.json"]  # sentence-transformers saves these files together.
    return next((name for name in names if name not in model.files and not pooling(model)), None)


def assumed_pooling(model: ModelFolder) -> str:
    """Say what follows from an absent pooling config, as the rest of a sentence that names it."""
    family = (traits.architecture(model) or "").removesuffix("_embedding")
    mode = _DEFAULT_POOLING.get(family, "mean")
    return f"is missing, so {mode} pooling is assumed; the vectors are wrong if the model's differs"


def assumed_length(model: ModelFolder) -> str | None:
    """Say what follows if the file with the model's length is absent, after naming that file."""
    is_expected = "modules.json" in model.files or _PROMPTS in model.files
    if model.listing:
        is_expected = LENGTH_CONFIG in model.listing.files
    if not is_expected or LENGTH_CONFIG in model.files:
        return None
    return f"is missing, so {max_tokens(model)} tokens of a text are read, which may be too many"


def head(model: ModelFolder) -> list[Module]:
    """The modules that the engine must apply to the pooled vector. Most models have none."""
    modules = [module for module in _modules(model) if module.type in ("Dense", "Normalize")]
    has_dense = any(module.type == "Dense" for module in modules)
    return modules if has_dense and traits.architecture(model) != _BUILT_IN_DENSE else []


def max_tokens(model: ModelFolder) -> int:
    """How many tokens the encoder reads, its special tokens included."""
    positions = traits.context_length(model) or 512
    # RoBERTa's positions start after its padding index.
    positions -= 2 * ("roberta" in (traits.architecture(model) or ""))
    own = model.settings(LENGTH_CONFIG).get("max_seq_length")
    stated = own or model.settings("tokenizer_config.json").get("model_max_length")
    return int(min(stated, positions)) if isinstance(stated, int | float) else positions


def prompt(model: ModelFolder, *, query: bool) -> str:
    """The text that the model wants before a query, or before a document."""
    settings = model.settings(_PROMPTS)
    prompts = settings.get("prompts") or {}
    names = ["query"] if query else ["document", "passage", "corpus"]
    names.append(settings.get("default_prompt_name") or "")
    return next((str(prompts[name]) for name in names if prompts.get(name)), "")


def why_unsupported(model: ModelFolder) -> str | None:
    """Why the engine could not give the vectors that sentence-transformers gives."""
    modules = _modules(model)
    dense = [module for module in modules if module.type == "Dense"]
    for module in modules:
        if module.type not in ("Pooling", "Dense", "Normalize", "Dropout"):
            return f"its modules.json has a {module.type} module, which mlxk does not apply"
    if reason := _unsupported_pooling(pooling(model)):
        return reason
    if traits.architecture(model) == _BUILT_IN_DENSE:
        if any(module.config and module.activation != "Identity" for module in dense):
            return "its Dense modules have an activation, which mlx-vlm's Gemma does not apply"
        return None
    if not dense:
        unlisted = any("_Dense/" in name for name in model.files)
        return "it has a Dense layer that no modules.json lists" if unlisted else None
    if modules[0].type != "Pooling":
        return "it gives a vector for each token, not one for the text"
    if traits.architecture(model) not in _TAKES_DENSE or not pooling(model):
        return "it has a Dense module, which mlxk cannot apply to this model's pooling"
    return next(filter(None, (_unsupported_dense(model, module) for module in dense)), None)


def _modules(model: ModelFolder) -> list[Module]:
    """The modules after the first, which is the encoder. Health reports a broken file."""
    try:
        entries = json.loads(model.read("modules.json"))[1:]
        listed = [(entry["type"].rpartition(".")[2], str(entry["path"])) for entry in entries]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []
    return [Module(type, path, model.settings(f"{path}/config.json")) for type, path in listed]


def _unsupported_pooling(config: dict[str, object]) -> str | None:
    flags = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    names = [flag.removeprefix("pooling_mode_") for flag in flags]
    mode = config.get("pooling_mode") or "+".join(_POOLING_FLAGS.get(n, n) for n in names)
    if mode and mode not in _POOLING_MODES:
        return f"its pooling is {mode}, which mlx-vlm does not have"
    if not config.get("include_prompt", True):
        return "its pooling leaves out the prompt, which mlx-vlm cannot do"
    return None


def _unsupported_dense(model: ModelFolder, module: Module) -> str | None:
    if not module.config or not model.files.get(module.weights):
        return f"its Dense module needs {module.weights} and a config.json beside it"
    if module.activation not in ACTIVATIONS:
        return f"its Dense module uses {module.activation}, which mlxk does not apply"
    names = {str(module.config.get(f"module_{end}_name")) for end in ("input", "output")}
    if not names <= {"None", "sentence_embedding"}:
        return "its Dense module does not act on the pooled vector"
    return None
