"""Finds the text of the jobs of mlxk-gen and mlxk-embed in rows, files and records."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping

from mlxk.cli.input.items import Input, warn_of_incomplete
from mlxk.cli.input.jobs import Job, JobInput, as_jobs, names_files
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.operations.attachments import file_fields
from mlxk.operations.compose import SETTINGS, is_namesake, job_text
from mlxk.operations.template import fill_template, may_name_a_field, template_fields

_CONTENT = (
    *("input", "context", "instruction", "question", "documents", "files", "attachments"),
    *("history", "chat_history", "conversation", "conversations"),
    *("body", "content", "passage", "document"),
)
"""Other programs and data sets keep a part of the question under these names."""


def check_template(args: Namespace) -> None:
    """A table's columns can have any names, so its template is checked against its header."""
    if args.template is not None and args.input != "csv" and not may_name_a_field(args.template):
        raise Failure("usage", "--template names no {field}; every job would get the same text")
    warn_of_escape("--template", args.template or "")


def warn_of_escape(flag: str, text: str) -> None:
    if "\\n" in text and "\n" not in text:
        remedy = "for a line break, quote it as $'…\\n…'"
        notices.warning(f"{flag} gets \\n as two characters; {remedy}")


def text_jobs(items: Iterable[Input], template: str | None) -> Iterator[JobInput]:
    """Number the items. A table that lacks the column for the text fails once, not in each row."""
    is_checked = False
    for job in as_jobs(warn_of_incomplete(items), "text"):
        if isinstance(job, Job) and job.is_row and not is_checked:
            _check_columns(list(job.fields), template, has_id=job.named)
            is_checked = True
        yield job


def warn_of_file_names(jobs: Iterable[JobInput]) -> Iterator[JobInput]:
    """Pass the jobs on, and warn of the first whose text is the name of a file."""
    rest = iter(jobs)
    for job in rest:
        if isinstance(job, Job) and not job.is_result and names_files(job.fields.get("text")):
            remedy = "for the content use mlxk-split FILE…, or --input files"
            notices.warning(f"job {job.id}: the model gets only the name of a file; {remedy}")
            yield job
            break
        yield job
    yield from rest


def warn_of_idle_settings(names: set[str]) -> None:
    """`names` were added to another tool's result, as with jq."""
    if listed := ",".join(sorted(names)):
        remedy = f"make a job of it with jq '.data // . | {{id,text,{listed}}}'"
        notices.warning_once(f"these have no effect in a tool's result: {listed}; {remedy}")


def warn_if_unreadable(unreadable: object) -> None:
    if unreadable is True:
        cause = "the model does not know many of the signs or words in some texts"
        notices.warning_once(f"{cause}, and cannot tell those apart; try a multilingual model")


def _check_columns(columns: list[str], template: str | None, *, has_id: bool) -> None:
    missing = ["prompt", "text"]
    if template is None:
        if {"prompt", "text"} & set(columns):
            return
        cause = "the table has no column prompt or text"
    else:
        names = template_fields(template, columns)
        missing = sorted(names - {"id", *columns})
        if names and not missing:
            return
        cause = f"the table has no column {missing[0]}" if missing else "--template names no column"
    meant = {name.strip().casefold() for name in missing}
    alike = [name for name in columns if name.casefold() in meant]
    example = f"--template '{{{(alike or columns or ['id'])[-1]}}}'"
    remedy = f"name some as in {example}"
    if len(columns) == 1 and "|" in columns[0]:
        remedy = "only commas, semicolons and tabs separate columns"
    elif template and "{{" in template and not missing:
        remedy += ", since doubled braces stay text"
    elif not alike:
        remedy += ", or if that line is data or a title, put a header first"
    shown = [f'"{name}"' if "," in name else name for name in columns]
    listed = ", ".join(["id"] * (has_id or not columns) + shown)
    raise Failure("invalid_input", f"{cause}; its columns are: {listed}; {remedy}")


def job_fields(job: Job, args: Namespace) -> dict[str, object]:
    """The job's fields, with what its file holds, and with its id if the template names that."""
    if job.joined is not None:
        return {"text": job.joined}
    fields = job.fields
    if args.input == "files":
        fields = fields | file_fields(str(fields["file"]))
    if args.template and "id" in template_fields(args.template):
        fields = {"id": job.id} | fields
    if args.template:
        _warn_of_hollow_template(job, fields, args)
    return fields


def _warn_of_hollow_template(job: Job, fields: dict[str, object], args: Namespace) -> None:
    """The template's own words make a text even of a job that has none."""
    names = template_fields(args.template, fields)
    blank = {name for name in names if isinstance(v := fields.get(name), str) and not v.strip()}
    is_document = args.input == "files" and "text" in fields
    # A table's other columns, or a result's other fields, are often all that is meant.
    is_one_of_many = (job.is_row or job.is_result) and len(job.fields) > 1
    has_text = isinstance(job.fields.get("text"), str) and not is_one_of_many
    if is_document and "text" not in names:
        notices.warning_once("the template has no {text}, so the file's content is unread")
    elif has_text and "text" not in names:
        notices.warning_once("the template has no {text}, so the input's text is unread")
    elif len(names) == 1 and "text" not in names and names_files(fields.get(min(names))):
        notices.warning_once("the template gives the model only a file's name; see --input files")
    elif is_document and "text" in blank:
        notices.warning(f"job {job.id}: the file has no text, so the model gets none")
    elif blank and blank >= names - {"id"}:
        notices.warning(f"job {job.id}: the template's fields are all blank")


def plain_text(job: Job, args: Namespace) -> str:
    """The filled template, or else the job's prompt and text, for a use that takes only text."""
    fields = job_fields(job, args)
    if args.input == "files" and "text" not in fields:
        raise Failure("invalid_input", "it is an image or a recording, and only text will do here")
    text = fill_template(args.template, fields) if args.template else job_text(fields)
    if text is None:
        remedy = "for other fields use --template, and for one JSON document --input text"
        raise Failure("invalid_input", f'a job needs a "text"; {remedy}')
    return text


def document_text(job: Job, args: Namespace) -> object:
    """The text that is embedded or ranked. A `prompt` beside it is only what asked for it."""
    text, prompt = job.fields.get("text"), job.fields.get("prompt")
    if args.template or text is None:
        return plain_text(job, args)
    if isinstance(prompt, str) and prompt not in str(text):
        notices.warning_once('beside "text", "prompt" is not embedded; for both use --template')
    return text


def own_settings(job: Job, args: Namespace) -> set[str]:
    """Name the fields that would shape the job's answer if it ran alone."""
    if job.is_result or job.is_row or args.no_job_options:
        return set()
    names = (SETTINGS | {"messages"}) & job.fields.keys() - template_fields(args.template or "")
    return {name for name in names if job.fields[name] and not is_namesake(name, job.fields[name])}


def own_media(job: Job, args: Namespace) -> set[str]:
    return {"images", "audio"} & own_settings(job, args)


def unread_content(job: Job, fields: Mapping[str, object]) -> list[str]:
    """Name the fields that seem to be a part of the question, and that the model does not get."""
    names = (name for name in fields if name.strip().lower() in _CONTENT and not job.is_result)
    return [name for name in names if _is_left_out(fields[name], fields)]


def _is_left_out(value: object, fields: Mapping[str, object]) -> bool:
    """A prompt that was built from a field often has that field beside it."""
    if not isinstance(value, str):
        return bool(value)
    return value.strip() not in f"{fields.get('prompt')}\n{fields.get('text')}"
