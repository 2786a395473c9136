"""Checks the numbering of sharded weights, and the index that names them."""

import os
import re
from collections.abc import Iterable

from mlxk.core.errors import DamagedFile
from mlxk.core.health.findings import Findings
from mlxk.core.models.folder import ModelFolder

SHARD = re.compile(r"(.*\D)(\d{1,6})-of-(\d{1,6})(\.\w+)")
_INDEXES = (".safetensors.index.json", ".bin.index.json")
_LAYER = re.compile(r"(.*?)\.(\d{1,6})\.")
_MAIN_STACK = re.compile(
    r"(?:(?:model|language_model|text_model|transformer|backbone|bert|roberta)\.)*"
    r"(?:layers|h|encoder\.layer)"
)
"""The stack whose depth the config gives, as opposed to that of a vision or audio tower."""
_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")


def check_shards(model: ModelFolder, weights: list[str], findings: Findings) -> None:
    """Report missing shards. A gap is harmless if other, whole weights would be loaded."""
    indexes = [name for name in model.files if name.endswith(_INDEXES)]
    if not indexes and not any("-of-" in name for name in weights):
        return
    mapped = {index: sorted({*_weight_map(model, index).values()}) for index in indexes}
    sets = _sets(weights)
    gaps = {key: _gaps(key, names, list(mapped.values())) for key, names in sets.items()}
    whole = [name for key, names in sets.items() if not gaps[key] for name in names]
    whole += [name for name in weights if not SHARD.fullmatch(name)]
    for missing in gaps.values():
        for name in missing:
            findings.add("missing_shard", name, "is missing", harmless=_replaced(name, whole))
    for index, named in mapped.items():
        absent = [name for name in named if name not in model.files]
        if named and not absent:
            continue
        stand_in = _replaced(index.removesuffix(".index.json"), set(whole) - set(named))
        if stand_in or (not named and whole):
            what = "names files that are not here" if named else "has no readable weight_map"
            findings.add("stale_index", index, f"{what}, but the weights are whole", harmless=True)
        elif not named:
            findings.add("bad_json", index, "has no readable weight_map")
        elif len(absent) < len(named) or not any(gaps.values()):
            for name in absent:
                findings.add("missing_shard", name, f"is missing; {index} names it")


def check_tensors(model: ModelFolder, findings: Findings) -> None:
    """Check that the shards hold the tensors which their index names."""
    from mlxk.core.models.safetensors import read_tensors  # late, so that mlxk-ls starts sooner

    flagged = {finding.file for finding in (*findings.problems, *findings.warnings)}
    for index in (name for name in model.files if name.endswith(".safetensors.index.json")):
        places = _weight_map(model, index)
        shards = set(places.values())
        readable = all(s.endswith(".safetensors") and model.files.get(s) for s in shards)
        if not readable or flagged & {index, *shards}:
            continue
        try:
            held = {shard: read_tensors(model.path / shard).keys() for shard in shards}
        except DamagedFile:
            continue
        if not (misplaced := [name for name, shard in places.items() if name not in held[shard]]):
            continue
        stored = {name for names in held.values() for name in names}
        lost = [name for name in misplaced if name not in stored and _is_needed(model, name)]
        # Some conversions rename most tensors and ship the original's index all the same.
        renamed = len(places) / 2 < len(lost) <= len(stored - places.keys())
        others = {name for name in model.files if name.endswith(".safetensors")} - shards - flagged
        if not lost or renamed or _replaced(index.removesuffix(".index.json"), others):
            what = "does not match the tensors in the shards, but the weights are whole"
            findings.add("stale_index", index, what, harmless=True)
            continue
        for name in lost:
            findings.add("missing_tensor", places[name], f"lacks {name}, which {index} names")


