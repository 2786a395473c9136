"""--resume FILE: finds the jobs that earlier runs did, and leaves one current result for each."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from mlxk.cli import fingerprint
from mlxk.cli.fingerprint import Passage, digest
from mlxk.cli.input.jobs import Job
from mlxk.cli.record_file import RecordFile, Span
from mlxk.cli.resume_index import CARRIED, Entry, ResumeIndex
from mlxk.core.progress import notices
from mlxk.output.envelope import Record, encode, parse_json

_BLANK_BYTES = 4096


class Reuse(NamedTuple):
    """A stored result that answers `job`. It has moved if the job's id or place has changed."""

    job: Job
    span: Span
    has_moved: bool


class _Input:
    """Remembers what this run was given, to tell which stored records it makes out of date."""

    def __init__(self) -> None:
        self.subjects: set[str] = set()
        self._split: set[str] = set()
        self._folders: set[str] = set()
        self._roots: set[str | None] = set()
        self._lengths: dict[str, int] = {}

    def add(self, subject: str, passage: Passage | None) -> None:
        self.subjects.add(subject)
        if passage:
            self._folders.add(passage.folder)
            self._roots.add(passage.root)
            if passage.is_last:
                self._lengths[passage.file] = passage.number
            if not passage.is_derived:  # A tool upstream that resumes passes on only a part.
                self._split.update(filter(None, [passage.file, passage.root]))

    def replaces(self, entry: Entry) -> bool:
        if entry.subject is None:
            return entry.is_error
        if entry.subject in self.subjects or entry.origin in self.subjects:
            return True
        if not (passage := entry.passage):
            return False
        if passage.file in self._split or passage.root in self._split:
            return True
        if passage.number > self._lengths.get(passage.file, passage.number):
            return True
        if os.path.exists(passage.file):
            return _is_blank(passage.file)
        is_under_root = not self._roots.isdisjoint(map(str, PurePath(passage.file).parents))
        return is_under_root or passage.folder in self._folders or os.path.isdir(passage.root or "")


def _is_blank(path: str) -> bool:
    """An emptied file gives no job that would show that it was read, so we look at it."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return not file.read(_BLANK_BYTES).removeprefix(BOM_UTF8).strip() and not file.read(1)


class ResumeFile:
    """Each stored result answers at most one job, so equal jobs each get their own."""

    def __init__(self, path: str, command: str) -> None:
        self._file, self._index = RecordFile(path, command), ResumeIndex(command)
        self._carried = CARRIED.get(command, "")
        self._input = _Input()
        self._current: list[Span] = []
        self._has_moves = self._has_warned = False
        self.skipped = 0
        for span, record in self._file.scan():
            self._index.add(span, record)

    def has_unfingerprinted(self, model: str) -> bool:
        return model in self._index.old_models

    def note(self, job: Job) -> None:
        """Take note of a job, whose older records are out of date unless one is reused."""
        self._input.add(fingerprint.subject(job, self._carried), fingerprint.passage_of(job))
        if origin := fingerprint.origin(job):
            self._input.subjects.add(origin)

    def find(
        self, job: Job, model: str, commit: str | None, accepts: Callable[[Record], bool]
    ) -> Reuse | None:
        """Claim a stored result for a job that has its fingerprint, if `accepts` takes its data."""
        keys = [job.fingerprint]
        if self.has_unfingerprinted(model):
            keys.append(digest(fingerprint.content(job), model))
        place = fingerprint.place(job, self._carried)
        for key, has_moved in [(key, moved) for moved in (False, True) for key in keys]:
            entry = self._index.latest(key if has_moved else key + place)
            if not entry or (has_moved and not self._may_move(entry, job, key)):
                continue
            data = parse_json(self._file.read(entry.span))["data"]
            if commit in (None, data.get("hash")) and accepts(data):
                if key != job.fingerprint:
                    self._warn_of_unknown_options()
                entry.is_claimed = True
                return Reuse(job, entry.span, has_moved)
        return None

    def _may_move(self, entry: Entry, job: Job, key: str) -> bool:
        """A result never leaves an id that may be the user's own, unless another job has it now."""
        if not fingerprint.has_positional_id(job):
            return False
        is_proven = key == job.fingerprint and (not job.named or bool(entry.passage))
        return is_proven or entry.subject in self._input.subjects

    def _warn_of_unknown_options(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            notices.warning(
                f"{self._file.path} has results without a fingerprint; they are matched by job "
                "and model, since their options are not known"
            )

    def keep(self, reuse: Reuse) -> Record | None:
        """Make a reused result current. Returns it if it has yet to be written, to stdout too."""
        if not reuse.has_moved:
            self.skipped += 1
            self._current.append(reuse.span)
            return None
        self._has_moves = True
        job, record = reuse.job, parse_json(self._file.read(reuse.span))
        carried = {self._carried} - record["data"].get("input", {}).keys()
        record["data"] |= {"id": job.id, "input": job.remaining(*carried)}
        if job.named or self._carried == "file":
            self.skipped += 1
            self.append(encode(record))
            return None
        return dict(record)  # A reader of stdout knows this job only by its new position.

    def append(self, line: bytes) -> None:
        self._current.append(self._file.append(line))

    def finish(self) -> None:
        """After the whole input, put its records in order, and take out those it has replaced."""
        others = [entry for entry in self._index.entries if not entry.is_claimed]
        had_input = bool(self._current)  # A run that tried nothing clears no error.
        replaced = [self._input.replaces(e) and (had_input or not e.is_error) for e in others]
        if not (self._has_moves or any(replaced) or self._current != sorted(self._current)):
            return
        pairs = list(zip(others, replaced, strict=True))
        old = [entry.span for entry, is_old in pairs if is_old and not entry.is_error]
        self._file.rewrite([e.span for e, is_old in pairs if not is_old] + self._current, old)
        if old:
            path = self._file.path
            notices.warning(
                f"results that are out of date: {len(old)}; they are now in {path}.old, "
                f"and appending that to {path} brings them back"
            )
