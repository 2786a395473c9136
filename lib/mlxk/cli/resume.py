"""--resume FILE: finds the jobs that earlier runs did, and leaves one current result for each."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from mlxk.cli import fingerprint
from mlxk.cli.fingerprint import Passage, digest
from mlxk.cli.input.jobs import Job
from mlxk.cli.record_file import RecordFile, Span
from mlxk.core.progress import notices
from mlxk.output.envelope import Record, encode, parse_json

# The job field that a tool's result carries itself, and not under `input`.
_CARRIED = {"embed": "text", "transcribe": "file"}


@dataclass(slots=True)
class _Entry:
    """A record of an earlier run. `is_claimed` says that it answers a job of this run."""

    span: Span
    is_error: bool
    subject: str | None = None
    passage: Passage | None = None
    is_claimed: bool = False
    is_overwritten: bool = False
    """A later result with another fingerprint has replaced a file that this one wrote."""


@dataclass(frozen=True)
class Reuse:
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

    def add(self, subject: str, passage: Passage | None) -> None:
        self.subjects.add(subject)
        if passage:
            self._folders.add(passage.root or os.path.dirname(passage.file))
            if not passage.is_derived:  # A tool upstream that resumes passes on only a part.
                self._split.update(filter(None, [passage.file, passage.root]))

    def replaces(self, entry: _Entry) -> bool:
        if entry.subject is None:
            return entry.is_error
        if entry.subject in self.subjects or not (passage := entry.passage):
            return entry.subject in self.subjects
        if passage.file in self._split or passage.root in self._split:
            return True
        folder = passage.root or os.path.dirname(passage.file)
        return folder in self._folders and not os.path.exists(passage.file)


class _Index:
    """Finds stored results by digests, so that the records themselves can stay on disk."""

    def __init__(self, command: str) -> None:
        self.entries: list[_Entry] = []
        self.old_models: set[str] = set()
        self._command, self._carried = command, _CARRIED.get(command, "")
        self._by_key: defaultdict[str, list[_Entry]] = defaultdict(list)
        self._writers: defaultdict[str, list[tuple[str, _Entry]]] = defaultdict(list)

    def add(self, span: Span, record: Record) -> None:
        self.entries.append(entry := _Entry(span, record["status"] == "error"))
        data = record.get("error" if entry.is_error else "data")
        if record["command"] != self._command or not isinstance(data, dict) or "id" not in data:
            return
        if entry.is_error:
            # It outlasts a run only if it is about a job with a name that the run did not have.
            if isinstance(data["id"], str) and "#" not in data["id"]:
                entry.subject = digest(data["id"])
            return
        fields = dict(data["input"]) if isinstance(data.get("input"), dict) else {}
        if self._carried in data:
            fields.setdefault(self._carried, data[self._carried])
        job = Job(data["id"], fields)
        entry.subject = fingerprint.subject(job, self._carried)
        entry.passage = fingerprint.passage_of(job)
        if not isinstance(key := data.get("fingerprint"), str):
            if "\ufffd" in str(data.get("file")):
                return  # A name that is not UTF-8 was not stored exactly, and may be another's.
            self.old_models.add(str(data.get("model")))
            key = digest(fingerprint.content(job), data.get("model"))
        outputs = data.get("outputs") or [data.get("output")]
        for output in map(str, filter(None, outputs if isinstance(outputs, list) else [])):
            for other_key, writer in self._writers[output]:
                writer.is_overwritten |= other_key != key
            self._writers[output].append((key, entry))
        self._by_key[key].append(entry)
        self._by_key[key + fingerprint.place(job, self._carried)].append(entry)

    def latest(self, key: str) -> _Entry | None:
        """The last result under `key` that answers no job yet."""
        entries = self._by_key.get(key, [])
        while entries and (entries[-1].is_claimed or entries[-1].is_overwritten):
            entries.pop()
        return entries[-1] if entries else None


class ResumeFile:
    """Each stored result answers at most one job, so equal jobs each get their own."""

    def __init__(self, path: str, command: str) -> None:
        self._file, self._index = RecordFile(path, command), _Index(command)
        self._carried = _CARRIED.get(command, "")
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

    def _may_move(self, entry: _Entry, job: Job, key: str) -> bool:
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
        replaced = [self._input.replaces(entry) for entry in others]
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
