"""Warns of the jobs of mlxk-gen that will succeed without being what the user meant."""

import os
from argparse import Namespace
from collections.abc import Iterable

from mlxk.cli.input.jobs import Job, is_header, mentioned_file, names_files
from mlxk.cli.input.texts import unread_content
from mlxk.cli.setting_warnings import SettingWarnings
from mlxk.engine.text.request import GenerationRequest
from mlxk.operations.attachments import is_audio, is_image
from mlxk.operations.template import template_fields

_TEXTS = ("prompt", "text", "system")
_FILES = ("file", "path", "filename", "file_name", "filepath", "file_path")


def _names_an_image(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_names_an_image, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and is_image(value) and os.path.isfile(value)


def _file_field(fields: dict[str, object]) -> str | None:
    return next((name for name in _FILES if os.path.isfile(str(fields.get(name, "")))), None)


def _file_in_question(prompt: str | None, fields: dict[str, object]) -> str | None:
    """Beside a text, a question may well name the file that the text is from."""
    parts = [part for part in (fields.get("prompt") or prompt, fields.get("text")) if part]
    return mentioned_file(parts[0]) if len(parts) == 1 else None


def _is_table(text: str) -> bool:
    header, _, rows = text[:4096].partition("\n")
    return bool(rows.strip()) and is_header(header)


class GenerationWarnings(SettingWarnings):
    """Adds the checks of what the model gets to those of the settings."""

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self._system_names_file = names_files(args.system)

    def check_request(self, job: Job, seen: dict[str, object], request: GenerationRequest) -> None:
        """Look for what the job has and the model will not get. `seen` has its file's content."""
        args, fields = self._args, job.fields
        if args.template and not args.join:
            self._check_template(job)
        self._check_braces(job, request.settings.choices or ())
        if not (args.input or job.line) and _is_table(str(fields.get("text"))):
            self._warn(job, "table", "stdin is one text; for a job from each row, add --input csv")
        if not (job.is_result or job.is_row or args.template):
            self._check_messages(job, request)
        if not (args.template or request.images or request.audio or fields.get("messages")):
            self._check_halves(job, seen)
        if request.settings.filters_in_vain and fields.keys() & {"top_p", "top_k", "min_p"}:
            self._warn(job, "greedy", "top_p, top_k and min_p change nothing without a temperature")
        self.check_schema(job, request.settings.schema)
        self.check_tools(job, request.settings.tools)
        if self._system_names_file:
            remedy = 'for its content, write --system "$(cat FILE)"'
            self._warn(job, "system file", f"the system prompt is a file's name only; {remedy}")
        if not (job.is_result or "files" in self._given):
            self._check_file_names(job, request)

    def _check_file_names(self, job: Job, request: GenerationRequest) -> None:
        args, fields = self._args, job.fields
        is_alone = not (fields.keys() & {"file", "messages"} or request.images or request.audio)
        if names_files(fields.get("text", fields.get("prompt")) if fields else args.prompt):
            remedy = "pipe in the names with --input files, or one file's content with <FILE"
            self._warn(job, "files", f"the model gets a file's name only; {remedy}")
        elif is_alone and not args.template and (named := _file_in_question(args.prompt, fields)):
            remedy = "for a document, pipe it in, and for an image, say --image"
            if is_audio(named):
                remedy = "use mlxk-transcribe, or --audio for a model that takes audio"
            self._warn(job, "files", f"the model gets only the name of {named}; {remedy}")
        elif not (request.images or args.no_job_options or "image" in self._given):
            for name, value in fields.items():
                if _names_an_image(value):
                    remedy = 'for that, use --input files, or JSON jobs with "images"'
                    self._warn(
                        job, "files", f'the model does not see the image in "{name}"; {remedy}'
                    )

    def _check_braces(self, job: Job, choices: Iterable[str]) -> None:
        known = {*job.fields, "id"} if job.named else job.fields.keys()
        for text in filter(None, (self._args.prompt, self._args.system, *choices)):
            names = template_fields(text, known)
            if not self._args.join:  # A joined job no longer shows which fields its parts had.
                names &= set(known)
            if names:
                message = f"the model gets {{{min(names)}}} as it is; only --template is filled in"
                self._warn(job, "braces", message)

    def _check_template(self, job: Job) -> None:
        args, fields = self._args, job.fields
        names = template_fields(args.template, fields)
        has_turns = isinstance(fields.get("messages"), list) and not args.no_job_options
        if has_turns and not any(name.partition(".")[0] == "messages" for name in names):
            self._warn(job, "turns", 'the model gets the template, and not the job\'s "messages"')
        is_asked = isinstance(fields.get("prompt"), str) and not (job.is_row or args.no_job_options)
        if is_asked and "prompt" not in names:
            self._warn(job, "asked", 'the model gets the template, and not the job\'s "prompt"')

    def _check_halves(self, job: Job, fields: dict[str, object]) -> None:
        """Without its text, a job's prompt is a question about nothing."""
        for name in fields:
            meant = name.strip().lower()
            if meant in ("prompt", "text", "messages") and meant not in fields:
                self._warn(job, name, f'the model does not get "{name}"; call it "{meant}"')
        for name in unread_content(job, fields):
            remedy = 'if it should, use --template, or put it in "text" or "messages"'
            self._warn(job, name, f'the model does not get "{name}"; {remedy}')
        if job.line and not fields:
            self._warn(job, "bare", "PROMPT is answered alone for each job that has no text")
        elif "text" in fields and not str(fields["text"] or "").strip():
            self._warn_each(job, 'its "text" is empty, so its "prompt" is answered alone')
        elif "text" not in fields and (named := _file_field(fields)):
            remedy = 'put its content in "text", or use --input files'
            self._warn(job, "unread", f'the model does not get its "{named}"; {remedy}')

    def _check_messages(self, job: Job, request: GenerationRequest) -> None:
        """Data sets often repeat a turn as `prompt`, so only a text that no turn has is lost."""
        if job.fields.get("messages") is None:
            return
        if request.messages[-1]["role"] == "assistant":
            effect = "so the model writes a new turn after it and does not continue it"
            self._warn(job, "last turn", f"the last message is the assistant's, {effect}")
        for name in ("prompt", "text") if self._args.no_job_options else _TEXTS:
            text = job.fields.get(name)
            if isinstance(text, str) and not any(text in m["content"] for m in request.messages):
                message = f'the model gets "messages" and not "{name}"; put that in a message'
                self._warn(job, f"unused {name}", message)
