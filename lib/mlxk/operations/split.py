"""Turns files and folders into passages that know where they come from."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.operations.document_folders import files_under, ignore_spec, is_named_as_media, tidy_path
from mlxk.operations.documents import Block, is_blank, read_blocks
from mlxk.operations.passages import Splitter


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
        if not self._is_new(path := tidy_path(path)):
            return
        if os.path.isdir(path):
            yield from self._folder(path)
            return
        if self._exclude and ignore_spec(self._exclude).match_file(path):
            notices.warning_once("--exclude applies only inside folders, so a named file is read")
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
        skipped: list[str] = []
        empty: list[str] = []
        count = 0
        for file in files_under(path, self._exclude, skipped):
            if isinstance(file, Failure):
                yield file
            else:
                count += 1
                if self._is_new(file):
                    yield from self._found(file, path, skipped, empty)
        if links := list(filter(os.path.isdir, skipped)):
            cause = f"links to folders, which are not followed: {len(links)}, such as {links[0]}"
            notices.warning(f"{cause}; to read one, name it as an operand")
        if others := list(filterfalse(os.path.isdir, skipped)):
            notices.warning(f"files that are not documents: {len(others)}, such as {others[0]}")
        if count == len(empty) + sum(map(os.path.isfile, skipped)):
            may_stay = bool(self._exclude) or not all(map(is_blank, empty))
            _warn_of_no_text(path + ", after --exclude," * bool(self._exclude), may_stay=may_stay)
        elif empty := [file for file in empty if os.path.basename(file) != "__init__.py"]:
            notices.warning(f"files that have no text: {len(empty)}, such as {empty[0]}")

    def _found(
        self, file: str, root: str, skipped: list[str], empty: list[str]
    ) -> Iterator[Passage | Failure]:
        outcome = None
        for outcome in split_document(self._splitter, _file_blocks(file), file, root):
            if not isinstance(outcome, Failure):
                yield outcome
            elif is_named_as_media(file):  # Only after a try: .ts is both a video and TypeScript.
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


def _file_blocks(path: str) -> Iterator[Block]:
    with open(path, "rb") as file:
        yield from read_blocks(file, path)
