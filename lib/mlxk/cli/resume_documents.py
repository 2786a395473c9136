"""Remembers which files and folders a run's jobs came from, to tell which passages are gone."""

import os
from pathlib import PurePath

from mlxk.cli.fingerprint import Passage, located
from mlxk.core.progress import notices
from mlxk.operations.documents import is_blank


class DocumentsRead:
    def __init__(self) -> None:
        self._is_cut = False
        self._split: set[str] = set()
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._roots: set[str | None] = set()
        self._lengths: dict[str, int] = {}

    def add(self, passage: Passage | None) -> None:
        self._is_cut = bool(passage and not (passage.is_last or passage.is_derived))
        while passage:
            self._files.add(passage.file)
            if not passage.is_piped:
                self._folders.add(passage.folder)
            self._roots.add(passage.root)
            if passage.is_last:
                self._lengths[passage.file] = passage.number
            if not passage.is_derived:  # A tool upstream that resumes passes on only a part.
                self._split.update(filter(None, [passage.file, passage.root, passage.recording]))
            passage = passage.within

    def add_file(self, file: object) -> None:
        if isinstance(file, str):
            self._files.add(located(file))

    def _is_under_root(self, file: str) -> bool:
        return not self._roots.isdisjoint(map(str, PurePath(file).parents))

    def has_tried(self, file: str) -> bool:
        return file in self._files or self._is_under_root(file)

    def lacks(self, passage: Passage | None) -> bool:
        if not passage:
            return False
        is_read = not self._split.isdisjoint([passage.file, passage.root, passage.recording])
        if is_read and not self._is_cut:
            return True
        if passage.number > self._lengths.get(passage.file, passage.number):
            return True
        if passage.is_piped:
            return self.lacks(passage.within)
        if "\ufffd" in passage.file:
            return False  # A name that is not UTF-8 was not stored exactly, so we cannot look.
        if os.path.exists(passage.file):
            # An emptied file gives no job that would show that it was read, so we look at it.
            return is_blank(passage.file)
        is_under_root = self._is_under_root(passage.file)
        return is_under_root or passage.folder in self._folders or os.path.isdir(passage.root or "")

    def warn_of_strays(self, passages: list[Passage], path: str) -> None:
        """`passages` are those that stay in the file at `path`, and that this run did not have."""
        on_disk = [passage for passage in passages if not passage.is_piped]
        if self._is_cut and passages:
            cause = "the input ends before its file's last passage, as if it was cut off"
            notices.warning(f"{cause}, so {path} keeps the passages that did not come")
        elif lacking := [p.file for p in on_disk if self._is_under_root(p.file)]:
            notices.warning(
                f"passages in {path} that are from a folder of this input, but not in it: "
                f"{len(lacking)}; the first is of {lacking[0]}, and they stay until you remove them"
            )
        folders = {passage.folder for passage in on_disk}
        gone = {f for f in folders if not (os.path.exists(f) or "\ufffd" in f)}
        for folder in sorted(f for f in gone if gone.isdisjoint(map(str, PurePath(f).parents))):
            notices.warning(
                f"{path} has passages of {folder}, which is gone or was named from another "
                "folder; they stay, so if it was renamed or deleted, remove them too"
            )
        files = {p.file for p in on_disk if p.folder not in gone and "\ufffd" not in p.file}
        if lost := sorted(file for file in files if not os.path.lexists(file)):
            notices.warning(
                f"files with passages in {path} that are gone or were named from another folder: "
                f"{len(lost)}; the first is {lost[0]}, and they stay until you remove them"
            )
