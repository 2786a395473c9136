"""A transcriber on a server."""

import shutil
import tempfile
from contextlib import closing
from typing import IO

import orjson

from mlxk.core.errors import Failure
from mlxk.engine.remote.client import Client
from mlxk.engine.speech.transcript import SpeechOptions, Steps


class RemoteTranscriber:
    """A recording goes up whole, and its windows come back as they are done."""

    def __init__(self, url: str, name: str | None) -> None:
        self._client = Client(url, "transcribe", name, partials=True)
        self.name: str = self._client.model.name
        self.hash: str | None = self._client.model.hash

    def transcribe(self, audio: IO[bytes], options: SpeechOptions) -> Steps:
        with tempfile.TemporaryFile() as copy:
            if not audio.seekable() or audio.tell():  # a busy server has it sent again
                shutil.copyfileobj(audio, copy)
                audio = copy
            call = self._client.call(audio, 1, options=orjson.dumps(options).decode())
            with closing(call) as events:
                for _, event in events:
                    if isinstance(event, Failure):
                        raise event
                    yield event
