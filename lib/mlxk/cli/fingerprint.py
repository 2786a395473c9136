"""What makes two jobs the same, as digests: their content, their place and their subject."""

import os
import re
import sys
from _blake2 import blake2b  # This is hashlib's own, without the time to load OpenSSL.
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from mlxk.cli.input.jobs import Job
from mlxk.engine.base import ModelIdentity
from mlxk.output.envelope import added_fields, encode, first_input, is_result

_PLACE = ("line", "page", "root", "last", "piped", "within")


class Passage(NamedTuple):
    """Where a passage of mlxk-split, or a result for one, came from. The paths are absolute."""

    file: str
    root: str | None
    is_derived: bool
    number: int
    is_last: bool
    is_piped: bool
    within: "Passage | None"
    """The passage that this one was split from in turn."""
    recording: str | None
    """The file whose segment this one was split from."""

    @property
    def folder(self) -> str:
        """The folder that was split, or else the one that holds the file."""
        return self.root or os.path.dirname(self.file)


def digest(*values: object) -> str:
    return blake2b(encode(values, sort_keys=True), digest_size=16).hexdigest()


def passage_of(job: Job) -> Passage | None:
    """Recognise a passage by its id, which is its file's name, # and a number."""
    if not isinstance(job.id, str) or "#" not in job.id:
        return None
    fields = first_input(job.fields)
    file, _, number = job.id.rpartition("#")
    if fields.get("file") != file or not (number.isdecimal() and len(number) < 20):
        return None
    root, within = fields.get("root"), fields.get("within")
    root = root if isinstance(root, str) else None
    outer = passage_of(Job(file, within)) if isinstance(within, dict) else None
    marks = "last" in fields, "piped" in fields, outer and outer._replace(is_derived=True)
    heard = within.get("file") if isinstance(within, dict) and "start" in within else None
    recording = located(heard) if isinstance(heard, str) and heard != "-" else None
    file, root = located(file, root), root and _real_folder(root)
    return Passage(file, root, job.is_result, int(number), *marks, recording)


def located(file: str, root: str | None = None) -> str:
    """Spell a path the same way, through whichever link its folder, or `root`, was named."""
    is_under = root and file.startswith(os.path.join(root, ""))
    folder = root if root and is_under else os.path.dirname(file)
    return os.path.normpath(os.path.join(_real_folder(folder), file[len(folder) :].lstrip("/")))


@lru_cache(maxsize=1024)
def _real_folder(folder: str) -> str:
    return os.path.abspath(folder) if "\0" in folder else os.path.realpath(folder)


def passage_place(job: Job) -> dict[str, object] | None:
    """If the job is a passage or a result for one, return the fields that say where that lies."""
    fields = first_input(job.fields) if passage_of(job) else {}
    return {name: fields[name] for name in ("file", *_PLACE) if name in fields} or None


def file_of(fields: Mapping[str, object]) -> object:
    return latest(fields, "file")


def latest(fields: Mapping[str, object], name: str) -> object:
    """The job's field or, in a chain of results, that of the latest one that has it."""
    while not fields.get(name) and is_result(fields) and isinstance(job := fields["input"], dict):
        fields = job
    return fields.get(name)


def has_positional_id(job: Job) -> bool:
    """Whether the id may only count the jobs, here or in a tool upstream, and so may shift."""
    return not job.named or (job.is_result and type(job.id) is int) or bool(passage_of(job))


def is_numbered(job: Job) -> bool:
    """Whether the id is a number, or that of a passage of a record that had no id."""
    return type(job.id) is int or bool(re.fullmatch(r"stdin:\d+#\d+", str(job.id)))


def content(job: Job) -> object:
    """The job's fields, without those that change when other jobs are added or removed."""
    return _stable(job.fields, _PLACE if passage_of(job) else ())


def place(job: Job, carried: str) -> str:
    """Digest the id and the `input` that the job's result has. `carried` is not in `input`."""
    return digest(job.id, _stable(job.fields, (carried,)))


def subject(job: Job, carried: str) -> str:
    """Digest what a newer result replaces an older one by: the id, or a recording's name.

    `find` lists files in any order, so a recording's position says nothing.
    """
    return digest(spelled(_recording(job, carried) or job.id))


def _recording(job: Job, carried: str) -> object:
    is_recording = type(job.id) is int and (carried == "file" or job.is_result)
    return file_of(job.fields) if is_recording else None


def source(job: Job, carried: str) -> str | None:
    """If the subject is a file or a passage of one, spell it the same way from any folder."""
    if passage := passage_of(job):
        return f"{passage.file}#{passage.number}"
    name = _recording(job, carried) or job.id
    return located(name) if isinstance(name, str) and name == file_of(job.fields) else None


def origin(job: Job) -> str | None:
    """The fingerprint of a result from upstream, which it keeps when its position shifts."""
    found = job.fields.get("fingerprint") if job.is_result else None
    return found if isinstance(found, str) and type(job.id) is int else None


def spelled(name: object) -> str:
    """A table gives the id 1 as "1", pandas as 1.0, and `find` the file a.wav as ./a.wav."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return str(name).removeprefix("./")


def fingerprint(job: Job, recipe: object, model: ModelIdentity) -> str:
    """Digest a job, all else that shapes its answer, and the name and version of the model.

    The record's `hash` tells only a part of the version, so that follows a dash for `model_state`.
    """
    own_id = None if has_positional_id(job) else job.id
    return f"{digest(own_id, content(job), recipe, model.name, model.stamp)}-{_state(model.stamp)}"


@lru_cache(maxsize=1)
def _state(stamp: str) -> str:
    return digest(stamp)[:8]


def model_state(fingerprint: str) -> str:
    return sys.intern(fingerprint.partition("-")[2])


def _stable(fields: Mapping[str, object], ignored: tuple[str, ...]) -> dict[str, object]:
    """Of a result from upstream, keep what stays the same when that tool runs again."""
    if is_result(fields) and isinstance(inner := fields["input"], dict):
        kept = {name: fields.get(name) for name in ("text", "file", "start")}
        return kept | added_fields(fields) | {"input": _stable(inner, ignored)}
    return {name: value for name, value in fields.items() if name not in ignored}
