"""The file of mlxk-chat --session, which holds a conversation with its images and recordings."""

import base64
import codecs
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.engine.text.request import AudioFile, ImageFile
from mlxk.operations.chat import Conversation, Turn

_FORMAT, _VERSION = "mlxk-chat-session", 1


@dataclass(frozen=True)
class Session:
    model: str
    system: str | None
    turns: list[Turn]


class SessionFile:
    """It never overwrites a file that is no session, or what another chat has saved meanwhile."""

    def __init__(self, name: str) -> None:
        self._name, self._path = name, Path(os.path.realpath(name))
        if self._path.exists() and not self._path.is_file():
            raise Failure("usage", f"--session needs a regular file, and {name} is none")
        self._content = self._on_disk()
        self._saved: Session | None = None

    def _on_disk(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def read(self) -> Session | None:
        if not (content := self._content.removeprefix(codecs.BOM_UTF8).strip()):
            return None
        try:
            fields = orjson.loads(content)
            if fields["format"] != _FORMAT:
                raise ValueError(fields["format"])
            if fields["version"] > _VERSION:
                raise Failure("invalid_input", f"{self._name} needs a newer mlxk", file=self._name)
            turns = [
                Turn(
                    _text(turn["question"]),
                    _text(turn["answer"]),
                    tuple(ImageFile(*file) for file in _decoded(turn.get("images", []))),
                    tuple(AudioFile(*file) for file in _decoded(turn.get("audio", []))),
                )
                for turn in fields["turns"]
            ]
            system = fields["system"] and _text(fields["system"])
            self._saved = Session(_text(fields["model"]), system, turns)
        except (ValueError, KeyError, TypeError) as error:
            message = f"{self._name} is no session of mlxk-chat, or is damaged; name another file"
            raise Failure("invalid_input", message, file=self._name) from error
        return self._saved

    def write(self, model: str, conversation: Conversation) -> None:
        """Save the conversation in one step, if its turns or system prompt have changed."""
        session = Session(model, conversation.system, conversation.turns)
        if self._saved and session == replace(self._saved, model=model):
            return
        if self._on_disk() != self._content:
            raise Failure("io_error", f"another program has changed {self._name}", file=self._name)
        turns = [
            vars(turn) | {"images": _encoded(turn.images), "audio": _encoded(turn.audio)}
            for turn in session.turns
        ]
        fields = {"format": _FORMAT, "version": _VERSION} | vars(session) | {"turns": turns}
        content = orjson.dumps(fields, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        mask = os.umask(0o077)  # A conversation is private, like a shell's history.
        try:
            replace_file(self._path, content)
        finally:
            os.umask(mask)
        self._content, self._saved = content, session


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _encoded(files: Iterable[ImageFile | AudioFile]) -> list[dict[str, str]]:
    return [{"name": f.name, "base64": base64.b64encode(f.content).decode()} for f in files]


def _decoded(files: Iterable[dict[str, str]]) -> list[tuple[str, bytes]]:
    return [(_text(file["name"]), base64.b64decode(file["base64"])) for file in files]
