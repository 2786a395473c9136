"""Builds the engine's request from a job's fields and the command's flags."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeGuard

from mlxk.core.errors import Failure
from mlxk.engine.text.messages import Message, checked_messages
from mlxk.engine.text.request import AudioFile, GenerationRequest, ImageFile
from mlxk.engine.text.sampling_params import SamplingParams, is_valid
from mlxk.operations.attachments import read_audio, read_image
from mlxk.operations.template import fill_template, template_fields

SETTINGS = frozenset({"system", "images", "audio", *SamplingParams._fields})
"""The job fields that do what a flag does."""


def is_namesake(name: str, value: object) -> bool:
    """Data sets have fields with the names of some settings. A value of another form is data."""
    if name == "audio":
        return not _is_list_of_names(value)
    return name in ("logprobs", "reasoning_effort", "tool_choice") and not is_valid(name, value)


class RequestBuilder(NamedTuple):
    """Holds what the flags say about every job."""

    settings: SamplingParams
    instruction: str | None = None
    system: str | None = None
    template: str | None = None
    images: tuple[ImageFile, ...] = ()
    audio: tuple[AudioFile, ...] = ()

    def untemplated(self, fields: Mapping[str, object]) -> dict[str, object]:
        """Leave out the fields that the template names, which are data and never settings."""
        names = template_fields(self.template or "", fields)
        data = {name if name in fields else name.partition(".")[0] for name in names}
        return {name: value for name, value in fields.items() if name not in data}

    def request(
        self, fields: Mapping[str, object], only: Collection[str] | None = None
    ) -> GenerationRequest:
        """With `only`, the other fields are data, which nothing but the template reads."""
        filled = self.template and fill_template(self.template, fields)
        asked = {
            name: value
            for name, value in self.untemplated(fields).items()
            if (only is None or name in only) and not is_namesake(name, value)
        }
        images = self.images + tuple(map(read_image, _names(asked, "images")))
        audio = self.audio + tuple(map(read_audio, _names(asked, "audio")))
        if not filled and asked.get("messages") is not None:
            messages = checked_messages(asked["messages"])
        else:
            shown = "image" if images else "recording" if audio else None
            content = filled or self._content(asked, shown, is_bare=not fields)
            messages = [{"role": "user", "content": content}]
        self._add_to_last_question(messages, len(images), len(audio))
        system = _text(asked, "system") if asked.get("system") is not None else self.system
        if system and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        return GenerationRequest(messages, self.settings.updated(asked), images, audio)

    def _content(self, fields: Mapping[str, object], shown: str | None, is_bare: bool) -> str:
        if (text := job_text(fields)) and text.strip():
            return text
        if shown:
            return "" if self.instruction else f"Describe this {shown}."
        if text is not None or fields.keys() & {"prompt", "text"}:
            raise Failure(
                "invalid_input", f"the job's text is {'null' if text is None else 'empty'}"
            )
        if not (is_bare and self.instruction):
            remedy = "for other fields use --template, and for one JSON document --input text"
            raise Failure("invalid_input", f"a job needs prompt, text or messages; {remedy}")
        return ""

    def _add_to_last_question(self, messages: list[Message], images: int, audio: int) -> None:
        if not (self.instruction or images or audio):
            return
        question = next((m for m in reversed(messages) if m["role"] == "user"), None)
        if question is None:
            raise Failure("invalid_input", "the messages have no user turn for PROMPT or images")
        # The instruction goes first, where all jobs share it and it is computed once.
        question["content"] = "\n\n".join(filter(None, [self.instruction, question["content"]]))
        if images:
            question["images"] = images
        if audio:
            question["audio"] = audio


def job_text(fields: Mapping[str, object]) -> str | None:
    """Join a job's `prompt` and `text`. None means that it has neither."""
    parts = [_text(fields, name) for name in ("prompt", "text") if fields.get(name) is not None]
    return "\n\n".join(filter(None, parts)) if parts else None


def _text(fields: Mapping[str, object], name: str) -> str:
    if not isinstance(value := fields[name], str):
        raise Failure("invalid_input", f"{name} must be a string, not {value!r:.80}")
    return value


def _is_list_of_names(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _names(fields: Mapping[str, object], field: str) -> list[str]:
    names = fields.get(field) or []
    names = [names] if isinstance(names, str) else names
    if not _is_list_of_names(names):
        raise Failure("invalid_input", f"{field} must be a list of file names")
    return names
