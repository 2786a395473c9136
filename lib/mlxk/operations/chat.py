"""A conversation, in which each question is a request with all the turns before it."""

import os
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace

from mlxk.core.errors import Failure
from mlxk.engine.base import Engine
from mlxk.engine.scheduler import stream
from mlxk.engine.text.messages import Message
from mlxk.engine.text.request import AudioFile, Completion, Delta, GenerationRequest, ImageFile
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.operations.attachments import file_fields, read_audio, read_image


@dataclass(frozen=True)
class Turn:
    question: str
    answer: str = ""
    images: tuple[ImageFile, ...] = ()
    audio: tuple[AudioFile, ...] = ()

    def messages(self) -> list[Message]:
        question: Message = {"role": "user", "content": self.question}
        if self.images:
            question["images"] = len(self.images)
        if self.audio:
            question["audio"] = len(self.audio)
        answer: Message = {"role": "assistant", "content": self.answer}
        return [question, answer] if self.answer else [question]


@dataclass
class Attachments:
    """The files that wait for the next question."""

    texts: list[str] = field(default_factory=list)
    images: tuple[ImageFile, ...] = ()
    audio: tuple[AudioFile, ...] = ()

    def add(self, path: str) -> None:
        fields = file_fields(path)
        if "images" in fields:
            self.images += (read_image(path),)
        elif "audio" in fields:
            self.audio += (read_audio(path),)
        elif not str(fields["text"]).strip():
            raise Failure("invalid_input", f"{path} has no text", file=path)
        else:
            text = f"[{path}]\n{fields['text']}".encode(errors="replace").decode()
            self.texts += [text] * (text not in self.texts)


class Conversation:
    """The engine remembers the last turn's KV cache, so it reads only what is new."""

    def __init__(
        self,
        engine: Engine[GenerationRequest, Delta | Completion],
        settings: SamplingParams,
        system: str | None,
    ) -> None:
        self._engine, self._settings = engine, settings
        self.system = system
        self.turns: list[Turn] = []
        self.attachments = Attachments()

    def clear(self) -> None:
        self.turns, self.attachments = [], Attachments()

    def may_have(self, path: str) -> bool:
        """Whether this file may be attached, now or to an earlier turn."""
        texts = (*self.attachments.texts, *(turn.question for turn in self.turns))
        has_media = bool(self.attachments.images or self.attachments.audio)
        has_media |= any(turn.images or turn.audio for turn in self.turns)
        names = [name for text in texts for name in re.findall(r"(?m)^\[(.+)\]$", text)]
        # A name without a folder may be short for the attached file's.
        spell = os.path.abspath if "/" in path else os.path.basename
        return has_media or spell(os.path.expanduser(path)) in map(spell, names)

    def ask(self, question: str) -> Generator[Delta | Completion, None, None]:
        """Yield the answer as it comes. If this is closed early, what was said so far is kept.

        If nothing was said, the question is forgotten, and its files wait for the next one.
        """
        files = self.attachments
        turn = Turn("\n\n".join([*files.texts, question]), "", files.images, files.audio)
        said = ""
        try:
            with closing(stream(self._engine, self._request([*self.turns, turn]))) as events:
                for event in events:
                    said = said + event.text if isinstance(event, Delta) else event.text
                    yield event
        except Failure as failure:
            if said or files == Attachments():
                raise
            # The files may be the cause, and would fail every question.
            self.attachments = Attachments()
            raise Failure(failure.type, f"{failure.message} (the files are detached)") from failure
        finally:
            if said:
                self.turns = [*self.turns, replace(turn, answer=said)]
                self.attachments = Attachments()

    def _request(self, turns: list[Turn]) -> GenerationRequest:
        opening: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        return GenerationRequest(
            opening + [message for turn in turns for message in turn.messages()],
            self._settings,
            tuple(image for turn in turns for image in turn.images),
            tuple(recording for turn in turns for recording in turn.audio),
        )
