"""Remembers what a run was given, to tell which stored records it makes out of date."""

import os
from pathlib import PurePath

from mlxk.cli import fingerprint
from mlxk.cli.fingerprint import Passage
from mlxk.cli.input.jobs import Job
from mlxk.cli.resume_index import Entry
from mlxk.core.progress import notices
from mlxk.operations.documents import is_blank
from mlxk.output.envelope import Record


class RunInput:
    def __init__(self, carried: str) -> None:
        self._is_numbered, self._carried = False, carried
        self._has_numbers = self._is_cut = False
        self.subjects: set[str] = set()
        self._split: set[str] = set()
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._roots: set[str | None] = set()
        self._lengths: dict[str, int] = {}

    def add(self, job: Job) -> None:
        """Take note of a job, whose older records are out of date unless one is reused."""
        if self._carried != "file" and not (job.is_result and fingerprint.file_of(job.fields)):
            may_shift = fingerprint.has_positional_id(job) or job.is_ranked
            self._is_numbered |= fingerprint.is_numbered(job) and may_shift
        self._has_numbers |= fingerprint.is_numbered(job) or str(job.id).isdecimal()
        self.subjects.add(fingerprint.subject(job, self._carried))
        if origin := fingerprint.origin(job):
            self.subjects.add(origin)
        self._add_file(job.fields.get("file"))
        passage = fingerprint.passage_of(job)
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

    def add_failed(self, record: Record) -> None:
        """A job that has now failed upstream no longer has the answer that it had here."""
        if not isinstance(error := record.get("error"), dict):
            return
        self._add_file(error.get("file"))
        if "id" in error:
            job = Job(error["id"], {"file": error.get("file")})
            self.subjects.add(fingerprint.subject(job, "file"))

    def _add_file(self, file: object) -> None:
        if isinstance(file, str):
            self._files.add(os.path.abspath(file))

    def _is_under_root(self, file: str) -> bool:
        return not self._roots.isdisjoint(map(str, PurePath(file).parents))

    def replaces(self, entry: Entry) -> bool:
        if entry.subject is None and entry.unread_file and os.path.isfile(entry.unread_file):
            return entry.unread_file in self._files or self._is_under_root(entry.unread_file)
        if entry.subject is None:
            return entry.is_error
        if entry.subject in self.subjects or entry.origin in self.subjects:
            return True
        return self._lacks(entry.passage)

    def _lacks(self, passage: Passage | None) -> bool:
        if not passage:
            return False
        is_read = not self._split.isdisjoint([passage.file, passage.root, passage.recording])
        if is_read and not self._is_cut:
            return True
        if passage.number > self._lengths.get(passage.file, passage.number):
            return True
        if passage.is_piped:
            return self._lacks(passage.within)
        if "\ufffd" in passage.file:
            return False  # A name that is not UTF-8 was not stored exactly, so we cannot look.
        if os.path.exists(passage.file):
            # An emptied file gives no job that would show that it was read, so we look at it.
            return is_blank(passage.file)
        is_under_root = self._is_under_root(passage.file)
        return is_under_root or passage.folder in self._folders or os.path.isdir(passage.root or "")

    def warn_of_strays(self, kept: list[Entry], path: str) -> None:
        """Name the results that stay in the file, though they may not belong with this run's."""
        if self._is_cut and any(entry.passage for entry in kept):
            cause = "the input ends before its file's last passage, as if it was cut off"
            notices.warning(f"{cause}, so {path} keeps the passages that did not come")
        has_none = not self._has_numbers and self._carried != "file"
        if (self._is_numbered or has_none) and (count := sum(entry.is_numbered for entry in kept)):
            notices.warning(
                f"results in {path} for positions that this input does not have: {count}; "
                "they stay, so if their lines were deleted, remove them too"
            )
        folders = {e.passage.folder for e in kept if e.passage and not e.passage.is_piped}
        gone = {f for f in folders if not (os.path.exists(f) or "\ufffd" in f)}
        for folder in sorted(f for f in gone if gone.isdisjoint(map(str, PurePath(f).parents))):
            notices.warning(
                f"{path} has passages of {folder}, which is gone or was named from another "
                "folder; they stay, so if it was renamed or deleted, remove them too"
            )
