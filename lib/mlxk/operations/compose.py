"""A job's fields and the command's flags to one request for the engine."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from mlxk.core.errors import Failure
from mlxk.engine.text.request import GenerationRequest, ImageFile, Message, checked_messages
from mlxk.engine.text.sampling_params import SamplingParams

MAX_IMAGE_BYTES = 50 * 2**20

_FIELD = re.compile(r"\{(\{\w[\w .-]*\})\}|\{(\w[\w .-]*)\}")


def template_fields(template: str) -> set[str]:
    return {name for _, name in _FIELD.findall(template) if name}


MISSPELLED = {"image": "images"} | {
    name.replace("_", "-"): name for name in vars(SamplingParams()) if "_" in name
}
"""Job fields that look like settings and are none."""


@dataclass(frozen=True)
class RequestBuilder:
    """What the flags say about every job."""

    settings: SamplingParams
    instruction: str | None = None
    system: str | None = None
    template: str | None = None
    images: tuple[ImageFile, ...] = ()

    def request(self, fields: dict[str, Any], *, text_only: bool = False) -> GenerationRequest:
        """With `text_only`, or if the template names it, a field is data and never a setting."""
        filled = self.template and _fill(self.template, fields)
        if text_only:
            fields = {"text": fields["text"]}
        data = template_fields(self.template or "")
        asked = {name: value for name, value in fields.items() if name not in data}
        images = self.images + _images(asked.get("images"))
        if not filled and asked.get("messages") is not None:
            messages = checked_messages(asked["messages"])
        else:
            content = filled or self._content(asked, bool(images))
            messages = [{"role": "user", "content": content}]
        self._add_to_last_question(messages, len(images))
        system = _text(asked, "system") if asked.get("system") is not None else self.system
        if system and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        return GenerationRequest(messages, self.settings.updated(asked), images)

    def _content(self, fields: dict[str, Any], has_images: bool) -> str:
        parts = [_text(fields, n) for n in ("prompt", "text") if fields.get(n) is not None]
        if any(part.strip() for part in parts):
            return "\n\n".join(filter(None, parts))
        if has_images:
            return "" if self.instruction else "Describe this image."
        if parts:
            raise Failure("invalid_input", "the job's text is empty")
        if fields or not self.instruction:
            message = "a job needs prompt, text or messages; for other fields use --template"
            raise Failure("invalid_input", message)
        return ""

    def _add_to_last_question(self, messages: list[Message], image_count: int) -> None:
        if not (self.instruction or image_count):
            return
        question = next((m for m in reversed(messages) if m["role"] == "user"), None)
        if question is None:
            raise Failure("invalid_input", "the messages have no user turn for PROMPT or images")
        # The instruction goes first, where all jobs share it and it is computed once.
        question["content"] = "\n\n".join(filter(None, [self.instruction, question["content"]]))
        if image_count:
            question["images"] = image_count


def _text(fields: dict[str, Any], name: str) -> str:
    if not isinstance(value := fields[name], str):
        raise Failure("invalid_input", f"{name} must be a string, not {value!r:.80}")
    return value


def _fill(template: str, fields: dict[str, Any]) -> str:
    """One pass of plain substitution: a value is never read as a template."""

    def value(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        found: Any = fields
        for step in [match[2]] if match[2] in fields else match[2].split("."):
            found = found.get(step) if isinstance(found, dict) else None
        if found is None:
            has = ", ".join(name for name in fields if fields[name] is not None) or "none"
            message = f"the template's {match[0]} is missing or null in this job (it has: {has})"
            raise Failure("invalid_input", message)
        return found if isinstance(found, str) else orjson.dumps(found).decode()

    if not (filled := _FIELD.sub(value, template)).strip():
        raise Failure("invalid_input", "the job's text is empty")
    return filled


def _images(names: Any) -> tuple[ImageFile, ...]:
    names = [names] if isinstance(names, str) else names or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Failure("invalid_input", "images must be a list of file names")
    return tuple(map(read_image, names))


def read_image(name: str) -> ImageFile:
    if re.match(r"\w+://|data:", name):
        message = f"{name[:80]} is a URL, and images must be local files; download it first"
        raise Failure("invalid_input", message)
    try:
        with Path(name).open("rb") as file:
            content = file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Failure(
            "invalid_input", f"cannot read the image {name}: {cause}", file=name
        ) from error
    if len(content) > MAX_IMAGE_BYTES:
        raise Failure("invalid_input", f"{name} is larger than 50 MiB; scale it down", file=name)
    return ImageFile(name.encode(errors="replace").decode(), content)
