"""Chooses which of a repository's files to take, since many ship their weights several times."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from mlxk.core.errors import Failure
from mlxk.core.models import file_roles

_OTHER_EDITION = re.compile(
    r"(?:onnx|openvino|coreml|tflite|original|metal|gguf|runs|logs|checkpoints?(?:[-_]\d+)?)/",
    re.IGNORECASE,
)
_MODULE = re.compile(r"\d+_\w+")
_VARIANT = re.compile(r"\.(?:b?fp?\d+|(?:non_)?ema)(?=[.-])")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")
_INDEX = re.compile(r"\.index(\.\w+)?\.json$")
_CARD = re.compile(r"(?:readme|licen[cs]e|notice|use_policy)[^/]*", re.IGNORECASE)
_LOADED = (".jinja", ".py", ".txt", ".model", ".tiktoken", ".spm", ".vocab", ".codes", ".npy")
_SPEECH_TABLES = ("tokens.txt", "tokens.json", "dict.txt", "cmvn.json", "am.mvn")
_LANGUAGE_ADAPTER = re.compile(r"adapter\.[a-z]{3}(?:-[\w-]+)?\.\w+")


@dataclass(frozen=True)
class Selection:
    """The user's patterns. `include` and `everything` add files, and `exclude` wins over both."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    everything: bool = False

    def excludes(self, file: str) -> bool:
        return _matches(file, self.exclude)

    def asks_for(self, file: str) -> bool:
        return (self.everything or _matches(file, self.include)) and not self.excludes(file)


def choose(
    name: str, published: Collection[str], selection: Selection, had: Collection[str] = ()
) -> list[str]:
    """Return the files to take. Weights in `had` were chosen before, and are chosen again."""
    for pattern in selection.include:
        if not any(_matches(file, [pattern]) for file in published):
            raise Failure("invalid_input", f"no file of {name} matches {pattern!r}", name=name)
    allowed = [file for file in published if not selection.excludes(file)]
    asked = [file for file in allowed if selection.asks_for(file)]
    if not any(map(file_roles.is_weights, published)):
        return allowed  # a format that we do not know, in which any file may matter
    candidates = list(filter(file_roles.is_weights, allowed))
    if not candidates:
        raise Failure("invalid_input", f"--exclude leaves {name} without weights", name=name)
    weights = _whole_sets(candidates, had) or _best_weights(name, candidates, asked)
    companions = [file for file in allowed if _accompanies(file, weights)]
    return sorted({*weights, *companions, *asked, *(file for file in allowed if file in had)})


def essential(name: str, files: Collection[str]) -> list[str]:
    """Return those of `files` whose loss would change how the model runs."""
    weights = list(filter(file_roles.is_weights, files))
    if not any(file.endswith(".gguf") for file in weights):
        weights = _best_weights(name, weights, ())
    settings = (file for file in files if _accompanies(file, weights) and _is_loaded(file))
    return sorted({*weights, *settings})


def _is_loaded(file: str) -> bool:
    base = posixpath.basename(file)
    by_name = base in file_roles.SETTINGS or base in ("merges.txt", *_SPEECH_TABLES)
    return by_name or base.endswith(".jinja") or file_roles.has_tokenizer([base])


def _matches(file: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(file, p + "*" if p.endswith("/") else p) for p in patterns)


def _set_of(file: str) -> str:
    return _SHARD_NUMBER.sub("", file)


def _whole_sets(weights: list[str], some: Iterable[str]) -> list[str]:
    """Return every shard of each set of weights of which `some` has a shard."""
    sets = set(map(_set_of, some))
    return [file for file in weights if _set_of(file) in sets]


def _format(file: str) -> int:
    """Rank a weight format, lowest best. GGUF is last, being a conversion of any other."""
    suffix = posixpath.splitext(file)[1]
    return (
        len(file_roles.WEIGHT_FORMATS)
        if suffix == ".gguf"
        else file_roles.WEIGHT_FORMATS.index(suffix)
    )


def _best_weights(name: str, weights: list[str], asked: Collection[str]) -> list[str]:
    weights = [file for file in weights if not _OTHER_EDITION.match(file)] or weights
    if all(file.endswith(".gguf") for file in weights):
        return _whole_sets(weights, asked) or _only_edition(name, weights)
    best = min(map(_format, [file for file in weights if "/" not in file] or weights))
    folders: dict[str, list[str]] = {}
    for file in weights:
        folders.setdefault(posixpath.dirname(file), []).append(file)
    chosen = []
    for folder, files in folders.items():
        own = min(map(_format, files))
        if own <= best or _MODULE.fullmatch(folder):
            chosen += _without_copies([file for file in files if _format(file) == own])
    return chosen


def _without_copies(files: list[str]) -> list[str]:
    files = [file for file in files if not _VARIANT.search(file)] or files
    if any(file.startswith("adapter.eng.") for file in files):  # MMS has one for each language
        files = [f for f in files if ".eng." in f or not _LANGUAGE_ADAPTER.fullmatch(f)]
    if any(posixpath.basename(file).startswith("model") for file in files):
        return [file for file in files if not posixpath.basename(file).startswith("consolidated")]
    return files


def _only_edition(name: str, files: list[str]) -> list[str]:
    editions = sorted({_set_of(file) for file in files if "mmproj" not in file})
    if len(editions) > 1:
        example = f"--include '{editions[0].removesuffix('.gguf')}*'"
        message = f"{name} has {len(editions)} GGUF editions; choose one, as in {example}"
        raise Failure("ambiguous_match", message, name=name, matches=editions)
    return files


def _accompanies(file: str, weights: list[str]) -> bool:
    """Tell whether this is a licence, or a small file that a loader of `weights` may read."""
    edition = _OTHER_EDITION.match(file)
    if edition and not any(taken.startswith(edition[0]) for taken in weights):
        return False
    if index := _INDEX.search(file):
        stem, suffix = posixpath.splitext(file[: index.start()])
        return f"{stem}{index[1] or ''}{suffix}" in map(_set_of, weights)
    small = file.endswith((".json", ".yaml", ".yml", ".mvn", *_LOADED))
    return small or file_roles.has_tokenizer([file]) or bool(_CARD.fullmatch(file))
