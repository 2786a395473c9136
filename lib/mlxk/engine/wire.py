"""The messages between mlxk-serve and the filters. Each event of a job is a line of JSON."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import NamedTuple, TypeVar

import orjson

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import stamp_of
from mlxk.engine.options import EngineOptions

ROUTES = "/mlxk/v1"
PROTOCOL = 2
"""This grows when a request gains a field that an older server would ignore."""

_Message = TypeVar("_Message")


class Ready(NamedTuple):
    """The model was found. `exact` names this very revision, whatever is pulled meanwhile.

    `warnings` are those of its load. The defaults stand for a server of the first protocol.
    """

    name: str
    hash: str | None
    exact: str
    stamp: str | None = None
    protocol: int = 1
    warnings: Sequence[str] = ()

    @classmethod
    def of(
        cls, model: ModelFolder, options: EngineOptions, warnings: Sequence[str] = ()
    ) -> "Ready":
        """A client does not know the server's options, so those that shape answers are stamped."""
        exact = f"{model.name}@{model.hash}" if model.repository else str(model.path)
        stamp = stamp_of(model)
        if options.kv_bits or options.max_kv_size:
            stamp += f"+{options.kv_bits}+{options.max_kv_size}"
        return cls(model.name, model.hash, exact, stamp, PROTOCOL, list(warnings))

    @property
    def version(self) -> str:
        """The stamp or, from a server that sends none, what comes closest to one."""
        return self.stamp or self.hash or self.exact


# Released clients know events by these tags, so they stay the same when a class is renamed.
# Each class is imported when it is first met, which spares a warm call those of the other tasks.
_EVENTS = {
    "Ready": ("wire", "Ready"),
    "Delta": ("text.request", "Delta"),
    "Completion": ("text.request", "Completion"),
    "Vector": ("embedding.request", "Embedding"),
    "Relevance": ("embedding.request", "Relevance"),
    "Window": ("speech.transcript", "TranscriptDelta"),
    "Ending": ("speech.transcript", "TranscriptEnd"),
}
_TAGS = {name: tag for tag, (_, name) in _EVENTS.items()}


def encode(index: int, event: object) -> bytes:
    if isinstance(event, Failure):
        line = {"index": index, "event": "Failure", "fields": event.fields()}
    else:
        fields = getattr(event, "_asdict", lambda: event)()  # orjson knows dataclasses only.
        line = {"index": index, "event": _TAGS[type(event).__name__], "fields": fields}
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def decode(line: bytes) -> tuple[int, object]:
    message = orjson.loads(line)
    index, kind, fields = message["index"], message["event"], message["fields"]
    if kind == "Failure":
        return index, Failure(**fields)
    if kind == "Window":
        from mlxk.engine.speech.transcript import Segment, Word

        for segment in fields["segments"]:
            segment["words"] = segment["words"] and [made(Word, w) for w in segment["words"]]
        fields["segments"] = [made(Segment, segment) for segment in fields["segments"]]
    module, name = _EVENTS[kind]
    return index, made(getattr(import_module(f"mlxk.engine.{module}"), name), fields)


def made(kind: type[_Message], fields: Mapping[str, object]) -> _Message:
    """Build a message, without the fields that a newer server has added."""
    known = kind.__annotations__
    return kind(**{name: value for name, value in fields.items() if name in known})
