"""Indexes the records that earlier runs left in a resume file, by their fingerprints."""

import sys
from collections import defaultdict
from dataclasses import dataclass

from mlxk.cli import fingerprint
from mlxk.cli.fingerprint import Passage, digest
from mlxk.cli.input.jobs import Job
from mlxk.cli.record_file import Span
from mlxk.output.envelope import Record

# The job field that a tool's result carries itself, and not under `input`.
CARRIED = {"embed": "text", "transcribe": "file"}


def maker(command: object, model: object, commit: object) -> str:
    revision = f"@{str(commit)[:8]}" if commit else ""
    return sys.intern(f"mlxk-{command} with {model}{revision}" if model else f"mlxk-{command}")


def _outputs(data: Record) -> list[str]:
    outputs = data.get("outputs") or [data.get("output")]
    return [str(output) for output in outputs if output] if isinstance(outputs, list) else []


@dataclass(slots=True)
class Entry:
    """A record of an earlier run. `is_claimed` says that it answers a job of this run."""

    span: Span
    is_error: bool
    maker: str | None = None
    """The tool and the model that a result is from."""
    model_state: str | None = None
    subject: str | None = None
    origin: str | None = None
    source: str | None = None
    passage: Passage | None = None
    unread_file: str | None = None
    """The absolute path of the document or recording that an error is about."""
    failed_id: str | None = None
    """The id of the job that any other error is about."""
    is_numbered: bool = False
    position: tuple[int, str] | None = None
    """An id that is a number, and the start that tells the segments of one recording apart."""
    is_claimed: bool = False
    is_overwritten: bool = False
    """A later result with another fingerprint has replaced a file that this one wrote.

    One that was appended from FILE.old is the earlier of the two, though it stands last.
    """


class ResumeIndex:
    """Finds stored results by digests, so that the records themselves can stay on disk."""

    def __init__(self, command: str) -> None:
        self.entries: list[Entry] = []
        self.old_models: set[str] = set()
        self.recordings: dict[str, str] = {}
        """The recording whose transcript each written file last got."""
        self._command, self._carried = command, CARRIED.get(command, "")
        self._set_aside: dict[str, str] = {}
        """The text of each result in FILE.old, by its fingerprint."""
        self._orphans: dict[str, str] = {}
        """For each file that a result in FILE.old was the last to write, its fingerprint."""
        self._by_key: defaultdict[str, list[Entry]] = defaultdict(list)
        self._writers: defaultdict[str, list[tuple[str, Entry]]] = defaultdict(list)

    def add(self, span: Span, record: Record) -> None:
        self.entries.append(entry := Entry(span, record["status"] == "error"))
        data = record.get("error" if entry.is_error else "data")
        file = data.get("file") if entry.is_error and isinstance(data, dict) else None
        if isinstance(file, str) and record["command"] in ("split", "transcribe"):
            entry.unread_file = fingerprint.located(file)
        elif entry.is_error and isinstance(data, dict) and "id" in data:
            entry.failed_id = fingerprint.spelled(data["id"])
        if isinstance(data, dict) and not entry.is_error:
            entry.maker = maker(record["command"], data.get("model"), data.get("hash"))
        if record["command"] != self._command or not isinstance(data, dict) or "id" not in data:
            return
        if entry.is_error:
            # It outlasts a run only if it is about a job with a name that the run did not have.
            if isinstance(data["id"], str) and "#" not in data["id"]:
                entry.subject = fingerprint.subject(Job(data["id"], {}), self._carried)
            return
        fields = dict(data["input"]) if isinstance(data.get("input"), dict) else {}
        if self._carried in data:
            fields.setdefault(self._carried, data[self._carried])
        job = Job(data["id"], fields)
        entry.subject = fingerprint.subject(job, self._carried)
        entry.source = fingerprint.source(job, self._carried)
        entry.is_numbered = fingerprint.is_numbered(job)
        if isinstance(job.id, int):
            entry.position = job.id, str(fingerprint.latest(fields, "start"))
        entry.origin, entry.passage = fingerprint.origin(job), fingerprint.passage_of(job)
        if isinstance(key := data.get("fingerprint"), str):
            entry.model_state = fingerprint.model_state(key)
        else:
            if "\ufffd" in str(data.get("file")):
                return  # A name that is not UTF-8 was not stored exactly, and may be another's.
            self.old_models.add(str(data.get("model")))
            key = digest(fingerprint.content(job), data.get("model"))
        for output in _outputs(data):
            for other_key, writer in self._writers[output]:
                writer.is_overwritten |= other_key != key
                entry.is_overwritten |= other_key != key and key in self._set_aside
            self._writers[output].append((key, entry))
            self.recordings[output] = str(data.get("file"))
            self._orphans.pop(output, None)
        self._by_key[key].append(entry)
        self._by_key[key + fingerprint.place(job, self._carried)].append(entry)

    def add_set_aside(self, record: Record) -> None:
        """A transcript is still its recording's when the result that wrote it is out of date."""
        if isinstance(data := record.get("data"), dict):
            self.recordings |= dict.fromkeys(_outputs(data), str(data.get("file")))
            self._orphans |= dict.fromkeys(_outputs(data), key := str(data.get("fingerprint")))
            self._set_aside[key] = str(data.get("text") or "")

    def orphans(self, key: str) -> tuple[list[str], str]:
        """The files that are still this job's, though an error has displaced its result.

        The text of that result comes with them.
        """
        if key not in self._set_aside:
            return [], ""
        files = [file for file, writer in self._orphans.items() if writer == key]
        return files, self._set_aside[key]

    def latest(self, key: str) -> Entry | None:
        """The last result under `key` that answers no job yet."""
        entries = self._by_key.get(key, [])
        while entries and (entries[-1].is_claimed or entries[-1].is_overwritten):
            entries.pop()
        return entries[-1] if entries else None
