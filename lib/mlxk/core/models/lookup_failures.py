"""Explains why a name leads to no model, or to several."""

import os
from collections.abc import Iterable
from pathlib import Path

from mlxk.core.cache.repository import Repository, cache_root
from mlxk.core.errors import Failure
from mlxk.core.models.names import ModelName, is_repository_name, similar_name


def ambiguous(name: str, found: list[tuple[str, Repository | Path]]) -> Failure:
    clash = len({known for known, _ in found}) < len(found)
    matches = [str(p) if clash and isinstance(p, Path) else known for known, p in found]
    shown = ", ".join(matches[:5]) + (", …" if len(matches) > 5 else "")
    message = f"{name} matches {len(matches)} models ({shown}); name one in full"
    return Failure("ambiguous_match", message, name=name, matches=matches)


def misplaced_cache() -> str | None:
    """Give the remedy if the cache has no models because it is set one level off."""
    root = cache_root()
    if any(root.glob("models--*")):
        return None
    for near in (root.parent, root / "hub"):
        if any(near.glob("models--*")):
            but = ", not HF_HOME" * (near == root.parent)
            return f"models lie in {near}, so set HF_HUB_CACHE to it{but}"
    return None


def not_found(wanted: ModelName, exact: bool, known: Iterable[str]) -> Failure:
    name = wanted.name
    if os.path.isdir(name) or ("/" in name and os.path.isfile(name)):
        remedy = f"for the folder, write ./{name if os.path.isdir(name) else Path(name).parent}"
    elif os.path.isfile(name):
        message = f"{name} is a file, but it is taken for the model; give a model's name or folder"
        return Failure("model_not_found", message, name=name)
    elif name.startswith("~"):
        remedy = "only a shell expands ~, so write the path in full"
    elif misplaced := misplaced_cache():
        remedy = misplaced
    elif exact:
        message = f"no model here has the exact name {name}; give it as mlxk-ls shows it"
        if close := similar_name(name, known):
            message += f"; one that is like it is {close}"
        return Failure("model_not_found", message, name=name)
    elif " " in name.strip() and not os.path.exists(name.partition("/")[0]):
        remedy = "mlxk-ls shows what is, and if that is a prompt, name the model before it"
    elif wanted.is_full and not is_repository_name(name):
        remedy = "write org/name, or start a relative path with ./"
    elif wanted.is_full:
        remedy = f"fetch it with: mlxk-pull {wanted}"
        if os.path.isdir(folder := name.partition("/")[0]):
            remedy = f"the folder {folder} here lacks it too; if it is on the hub, {remedy}"
    else:
        remedy = "mlxk-ls shows what is; a model on the hub needs its full org/name"
    return Failure("model_not_found", f"{name} is not on this machine; {remedy}", name=name)
