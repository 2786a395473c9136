"""Turns files and folders into passages that know where they come from."""

import mimetypes
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.operations.documents import Block, is_blank, read_blocks
from mlxk.operations.passages import Splitter

# These are hidden files, and the lock files that Word keeps beside an open document.
_ALWAYS_EXCLUDED = (".*", "~$*", "__pycache__/")
_MEDIA = ("image/", "audio/", "video/", "font/")
_RECORD_START = re.compile(
    rb'\{"status":"(?:success|error)","command":"(?:bench|clone|convert|embed|fmt|gen|health|list'
    rb'|pack|prune|pull|push|rank|rm|search|serve|show|split|transcribe|unpack)"'
)


@dataclass(frozen=True)
class Passage:
    """`root` is the folder in which the file was found, if one was named.

    A passage is `piped` if its text came on stdin, so that `file` need not be on the disk. If that
    text was itself a passage, `within` says where it lay.
    """

    id: str
    file: str
    text: str
    line: int | None = None
    page: int | None = None
    root: str | None = None
    last: bool = False
    piped: bool = False
    within: dict[str, object] | None = None


def split_document(
    splitter: Splitter, blocks: Iterable[Block], file: str, root: str | None = None
) -> Iterator[Passage | Failure]:
    """Yield a document's passages, and last its failure if it cannot be read to the end."""
    held: list[Passage] = []
    try:
        for number, chunk in enumerate(splitter.split(blocks), 1):
            yield from held
            held = [Passage(f"{file}#{number}", file, chunk.text, chunk.line, chunk.page, root)]
    except Exception as error:
        yield from held
        yield as_failure(error).about(file=file)
    else:
        yield from (replace(passage, last=True) for passage in held)


def split_piped(
    splitter: Splitter, blocks: Iterable[Block], name: str, within: dict[str, object] | None = None
) -> Iterator[Passage | Failure]:
    for outcome in split_document(splitter, blocks, name):
        if isinstance(outcome, Passage):
            outcome = replace(outcome, piped=True, within=within)
        yield outcome


class PathSplitter:
    """Reads each file once, though the paths of a run may overlap, as those from `find` do."""

    def __init__(self, splitter: Splitter, exclude: Sequence[str]) -> None:
        self._splitter, self._exclude = splitter, exclude
        self._seen: set[str] = set()

    def split(self, path: str) -> Iterator[Passage | Failure]:
        """Yield the passages of a file, or of the documents under a folder in order of names."""
        if not self._is_new(path := _tidy(path)):
            return
        if os.path.isdir(path):
            yield from self._folder(path)
            return
        outcome = None
        for outcome in split_document(self._splitter, _file_blocks(path), path):
            yield outcome
        if outcome is None:
            _warn_of_no_text(path, may_stay=not is_blank(path))

    def _is_new(self, path: str) -> bool:
        is_new = path not in self._seen
        self._seen.add(path)
        return is_new

    def _folder(self, path: str) -> Iterator[Passage | Failure]:
        from pathspec import GitIgnoreSpec

        excluded = GitIgnoreSpec.from_lines([*_ALWAYS_EXCLUDED, *self._exclude])
        skipped: list[str] = []
        empty: list[str] = []
        count = 0
        for file in _walk(path, "", excluded.match_file, skipped):
            if isinstance(file, Failure):
                yield file
            elif not _is_index(file):
                count += 1
                if self._is_new(file):
                    yield from self._found(file, path, skipped, empty)
        if skipped:
            notices.warning(f"files that are not documents: {len(skipped)}, such as {skipped[0]}")
        if count == len(empty) + sum(map(os.path.isfile, skipped)):
            _warn_of_no_text(path, may_stay=bool(self._exclude) or not all(map(is_blank, empty)))
        elif empty := [file for file in empty if os.path.basename(file) != "__init__.py"]:
            notices.warning(f"files that have no text: {len(empty)}, such as {empty[0]}")

    def _found(
        self, file: str, root: str, skipped: list[str], empty: list[str]
    ) -> Iterator[Passage | Failure]:
        outcome = None
        for outcome in split_document(self._splitter, _file_blocks(file), file, root):
            if not isinstance(outcome, Failure):
                yield outcome
            elif _is_named_as_media(file):  # Only after a try: .ts is both a video and TypeScript.
                skipped.append(file)
            else:
                message = f"{outcome.message.rstrip('.')}; to leave it out, use --exclude"
                yield Failure(outcome.type, message, **outcome.details)
        if outcome is None:
            empty.append(file)


def _warn_of_no_text(path: str, *, may_stay: bool) -> None:
    """Without a passage, --resume learns of a change only if the file is blank or gone."""
    older = "; an index keeps any older ones" * may_stay
    notices.warning(f"{path} has no text, so it gives no passage{older}")


def _tidy(path: str) -> str:
    """Give docs, docs/ and ./docs one spelling, so that their passages have the same ids."""
    return os.path.normpath(path) if path and ".." not in path.split("/") else path


def _is_named_as_media(path: str) -> bool:
    return (mimetypes.guess_type(path)[0] or "").startswith(_MEDIA)


def _is_index(path: str) -> bool:
    """An index that is kept inside its folder must not be indexed while it grows.

    It begins with one of our records, and goes on with another or not at all. It is empty until
    the first one is written.
    """
    with suppress(OSError), open(path, "rb") as file:
        if not (head := file.peek()):
            return path.endswith((".jsonl", ".ndjson"))
        return bool(_RECORD_START.match(head)) and head.partition(b"\n")[2][:1] in (b"", b"{")
    return False


def _file_blocks(path: str) -> Iterator[Block]:
    with open(path, "rb") as file:
        yield from read_blocks(file, path)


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
                yield _tidy(entry.path)
            else:
                skipped.append(_tidy(entry.path))
