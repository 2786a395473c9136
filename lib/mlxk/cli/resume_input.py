"""Remembers what a run was given, to tell which stored records it makes out of date."""

import os

from mlxk.cli import fingerprint
from mlxk.cli.input.jobs import Job
from mlxk.cli.resume_documents import DocumentsRead
from mlxk.cli.resume_index import Entry
from mlxk.core.progress import notices
from mlxk.output.envelope import Record


class RunInput:
    def __init__(self, carried: str) -> None:
        self._is_numbered, self._carried = False, carried
        self._has_numbers = False
        self.subjects: set[str] = set()
        self._unreadable: set[str] = set()
        self._documents = DocumentsRead()
        self._ids: set[str] = set()

    def add(self, job: Job) -> None:
        """Take note of a job, whose older records are out of date unless one is reused."""
        if self._carried != "file" and not (job.is_result and fingerprint.file_of(job.fields)):
            may_shift = fingerprint.has_positional_id(job) or job.is_ranked
            self._is_numbered |= fingerprint.is_numbered(job) and may_shift
        self._has_numbers |= fingerprint.is_numbered(job) or str(job.id).isdecimal()
        self._ids.add(fingerprint.spelled(job.id))
        self.subjects.add(fingerprint.subject(job, self._carried))
        others = fingerprint.origin(job), fingerprint.source(job, self._carried)
        self.subjects.update(filter(None, others))
        self._documents.add_file(job.fields.get("file"))
        self._documents.add(fingerprint.passage_of(job))

    def add_failed(self, record: Record) -> None:
        """A job that has now failed upstream no longer has the answer that it had here."""
        if not isinstance(error := record.get("error"), dict):
            return
        self._documents.add_file(error.get("file"))
        if "id" in error:
            self._ids.add(fingerprint.spelled(error["id"]))
            job = Job(error["id"], {"file": error.get("file")})
            self.subjects.add(fingerprint.subject(job, "file"))

    def add_unreadable(self, id: object) -> None:
        """The same holds for a malformed row, unless the whole input is of the wrong kind."""
        self._ids.add(fingerprint.spelled(id))
        self._unreadable.add(fingerprint.subject(Job(id, {}), self._carried))

    def replaces(self, entry: Entry) -> bool:
        if entry.subject is None and entry.unread_file and os.path.isfile(entry.unread_file):
            return self._documents.has_tried(entry.unread_file)
        if entry.subject is None:
            return entry.is_error
        if not self.subjects.isdisjoint((entry.subject, entry.origin, entry.source)):
            return True
        if self.subjects and entry.subject in self._unreadable:
            return True
        return self._documents.lacks(entry.passage)

    def warn_of_dropped(self, dropped: list[Entry], path: str) -> None:
        """An error whose id may be a position is dropped, but that id may be the user's own."""
        if ids := [e.failed_id for e in dropped if e.failed_id and e.failed_id not in self._ids]:
            notices.warning(
                f"older errors that are dropped from {path}, though no job of this run has their "
                f"id: {len(ids)}; the first is {ids[0]}, so if that job still matters, run it again"
            )

    def warn_of_strays(self, kept: list[Entry], path: str) -> None:
        """Name the results that stay in the file, though they may not belong with this run's."""
        has_none = not self._has_numbers and self._carried != "file"
        if (self._is_numbered or has_none) and (count := sum(entry.is_numbered for entry in kept)):
            notices.warning(
                f"results in {path} for numbered jobs that this input does not have: {count}; "
                "they stay, so if their lines were deleted, remove them too"
            )
        jobs = [(e.subject, e.position) for e in kept if e.subject and not e.is_error]
        if count := len(jobs) - len(set(jobs)):
            notices.warning(
                f"results in {path} that repeat an id outside this input: {count}; "
                "unless its jobs share that id, one is old, and stays until they are run again"
            )
        if self._carried == "text":
            self._warn_of_stale_files(kept, path)
        self._documents.warn_of_strays([entry.passage for entry in kept if entry.passage], path)

    def _warn_of_stale_files(self, kept: list[Entry], path: str) -> None:
        """This is only for an index, since files are often moved away once they are answered."""
        files = [e.source for e in kept if e.source and not (e.passage or e.position)]
        if stale := [f for f in files if self._documents.has_tried(f) or not os.path.lexists(f)]:
            notices.warning(
                f"results in {path} for whole files that are gone, or now come in another form: "
                f"{len(stale)}; the first is {stale[0]}, and they stay until you remove them"
            )
