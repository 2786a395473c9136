"""Checks the numbering of sharded weights, and the index that names them."""

import os
import re

from mlxk.core.health.findings import Findings
from mlxk.core.models.folder import ModelFolder

SHARD = re.compile(r"(.*\D)(\d{1,6})-of-(\d{1,6})(\.\w+)")
_INDEXES = (".safetensors.index.json", ".bin.index.json")


def check_shards(model: ModelFolder, weights: list[str], findings: Findings) -> None:
    """Report missing shards. A gap is harmless if other, whole weights would be loaded."""
    indexes = [name for name in model.files if name.endswith(_INDEXES)]
    if not indexes and not any("-of-" in name for name in weights):
        return
    mapped = {index: sorted({*weight_map(model, index).values()}) for index in indexes}
    sets = _sets(weights)
    gaps = {key: _gaps(key, names, list(mapped.values())) for key, names in sets.items()}
    whole = [name for key, names in sets.items() if not gaps[key] for name in names]
    whole += [name for name in weights if not SHARD.fullmatch(name)]
    for missing in gaps.values():
        for name in missing:
            findings.add("missing_shard", name, "is missing", harmless=is_replaced(name, whole))
    for index, named in mapped.items():
        absent = [name for name in named if name not in model.files]
        if named and not absent:
            continue
        stand_in = is_replaced(index.removesuffix(".index.json"), set(whole) - set(named))
        if stand_in or (not named and whole):
            what = "names files that are not here" if named else "has no readable weight_map"
            findings.add("stale_index", index, f"{what}, but the weights are whole", harmless=True)
        elif not named:
            findings.add("bad_json", index, "has no readable weight_map")
        elif len(absent) < len(named) or not any(gaps.values()):
            for name in absent:
                findings.add("missing_shard", name, f"is missing; {index} names it")


def weight_map(model: ModelFolder, index: str) -> dict[str, str]:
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


def is_replaced(name: str, whole: list[str] | set[str]) -> bool:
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