def check_layers(model: ModelFolder, findings: Findings) -> None:
    """Check that the weights have every layer that the config asks for.

    Conversions rename, fuse and drop tensors, so only a gap in a stack of layers shows a loss.
    Some architectures share or skip layers, so only an index that names the layer proves one.
    """
    from mlxk.core.models.safetensors import INDEX, read_tensors

    stale = [w for w in findings.warnings if (w.code, w.file) == ("stale_index", INDEX)]
    needed = range(_depth(model))
    if findings.problems or not needed or (model.listing and not stale):
        return  # The hub's listing has confirmed the length of every file.
    files = [name for name in model.files if name.endswith(".safetensors") and "/" not in name]
    try:
        held = _layers(tensor for name in files for tensor in read_tensors(model.path / name))
    except DamagedFile:
        return
    for stack, named in _layers(_weight_map(model, INDEX) if stale else ()).items():
        if stack not in held or not all(number in named for number in needed):
            continue
        if lost := [number for number in needed if number not in held[stack]]:
            findings.warnings.remove(stale[0])
            what = f"names the layer {stack}.{lost[0]}, which the weights lack"
            findings.add("missing_tensor", INDEX, what)
            return
    for stack in filter(_MAIN_STACK.fullmatch, held):
        if lost := [number for number in needed if number not in held[stack]]:
            what = f"asks for {len(needed)} layers, but the weights lack {stack}.{lost[0]}"
            findings.add("missing_layer", "config.json", what, harmless=True)


def _layers(tensors: Iterable[str]) -> dict[str, set[int]]:
    """Map each stack of layers, such as model.layers, to the numbers that its tensors have."""
    stacks: dict[str, set[int]] = {}
    for layer in filter(None, map(_LAYER.match, tensors)):
        stacks.setdefault(layer[1], set()).add(int(layer[2]))
    return stacks


def _depth(model: ModelFolder) -> int:
    """How many layers the config asks for, or 0. Converters drop any that lie beyond those."""
    text = model.config.get("text_config")
    config = model.config | (text if isinstance(text, dict) else {})
    depth = next((config[key] for key in _DEPTHS if isinstance(config.get(key), int)), 0)
    return min(depth, 9999)


def _is_needed(model: ModelFolder, tensor: str) -> bool:
    """Tell whether a loader needs a tensor. Converters drop those that it derives from others."""
    tied = tensor.endswith("lm_head.weight") and model.config.get("tie_word_embeddings")
    return not tied and not tensor.endswith((".inv_freq", ".position_ids"))


def _weight_map(model: ModelFolder, index: str) -> dict[str, str]:
    """Map each tensor in an index to its shard, named from the model's folder."""
    mapping = model.settings(index).get("weight_map")
    pairs = mapping.items() if isinstance(mapping, dict) else ()
    named = {tensor: shard for tensor, shard in pairs if isinstance(shard, str)}
    folder = os.path.dirname(index)
    paths = {shard: os.path.normpath(os.path.join(folder, shard)) for shard in {*named.values()}}
    return {tensor: paths[shard] for tensor, shard in named.items()}


def _sets(weights: list[str]) -> dict[tuple[str, str, str], dict[str, str]]:
    """Group the shards by stem, total and suffix, and map each file in a group to its number."""
    sets: dict[tuple[str, str, str], dict[str, str]] = {}
    for name in weights:
        if shard := SHARD.fullmatch(name):
            sets.setdefault((shard[1], shard[3], shard[4]), {})[name] = shard[2]
    return sets


def _gaps(key: tuple[str, str, str], present: dict[str, str], mapped: list[list[str]]) -> list[str]:
    stem, total, suffix = key
    if any(named and set(named) == present.keys() for named in mapped):
        return []  # some publishers skip numbers, and their index says so
    numbers, width = {int(n) for n in present.values()}, min(map(len, present.values()))
    first = 0 if 0 in numbers else 1
    lacking = [n for n in range(first, first + min(int(total), 9999)) if n not in numbers]
    return [f"{stem}{number:0{width}}-of-{total}{suffix}" for number in lacking]


def _replaced(name: str, whole: list[str] | set[str]) -> bool:
    """Tell whether one of the `whole` weight files would be loaded in place of `name`."""
    folder, family, suffix = _parts(name)
    usual = {(place, "model", ".safetensors") for place in (folder, "")}
    kin = (
        set() if suffix == ".gguf" else {(folder, family, suffix), (folder, family, ".safetensors")}
    )
    return any(_parts(other) in usual | kin for other in whole)


def _parts(name: str) -> tuple[str, str, str]:
    folder, base = os.path.split(name)
    return folder, re.split(r"[-.]", base)[0], os.path.splitext(base)[1]
