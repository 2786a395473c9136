"""Reads the files that --keep names. A list that may protect too little is an error."""

import json
import os
import re
from dataclasses import replace

from mlxk.cli.input.items import Item, file_items
from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.keep_list import KeepList
from mlxk.core.models.lookup import all_models
from mlxk.core.models.names import ModelName, is_path, similar_name, without_url
from mlxk.core.progress import notices

_OTHER_NAMES = ("model", "repo", "repo_id")
_COMMENT = re.compile(r"#[^\r]*")
_NOT_IN_A_NAME = re.compile(r"[^\w./@+#-]")
"""A glob or a list would match no model, and so protect none without a word."""


def read_keep_files(paths: list[str]) -> KeepList:
    entries = [(path, item, name) for path in paths for item, name in _entries(path)]
    keep = KeepList(name for _, _, name in entries)
    typed = [(path, item, name) for path, item, name in entries if _is_typed(item, name)]
    pinned = [(path, n) for path, item, n in entries if _is_pin(n) and not _is_typed(item, n)]
    revisions = list(all_models(revisions=True)) if typed or pinned else []
    for path, name in pinned:
        here = [revision for revision in revisions if revision.name == name.name]
        if here and not any(map(keep.protects, here)):
            cause = f"{name.name} is here, but not its revision {name.wanted:.12}"
            effect = "the model is never deleted as a whole, but any revision of it may be"
            notices.warning(f"--keep {path}: {cause}; {effect}")
    for path, item, name in typed:
        if any(map(KeepList([name]).protects, revisions)):
            continue
        # No listing shows a model in a folder of its own.
        is_folder = os.path.isfile(os.path.join(name.name, "config.json"))
        if is_folder and is_path(name.name):
            continue
        if meant := _probably_meant(name, keep, revisions):
            record = json.dumps({"name": str(name)})
            cause = f"{name} is not on this machine, but {meant} is"
            remedy = f"correct it or, if it is right, write it as {record}"
            if is_folder:
                cause = f"{name} could be {meant} or the folder here"
                remedy = f"write that, or ./{name}"
            elif _is_relative(name):
                remedy = "it is read from the current folder, so write an absolute path or org/name"
            elif isinstance(item.value, dict):
                remedy = 'only "name" is read, so put the model\'s name there'
            raise _untrusted(path, f"{cause}; {remedy}", item.line)
        cause = "leads to no model" if os.path.exists(name.name) else "is not on this machine"
        if is_folder:
            cause = f"keeps the folder here, and no cached model; for the folder, write ./{name}"
        notices.warning(f"--keep {path}: {name} {cause}")
    return keep


def _is_typed(item: Item, name: ModelName) -> bool:
    """Only a record's `name` is read, so a label there would protect nothing."""
    fields = item.value if isinstance(item.value, dict) and "location" not in item.value else {}
    names_another = any(fields.get(key, name.name) != name.name for key in _OTHER_NAMES)
    names_another |= "/" in str(fields.get("id")) and fields["id"] != name.name
    is_label = names_another or ("path" in fields and not name.is_full)
    return isinstance(item.value, str) or _is_relative(name) or is_label


def _is_pin(name: ModelName) -> bool:
    return bool(name.wanted) and not name.whole


def _is_relative(name: ModelName) -> bool:
    """No tool writes such a path into a record, so it was typed."""
    return is_path(name.name) and not os.path.isabs(name.name)


def _probably_meant(name: ModelName, keep: KeepList, revisions: list[ModelFolder]) -> str | None:
    """Find a model or revision that nothing protects, and whose name is close to `name`."""
    exposed = [revision for revision in revisions if not keep.protects(revision)]
    for revision in exposed if len(name.name) >= 7 else ():
        if (revision.hash or "").startswith(name.name):
            return f"{revision.name}@{name.name}"
    of_model = KeepList([name._replace(revision=None)]).protects
    if name.revision and any(map(of_model, revisions)):
        labels = [
            label
            for revision in filter(of_model, exposed)
            for label in (*revision.refs, (revision.hash or "")[: max(len(name.revision), 8)])
        ]
        label = similar_name(name.revision, labels)
        return label and f"{name.name}@{label}"
    whole = (model.name for model in exposed if not keep.protects(replace(model, scope="model")))
    return similar_name(_model_in(name.name), dict.fromkeys(whole))


def _model_in(path: str) -> str:
    """Return the model's name from a path into a cache. Of other text, the last part counts."""
    folder = re.search(r"/models--([^/]+)", path)
    return folder[1].replace("--", "/") if folder else path.rstrip("/")


def _entries(path: str) -> list[tuple[Item, ModelName]]:
    entries, line = [], None
    try:
        for item in file_items(path):
            line = item.line if isinstance(item, Item) else None
            if isinstance(item, Failure):
                raise item
            if not isinstance(item, Item):
                raise Failure("invalid_input", "it holds an error record")
            if not (item.plain and _COMMENT.fullmatch(str(item.value))):
                entries += [(item, name) for name in _names(item)]
    except Failure as failure:
        raise _untrusted(path, failure.message, line or failure.details.get("line")) from None
    if not entries:
        raise _untrusted(path, "it names no model; fill it, or drop the option", None)
    return entries


def _names(item: Item) -> list[ModelName]:
    if item.plain and (odd := _NOT_IN_A_NAME.search(without_url(str(item.value)))):
        remedy = "write one name a line, or a JSON string if a name holds that"
        if odd[0] in "*?":
            remedy = "patterns are not read, so list the models, as with mlxk-ls 'org/*' > FILE"
        elif " #" in str(item.value):
            remedy = "a comment needs a line of its own"
        elif str(item.value).startswith("~"):
            remedy = "only a shell expands it, so write the path in full"
        raise Failure("invalid_input", f"a line holds {odd[0]!r}; {remedy}")
    wanted = ModelName.of(item.value)
    if wanted.name.startswith("models--") or (wanted.is_full and not wanted.is_well_formed):
        remedy = "write org/name, or start a relative path with ./"
        raise Failure("invalid_input", f"{wanted.name} is no model's name; {remedy}")
    if not isinstance(item.value, dict):
        return [wanted]
    if "revision" in item.value and not wanted.hash:
        return [wanted._replace(revision=None)]  # Such an entry keeps all revisions.
    labels = [item.value.get("revision"), *item.overridden_revisions(wanted).values()]
    others = [label for label in labels if isinstance(label, str) and not wanted.whole]
    return [wanted, *(wanted._replace(revision=label) for label in others)]


def _untrusted(path: str, cause: str, line: int | None) -> Failure:
    message = f"--keep {path} cannot be trusted: {cause}"
    return Failure("invalid_input", message, file=path, line=line)
