"""Checks that the weights hold the tensors which the index and the config ask for."""

import re
from collections.abc import Iterable

from mlxk.core.errors import DamagedFile
from mlxk.core.health.findings import Findings
from mlxk.core.health.shards import is_replaced, weight_map
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.safetensors import INDEX, read_tensors

_LAYER = re.compile(r"(.*?)\.(\d{1,6})\.")
_MAIN_STACK = re.compile(
    r"(?:(?:model|language_model|text_model|transformer|backbone|bert|roberta)\.)*"
    r"(?:layers|h|encoder\.layer)"
)
"""The stack whose depth the config gives, as opposed to that of a vision or audio tower."""
_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")


def check_tensors(model: ModelFolder, findings: Findings) -> None:
    """Check that the shards hold the tensors which their index names."""
    flagged = {finding.file for finding in (*findings.problems, *findings.warnings)}
    for index in (name for name in model.files if name.endswith(".safetensors.index.json")):
        places = weight_map(model, index)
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
        if not lost or renamed or is_replaced(index.removesuffix(".index.json"), others):
            what = "does not match the tensors in the shards, but the weights are whole"
            findings.add("stale_index", index, what, harmless=True)
            continue
        for name in lost:
            findings.add("missing_tensor", places[name], f"lacks {name}, which {index} names")


def check_layers(model: ModelFolder, findings: Findings) -> None:
    """Check that the weights have every layer that the config asks for.

    Conversions rename, fuse and drop tensors, so only a gap among like layers shows a loss.
    Some architectures share or skip layers, so only an index that names the layer proves one.
    """
    stale = [w for w in findings.warnings if (w.code, w.file) == ("stale_index", INDEX)]
    needed = range(_depth(model))
    if findings.problems or not needed or (model.listing and not stale):
        return  # The hub's listing has confirmed the length of every file.
    files = [name for name in model.files if name.endswith(".safetensors") and "/" not in name]
    try:
        stored = {tensor for name in files for tensor in read_tensors(model.path / name)}
    except DamagedFile:
        return
    if stale and (tensor := _lost_from_a_layer(model, stored, needed)):
        findings.warnings.remove(stale[0])
        findings.add("missing_tensor", INDEX, f"names {tensor}, which the weights lack")
        return
    held = _layers(stored)
    for stack in filter(_MAIN_STACK.fullmatch, held):
        if lost := [number for number in needed if number not in held[stack]]:
            what = f"asks for {len(needed)} layers, but the weights lack {stack}.{lost[0]}"
            findings.add("missing_layer", "config.json", what, harmless=True)


def _lost_from_a_layer(model: ModelFolder, stored: set[str], needed: range) -> str | None:
    """Find a tensor of the index that one layer lacks and another layer still has."""
    named, held = weight_map(model, INDEX), _layers(stored)
    stacks = {stack for stack, numbers in _layers(named).items() if numbers.issuperset(needed)}
    kinds = {_LAYER.sub(r"\1..", name, count=1) for name in stored}
    # Layers that use another's keys and values, as in Gemma 3n, may be stored without theirs.
    shares = _text_config(model).get("num_kv_shared_layers")
    for name in sorted(n for n in named.keys() - stored if n.endswith((".weight", ".bias"))):
        if (layer := _LAYER.match(name)) and layer[1] in stacks and int(layer[2]) in needed:
            has_layer = int(layer[2]) in held.get(layer[1], ())
            if _LAYER.sub(r"\1..", name, count=1) in kinds and not (shares and has_layer):
                return name
    return None


def _layers(tensors: Iterable[str]) -> dict[str, set[int]]:
    """Map each stack of layers, such as model.layers, to the numbers that its tensors have."""
    stacks: dict[str, set[int]] = {}
    for layer in filter(None, map(_LAYER.match, tensors)):
        stacks.setdefault(layer[1], set()).add(int(layer[2]))
    return stacks


def _depth(model: ModelFolder) -> int:
    """How many layers the config asks for, or 0. Converters drop any that lie beyond those."""
    config = _text_config(model)
    depth = next((value for value in map(config.get, _DEPTHS) if isinstance(value, int)), 0)
    return min(depth, 9999)


def _text_config(model: ModelFolder) -> dict[str, object]:
    text = model.config.get("text_config")
    return model.config | (text if isinstance(text, dict) else {})


def _is_needed(model: ModelFolder, tensor: str) -> bool:
    """Tell whether a loader needs a tensor. Converters drop those that it derives from others."""
    tied = tensor.endswith("lm_head.weight") and model.config.get("tie_word_embeddings")
    return not tied and not tensor.endswith((".inv_freq", ".position_ids"))
