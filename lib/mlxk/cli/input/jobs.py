"""Input for the tools that run a model: text, lines or records, as jobs with ids."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from typing import Any

from mlxk.cli.input.items import Input, Item, read_items
from mlxk.cli.input.lines import MAX_BYTES, Line, decode, numbered_lines
from mlxk.cli.resume import ResumeFile
from mlxk.cli.sink import Relayed
from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.output.envelope import is_result

# An array of objects, or JSON Lines under one line of something else.
_NEARLY_RECORDS = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\{\s*"|[#`/].*\n\{")')


@dataclass(frozen=True)
class Job:
    """`fields` are all but the id. `named` says that the id is the job's own, not its position."""

    id: Any
    fields: dict[str, Any]
    line: int | None = None
    named: bool = False

    @property
    def is_result(self) -> bool:
        """Another tool's result, whose fields describe what was done and ask for nothing."""
        return is_result(self.fields)

    def remaining(self, *carried: str) -> dict[str, Any]:
        """The result's `input`: the fields that it does not carry itself."""
        return {key: value for key, value in self.fields.items() if key not in carried}

    def blame(self, error: Exception) -> Failure:
        return as_failure(error).about(id=self.id, line=self.line)


JobInput = Job | Failure | Relayed


def sniff(stream: BufferedReader) -> tuple[bytes, bool]:
    """Read up to the first byte that is not blank. Returns what was read, and if that is `{`."""
    head = b""
    while len(head) <= MAX_BYTES and (more := stream.read1()):
        head += more
        start = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if start and not codecs.BOM_UTF8.startswith(head):
            return head, start.startswith(b"{")
    return head, False


def stream_items(stream: BufferedReader, head: bytes, form: str, guessed: bool) -> Iterator[Input]:
    """Stdin as `records`, `lines` or one `text`. `head` is what `sniff` took from it."""
    if guessed and form != "records" and _NEARLY_RECORDS.match(head):
        notices.warning(
            f"stdin looks like JSON but is read as {form}; for jobs say --input records"
        )
    if form == "text":
        try:
            text = decode(head + stream.read(max(0, MAX_BYTES + 1 - len(head))), "stdin")
            if text.strip():
                yield Item(text.strip("\n"))
        except Failure as failure:
            yield failure
    elif form == "lines":
        yield from _line_items(numbered_lines(stream, head))
    else:
        hint = "; if stdin is not JSON records, say --input text or --input lines" * guessed
        for item in read_items(numbered_lines(stream, head)):
            if isinstance(item, Item) and item.plain:
                message = f"line {item.line} is not JSON: it opens no object or string{hint}"
                yield Failure("invalid_input", message, line=item.line)
            elif isinstance(item, Failure):
                yield Failure(item.type, item.message + hint, **item.details)
            else:
                yield item


def _line_items(lines: Iterable[Line]) -> Iterator[Input]:
    for number, line in lines:
        try:
            if (text := decode(line, f"line {number}", line=number)).strip():
                yield Item(text, number)
        except Failure as failure:
            yield failure


def as_jobs(
    inputs: Iterable[Input], field: str, resume_file: ResumeFile | None
) -> Iterator[JobInput]:
    """Number the items, and skip what --resume has. A bare string is the job's `field`."""
    for position, item in enumerate(inputs, 1):
        job = _job(item, field, position) if isinstance(item, Item) else item
        if (
            isinstance(job, Job)
            and resume_file
            and resume_file.has(job.id, job.fields, named=job.named)
        ):
            continue
        yield job.about(id=position) if isinstance(job, Failure) else job


def _job(item: Item, field: str, position: int) -> Job | Failure:
    if isinstance(item.value, str):
        return Job(position, {field: item.value}, item.line)
    if not isinstance(item.value, dict):
        message = f"a job is an object or a string, not {item.value!r}"
        return Failure("invalid_input", message, line=item.line)
    fields = dict(item.value)
    id = fields.pop("id", None)
    return Job(position if id is None else id, fields, item.line, named=id is not None)
