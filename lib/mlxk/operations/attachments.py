"""Reads the files that go with a prompt: images, recordings and documents."""

import os
import re

from mlxk.core.errors import Failure
from mlxk.engine.text.request import AudioFile, ImageFile

MAX_BYTES = 50 * 2**20

_IMAGE = re.compile(r"\.(jpe?g|jfif|png|webp|gif|hei[cf]|avif|bmp|tiff?)\Z", re.IGNORECASE)
_AUDIO = re.compile(r"\.(wav|mp[34]|m4a|aac|flac|og[ga]|opus|aiff?|mov|mkv|webm)\Z", re.IGNORECASE)


def is_image(path: str) -> bool:
    return bool(_IMAGE.search(path))


def is_audio(path: str) -> bool:
    return bool(_AUDIO.search(path))


def file_fields(path: str) -> dict[str, object]:
    """Give the job field that a file stands for, by its name: `images`, `audio` or `text`."""
    if is_image(path):
        return {"images": [path]}
    if is_audio(path):
        return {"audio": [path]}
    from mlxk.operations.documents import read_text

    return {"text": read_text(path).strip("\n")}


def read_image(name: str) -> ImageFile:
    return ImageFile(*_read(name, "image", "scale it down"))


def read_audio(name: str) -> AudioFile:
    return AudioFile(*_read(name, "recording", "cut it, or use mlxk-transcribe"))


def _read(name: str, what: str, remedy: str) -> tuple[str, bytes]:
    if re.match(r"\w+://|data:", name) and not os.path.exists(name):
        message = f"{name[:80]} is a URL, and {what}s must be local files; download it first"
        raise Failure("invalid_input", message)
    try:
        with open(name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        message = f"cannot read the {what} {name}: {cause}"
        raise Failure("invalid_input", message, file=name) from error
    if len(content) > MAX_BYTES:
        raise Failure("invalid_input", f"{name} is larger than 50 MiB; {remedy}", file=name)
    return name.encode(errors="replace").decode(), content
