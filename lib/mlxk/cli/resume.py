"""--resume FILE: finds the jobs that earlier runs did, and leaves one current result for each."""

from collections.abc import Callable
from typing import NamedTuple

from mlxk.cli import fingerprint
from mlxk.cli.fingerprint import digest
from mlxk.cli.input.items import incompleteness
from mlxk.cli.input.jobs import Job
from mlxk.cli.record_file import RecordFile, Span
from mlxk.cli.resume_index import CARRIED, Entry, ResumeIndex, maker
from mlxk.cli.resume_input import RunInput
from mlxk.core.progress import notices
from mlxk.output.envelope import Record, encode, is_result, parse_json

_BUT_FILES = "; for their transcript files, then run their jobs with --overwrite"


class Reuse(NamedTuple):
    """A stored result that answers `job`. It has moved if the job's id or place has changed."""

    job: Job
    span: Span
    has_moved: bool


class ResumeFile:
    """Each stored result answers at most one job, so equal jobs each get their own."""

    def __init__(self, path: str, command: str) -> None:
        self._file, self._index = RecordFile(path, command), ResumeIndex(command)
        self._command, self._carried = command, CARRIED.get(command, "")
        self.input = RunInput(self._carried)
        self._maker: tuple[str, str] | None = None
        self._current: list[Span] = []
        self._doubts: list[str] = []
        self._has_moves = self._has_warned = False
        self.skipped, self.recordings, self.orphans = 0, self._index.recordings, self._index.orphans
        for record in self._file.set_aside() if command == "transcribe" else ():
            self._index.add_set_aside(record)
        for span, record in self._file.scan():
            self._index.add(span, record)

    def has_unfingerprinted(self, model: str) -> bool:
        return model in self._index.old_models

    def find(
        self, job: Job, model: str, commit: str | None, accepts: Callable[[Record], bool]
    ) -> Reuse | None:
        """Claim a stored result for a job that has its fingerprint, if `accepts` takes its data."""
        self._maker = maker(self._command, model, commit), fingerprint.model_state(job.fingerprint)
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
                self._doubts += filter(None, [incompleteness(data)])
                return Reuse(job, entry.span, has_moved)
        return None

    def _may_move(self, entry: Entry, job: Job, key: str) -> bool:
        """A result never leaves an id that may be the user's own, unless another job has it now."""
        if not fingerprint.has_positional_id(job):
            return False
        is_proven = key == job.fingerprint and (not job.named or bool(entry.passage))
        return is_proven or entry.subject in self.input.subjects

    def _warn_of_unknown_options(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            notices.warning(
                f"{self._file.path} has results without a fingerprint; they are matched by job "
                "and model, since their options are not known"
            )

    def keep(self, reuse: Reuse) -> Record | None:
        """Make a reused result current. Returns it if it has yet to be written, to stdout too."""
        if not (record := _updated(self._file, reuse, self._carried)):
            self.skipped += 1
            self._current.append(reuse.span)
            return None
        self._has_moves = True
        if reuse.job.named or self._carried == "file" or not reuse.has_moved:
            self.skipped += 1
            self.append(encode(record))
            return None
        return record  # A reader of stdout knows this job only by its new position.

    def append(self, line: bytes) -> None:
        self._current.append(self._file.append(line))

    def finish(self) -> None:
        """After the whole input, put its records in order, and take out those it has replaced."""
        others = [entry for entry in self._index.entries if not entry.is_claimed]
        had_input = bool(self._current)  # A run that tried nothing clears no error.
        replaced = [self.input.replaces(e) and (had_input or not e.is_error) for e in others]
        pairs = list(zip(others, replaced, strict=True))
        kept = [entry for entry, is_old in pairs if not is_old]
        _warn_of_incomplete(self._doubts)
        if self._maker:
            _warn_of_other_models(kept, self._file.path, *self._maker)
        self.input.warn_of_dropped([entry for entry, is_old in pairs if is_old], self._file.path)
        self.input.warn_of_strays(kept, self._file.path)
        is_disordered = self._has_moves or self._current != sorted(self._current)
        if not (is_disordered or any(replaced) or self._file.damaged):
            return
        old = [entry.span for entry, is_old in pairs if is_old and not entry.is_error]
        self._file.rewrite([entry.span for entry in kept] + self._current, old)
        if old and self.recordings:  # One that was heard again for a missing file is no different.
            current = {_heard(self._file, span) for span in self._current}
            old = [span for span in old if _heard(self._file, span) not in current]
        _warn_of_outdated(len(old), self._file.path, has_files=bool(self.recordings))


def _updated(file: RecordFile, reuse: Reuse, carried: str) -> Record | None:
    """Return the stored result with its job's id and input, unless it has those already.

    A result from upstream may have the same text, and yet another score or other times.
    """
    if not (reuse.has_moved or reuse.job.is_result):
        return None
    record: Record = parse_json(file.read(reuse.span))
    stored = record["data"].get("input", {})
    fields = reuse.job.remaining(*{carried} - stored.keys())
    record["data"] |= {"id": reuse.job.id, "input": fields}
    return record if reuse.has_moved or _untimed(stored) != _untimed(fields) else None


def _heard(file: RecordFile, span: Span) -> str:
    data = parse_json(file.read(span))["data"] or {}
    return digest(data.get("fingerprint"), data.get("segments"))


def _untimed(fields: object) -> object:
    """A tool upstream that merely ran again is no reason to rewrite the file."""
    if not (isinstance(fields, dict) and is_result(fields)):
        return fields
    return fields | {"timing": None, "input": _untimed(fields["input"])}


def _warn_of_incomplete(doubts: list[str]) -> None:
    if doubts:
        what = "results of earlier runs that may be incomplete"
        notices.warning(f"{what}: {len(doubts)}; the first is {doubts[0]}")


def _warn_of_outdated(count: int, path: str, *, has_files: bool) -> None:
    if count:
        notices.warning(
            f"results that are out of date: {count}; they are now in {path}.old, "
            f"and appending that to {path} brings them back{_BUT_FILES * has_files}"
        )


def _warn_of_other_models(kept: list[Entry], path: str, own: str, state: str) -> None:
    stay = "they stay until their jobs are run again"
    if others := [entry.maker for entry in kept if entry.maker not in (None, own)]:
        first = f"the first is from {others[0]}"
        notices.warning(
            f"results in {path} that are not from {own}: {len(others)}; {first}, and {stay}"
        )
    if count := sum(e.maker == own and e.model_state not in (None, state) for e in kept):
        cause = "from before the model was edited, replaced or repaired"
        notices.warning(f"results in {path} {cause}: {count}; {stay}")
