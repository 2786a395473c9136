"""Sends a recording to a server. It is the body of its request, and its options are the query."""

import shutil
import tempfile

import orjson

from mlxk.core.errors import Failure
from mlxk.engine.remote.client import Client, Events
from mlxk.engine.speech.transcript import SpeechOptions, SpeechRequest

_FIRST_PROTOCOL_OPTIONS = (
    "language",
    "translate",
    "prompt",
    "word_timestamps",
    "no_context",
    "temperature",
)


def checked(request: object, protocol: int) -> SpeechRequest:
    """Refuse the settings that a server of the first protocol would ignore."""
    assert isinstance(request, SpeechRequest)
    for name, default in vars(SpeechOptions()).items() if protocol < 2 else ():
        if name not in _FIRST_PROTOCOL_OPTIONS and getattr(request.options, name) != default:
            raise Failure("invalid_input", f"this server is too old to know {name}")
    return request


def upload(client: Client, request: SpeechRequest) -> Events:
    """A pipe is copied to a file first, because a busy server asks for the recording again."""
    audio, options = request.audio, orjson.dumps(request.options).decode()
    if audio.seekable() and not audio.tell():
        yield from client.call(audio, 1, options=options)
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(audio, copy)
        yield from client.call(copy, 1, options=options)
