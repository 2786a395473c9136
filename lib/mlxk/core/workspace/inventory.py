"""Lists and hashes a model's files.

mlxk-ls imports this module, so hashing and pathspec are imported late.
"""

import shlex
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from unicodedata import normalize

from mlxk.core.cache.listing import Listing
from mlxk.core.errors import Failure
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import UNWATCHED, Progress, notices

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


@dataclass(frozen=True)
class Content:
    size: int
    sha256: str


def regular_files(model: ModelFolder) -> list[str]:
    """List the files that a copy of the model would have, including links to files."""
    names = []
    for name, status in sorted(model.files.items()):
        if status and stat.S_ISDIR(status.st_mode):
            raise _uncopyable(model, name, "is a link to a folder; put the folder in its place")
        if name.encode(errors="replace").decode() != name:
            raise _uncopyable(model, name, "has a name that is not UTF-8; rename it")
        if status and stat.S_ISREG(status.st_mode) and "__pycache__" not in name.split("/"):
            names.append(name)
    return names


def _uncopyable(model: ModelFolder, name: str, what: str) -> Failure:
    return Failure("invalid_input", f"{name} in {model.name} {what}", name=model.name, file=name)


def size_of(model: ModelFolder, names: list[str]) -> int:
    return sum(status.st_size for name in names if (status := model.files[name]))


def inventory(
    model: ModelFolder, names: list[str], progress: Progress = UNWATCHED
) -> dict[str, Content]:
    """Return the size and SHA-256 of each of `names`."""
    from mlxk.core.fs import hashing

    sizes = {name: size_of(model, [name]) for name in names}
    return hashing.on_all_cores(
        lambda name: Content(sizes[name], hashing.sha256_file(model.path / name, progress)),
        sizes,
        progress,
    )


def blob_names(model: ModelFolder, contents: dict[str, Content]) -> dict[str, str]:
    """Return the blob name of each cached file, and raise if one differs from the hub's."""
    if any(map(file_roles.is_weights, unverified_files(model, contents))):
        cause = "has weights without a known hash, so any damage to them is passed on"
        remedy = "if they are the hub's, mlxk-pull --repair checks them"
        notices.warning_once(f"{model.name} {cause}; {remedy}")
    return {name: _blob_name(model, name, content.sha256) for name, content in contents.items()}


def unverified_files(model: ModelFolder, names: Iterable[str]) -> tuple[str, ...]:
    """List the cached files whose hash on the hub is not known."""
    from mlxk.core.health.checksums import known_digests

    published, _, unverified = model.listing or Listing({})
    return tuple(
        name
        for name in names
        if name in unverified or not known_digests(f"{model.path}/{name}", published.get(name))
    )


def unlike_the_hub(model: ModelFolder, contents: dict[str, Content]) -> list[str]:
    """List the large files whose SHA-256 is not the one that a listing or a blob's name gives."""
    from mlxk.core.health.checksums import known_digests

    published = model.listing.files if model.listing else {}
    return [
        name
        for name, content in contents.items()
        for digest in known_digests(f"{model.path}/{name}", published.get(name))
        if len(digest) == len(content.sha256) and digest != content.sha256
    ]


def _blob_name(model: ModelFolder, name: str, sha256: str) -> str:
    from mlxk.core.fs import hashing
    from mlxk.core.health.checksums import known_digests

    path = f"{model.path}/{name}"
    digests = known_digests(path, model.listing.files.get(name) if model.listing else None)
    if matching := next((d for d in digests if hashing.matches(path, d, sha256=sha256)), None):
        return matching
    if not digests or file_roles.is_incidental(name):
        return sha256
    message = (
        f"{model.name} is damaged: {name} does not have the hash that the hub gave it; "
        f"run: mlxk-pull --repair {shlex.quote(f'{model.name}@{model.hash}')}"
    )
    raise Failure("model_unhealthy", message, name=model.name, file=name)


HFIGNORE = ".hfignore"
_GITIGNORE = ".gitignore"  # the hub would drop these files from a commit without a word
_SECRETS = (".env", ".env.*")


def ignored_files(model: ModelFolder, names: list[str]) -> list[str]:
    """List those of `names` that mlxk-push must leave out."""
    from pathspec import GitIgnoreSpec

    specs = [_patterns(model, file) for file in (HFIGNORE, _GITIGNORE)]
    specs.append(GitIgnoreSpec.from_lines(_SECRETS))
    # macOS may store a name in another Unicode form than an editor writes its pattern in.
    return [n for n in names if any(spec.match_file(normalize("NFC", n)) for spec in specs)]


def _patterns(model: ModelFolder, file: str) -> "GitIgnoreSpec":
    """Read an ignore file. An unreadable one is an error, as it may be protecting a secret."""
    from pathspec import GitIgnoreSpec

    try:
        if file in model.files and not model.files[file]:
            raise ValueError("it is a link to a file that is gone")
        text = model.read(file).decode("utf-8-sig")
        if "\0" in text:
            raise ValueError("it holds NUL bytes, as UTF-16 does")
        return GitIgnoreSpec.from_lines(normalize("NFC", text).splitlines())
    except ValueError as error:
        message = f"{file} of {model.name} is unusable ({error}); save its patterns as UTF-8"
        raise Failure("invalid_input", message, name=model.name, file=file) from error
