"""Compares a workspace with its manifest, and tells the user's edits from damage.

Writing a file moves its modification time. So a file with other content, but the size and time
that it was made with, has been damaged by the disk or in a copy. A manifest without times
cannot prove that, so under it every change is an edit.
"""

import os
from contextlib import suppress
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.folders import stamp
from mlxk.core.health.findings import Finding
from mlxk.core.health.integrity import unhealthy
from mlxk.core.models import file_roles, sentence_modules
from mlxk.core.models.file_roles import MANIFEST
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.core.workspace.inventory import Content, inventory, unlike_the_hub
from mlxk.core.workspace.manifest import Manifest, is_tracked, read_manifest

DAMAGED = "hash_mismatch"
_LARGEST_QUICK_HASH = 32 << 20


def changes(
    model: ModelFolder, *, deep: bool = False, progress: Progress = UNWATCHED
) -> list[Finding]:
    """List each file that differs from the manifest. Only `deep` reads the weights."""
    try:
        manifest = None if model.repository else read_manifest(model.path)
    except Failure as failure:
        return [Finding("modified", MANIFEST, failure.message)]
    if manifest is None:
        return []
    edits, suspects = {}, []
    for name in filter(is_tracked, {*manifest.files, *model.files}):
        status, made = model.files.get(name), manifest.files.get(name)
        if made is None:
            edits[name] = "added"
        elif status is None:
            edits[name] = "removed"
        elif status.st_size != made.size:
            edits[name] = "changed"
        elif made.size and (deep or _is_cheap(name, made.size)):
            suspects.append(name)
    found = inventory(model, suspects, progress if deep else UNWATCHED)
    edits |= {name: "changed" for name in suspects if found[name] != manifest.files[name]}
    damaged = {finding.file: finding for finding in _damage(model, manifest, found)}
    return [
        damaged.get(n) or Finding("modified", n, f"{n} was {how} since the workspace was made")
        for n, how in sorted(edits.items())
    ]


def lost_pooling(model: ModelFolder) -> list[Finding]:
    """Report a pooling config that the workspace was made with, still needs, and has lost."""
    name = None if model.repository else sentence_modules.absent_pooling(model)
    if name and (manifest := _usable_manifest(model.path)) and name in manifest.files:
        return [Finding("missing_file", name, f"{name} is missing")]
    return []


def warn_of_lost_settings(model: ModelFolder) -> None:
    """A model may run without its chat template or other settings, and then answers otherwise."""
    manifest = None if model.repository else _usable_manifest(model.path)
    for name in sorted(manifest.files.keys() - model.files.keys()) if manifest else ():
        if name in (*file_roles.SETTINGS, file_roles.TEMPLATE):
            cause = f"{model.name} was made with {name}, which is gone"
            notices.warning(f"{cause}; its results may differ until you restore that")


def require_intact(model: ModelFolder, contents: dict[str, Content]) -> None:
    """Refuse to pass a damaged workspace on, since the copy would get hashes of its own."""
    manifest = None if model.repository else _usable_manifest(model.path)
    if lost := lost_pooling(model):
        raise unhealthy(model, lost, "restore or remake it")
    if not model.repository:  # A folder may be a snapshot, or link into one.
        for name in unlike_the_hub(model, contents):
            if not file_roles.is_incidental(name):
                rot = Finding(DAMAGED, name, f"{name} does not have the hash that the hub gave it")
                raise unhealthy(model, [rot], "repair the cached model with mlxk-pull --repair")
    found = _damage(model, manifest, contents) if manifest else []
    if problems := [f for f in found if not file_roles.is_incidental(f.file or "")]:
        remedy = "restore or remake it or, if that was an edit, touch the file"
        raise unhealthy(model, problems, remedy)


def restore_times(folder: Path, contents: dict[str, Content]) -> None:
    """Date the unedited files of an unpacked workspace as its manifest expects them."""
    if not (manifest := _usable_manifest(folder)):
        return
    for name, content in contents.items():
        if manifest.files.get(name) == content and (made := manifest.mtime_ns.get(name)):
            with suppress(OverflowError):
                os.utime(folder / name, ns=(made, made))


def _usable_manifest(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except Failure:
        return None


def _damage(model: ModelFolder, manifest: Manifest, found: dict[str, Content]) -> list[Finding]:
    what = "has other bytes than it was made with, though nothing has written to it since"
    return [
        Finding(DAMAGED, name, f"{name} {what}")
        for name, made in sorted(manifest.files.items())
        if found.get(name, made) != made
        and (status := model.files[name])
        and stamp(status) == (made.size, manifest.mtime_ns.get(name))
    ]


def _is_cheap(name: str, size: int) -> bool:
    return size <= _LARGEST_QUICK_HASH and not file_roles.is_weights(name)
