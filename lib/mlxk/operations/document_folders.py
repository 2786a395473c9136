"""Finds the documents under a folder."""

import mimetypes
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from mlxk.core.errors import Failure, as_failure
from mlxk.operations.documents import MAX_CHARACTERS

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# These are hidden files, and the lock files that Word keeps beside an open document.
_ALWAYS_EXCLUDED = (".*", "~$*", "__pycache__/")
_MEDIA = ("image/", "audio/", "video/", "font/")
_RECORD_START = re.compile(
    rb'\{"status":"(?:success|error)","command":"(?:bench|clone|convert|embed|fmt|gen|health|list'
    rb'|pack|prune|pull|push|rank|rm|search|serve|show|split|transcribe|unpack)"'
)


def files_under(root: str, exclude: Iterable[str], skipped: list[str]) -> Iterator[str | Failure]:
    excluded = ignore_spec([*_ALWAYS_EXCLUDED, *_from_root(exclude, root)])
    found = _walk(root, "", excluded.match_file, skipped)
    return (file for file in found if isinstance(file, Failure) or not _is_index(file))


def ignore_spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)


def _from_root(patterns: Iterable[str], root: str) -> Iterator[str]:
    """A pattern starts in the folder, but people also write the path that the passages show."""
    for pattern in patterns:
        yield pattern
        for start in ("./", f"{root}/", f"./{root}/"):
            if pattern.startswith(start) and pattern != start:
                yield "/" + pattern.removeprefix(start)


def tidy_path(path: str) -> str:
    """Give docs, docs/ and ./docs one spelling, so that their passages have the same ids."""
    return os.path.normpath(path) if path and ".." not in path.split("/") else path


def is_named_as_media(path: str) -> bool:
    return (mimetypes.guess_type(path)[0] or "").startswith(_MEDIA)


def _is_index(path: str) -> bool:
    """An index that is kept inside its folder must not be indexed while it grows.

    It begins with one of our records, and goes on with another or not at all. It is empty until
    the first one is written.
    """
    with suppress(OSError), open(path, "rb") as file:
        if not (head := file.peek()):
            return path.endswith((".jsonl", ".ndjson"))
        if _RECORD_START.match(head):
            file.readline(MAX_CHARACTERS)
            return file.read(1) in (b"", b"{")
    return False


def _walk(
    root: str, folder: str, is_excluded: Callable[[str], bool], skipped: list[str]
) -> Iterator[str | Failure]:
    """Yield the files under `folder`. Links to folders, pipes and devices go to `skipped`."""
    try:
        with os.scandir(os.path.join(root, folder)) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        yield as_failure(error)
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if not is_excluded(inner := f"{folder}{entry.name}/"):
                yield from _walk(root, inner, is_excluded, skipped)
        elif not is_excluded(folder + entry.name):
            if os.path.isfile(entry) or not os.path.exists(entry):
                yield tidy_path(entry.path)
            else:
                skipped.append(tidy_path(entry.path))
