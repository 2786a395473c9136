"""Turns items into jobs with ids, for the tools that run a model."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mlxk.cli.input.items import Input, Item
from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.output.envelope import Relayed, is_result


class Job(NamedTuple):
    """`fields` are all but the id. `named` says that the id is the job's own, not its position.

    `is_row` marks a row of a table. `joined` is the text that --join made of other jobs, which the
    result does not repeat. The pipeline sets `fingerprint`.
    """

    id: object
    fields: dict[str, object]
    line: int | None = None
    named: bool = False
    is_row: bool = False
    joined: str | None = None
    fingerprint: str = ""

    @property
    def is_result(self) -> bool:
        """Whether this is another tool's result, whose fields ask for nothing."""
        return is_result(self.fields)

    @property
    def is_ranked(self) -> bool:
        """Whether this came through mlxk-rank, after which a table's row is a record like any."""
        rank, score = self.fields.get("rank"), self.fields.get("score")
        return type(rank) is int and isinstance(score, int | float)

    def remaining(self, *carried: str) -> dict[str, object]:
        """The result's `input`, which is the fields that the result does not carry itself."""
        return {key: value for key, value in self.fields.items() if key not in carried}

    def blame(self, error: Exception) -> Failure:
        """A failed row keeps its cells, so that mlxk-fmt --csv can write it with its error."""
        cells = self.fields if self.is_row else None
        return as_failure(error).about(id=self.id, line=self.line, input=cells)


JobInput = Job | Failure | Relayed


def as_jobs(inputs: Iterable[Input], field: str) -> Iterator[JobInput]:
    """Number the items from 1. A bare string becomes the job's `field`."""
    has_numbers = has_positions = False
    for position, item in enumerate(inputs, 1):
        job = _job(item, field, position) if isinstance(item, Item) else item
        if not (has_numbers and has_positions or isinstance(job, Relayed)):
            is_named = job.named if isinstance(job, Job) else "id" in job.details
            has_numbers |= isinstance(job, Job) and is_named and str(job.id).isdecimal()
            has_positions |= not is_named
            if has_numbers and has_positions:
                cause = "a job whose id is missing, blank or unreadable gets its position"
                notices.warning(f"{cause}, which may be the id of another")
        yield job.about(id=position) if isinstance(job, Failure) else job


def _job(item: Item, field: str, position: int) -> Job | Failure:
    if isinstance(item.value, str):
        return Job(position, {field: item.value}, item.line)
    if not isinstance(item.value, dict):
        message = f"a job is an object or a string, not {item.value!r}"
        return Failure("invalid_input", message, line=item.line)
    fields = dict(item.value)
    id = fields.pop("id", None)
    named = id is not None and not (item.is_row and not id.strip())
    return Job(id if named else position, fields, item.line, named, item.is_row)


def warn_of_other_names(fields: Iterable[str], settings: Mapping[str, str]) -> None:
    """Warn of the fields that look like settings. `settings` says what to write for each."""
    for name in fields:
        setting = settings.get(name.lower().replace("-", "_"))
        if setting is not None and setting != f'"{name}"':
            remedy = f"the setting is {setting}" if setting else "there is no such setting"
            notices.warning_once(f'a job\'s "{name}" is taken as data; {remedy}')


def is_header(line: str) -> bool:
    """Whether a line is that of a table's columns, of which one is `text`."""
    cells = re.split("[,;\t]", line.strip())
    return len(cells) > 1 and not {"text", '"text"'}.isdisjoint(cells)


_DOCUMENTS = (
    *(".txt", ".md", ".pdf", ".docx", ".html", ".csv", ".json", ".wav", ".mp3", ".m4a", ".mp4"),
    *(".jpg", ".jpeg", ".png", ".webp", ".gif", ".heic", ".bmp", ".tif", ".tiff"),
)
_WORD = re.compile(r"""(["'])(.+?)\1|([^\s\0,;\[\]]+)""")
_STRAIGHT_QUOTES = str.maketrans("“”„«»\u2018\u2019", '"' * 5 + "''")
_AROUND_NAME = re.compile(r"^[(`@]+|(?:'s|:\d+|[.?!:)`])+$")


def names_files(text: object) -> bool:
    """Whether a text, or most of its first lines, are names of files or folders."""
    if not isinstance(text, str) or not (lines := text[:4096].splitlines()[:5]):
        return False

    def is_name(line: str) -> bool:
        # Alone, "docs" may be a word and "See a.txt" a sentence.
        is_folder = (len(lines) > 1 or "/" in line) and os.path.isdir(line)
        is_document = (len(lines) > 1 or " " not in line) and line.lower().endswith(_DOCUMENTS)
        return is_folder or is_document or os.path.isfile(line) or _lists_files(line)

    return 2 * sum(map(is_name, lines)) > len(lines)


def mentioned_file(question: object) -> str | None:
    """Find a file that a short question names, as Ollama's users name an image."""
    if not isinstance(question, str) or len(question) > 512 or "\n" in question.strip():
        return None
    found = _WORD.findall(question.translate(_STRAIGHT_QUOTES))
    words = (quoted or _AROUND_NAME.sub("", bare) for _, quoted, bare in found)
    paths = (word for word in words if "." in word or "/" in word)
    return next((path for path in paths if os.path.isfile(os.path.expanduser(path))), None)


def _lists_files(line: str) -> bool:
    """Whether most of the line's first words are files, as from echo *, ls -m, ls -Q or jq."""
    words = [quoted or bare for _, quoted, bare in _WORD.findall(line[:512])]
    paths = [word for word in words if "." in word or "/" in word]
    return 2 * len(paths) > len(words) and 2 * sum(map(os.path.isfile, paths)) > len(words)
