"""What mlxk-serve streams to the filters: a line of JSON for each event of each job."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import orjson

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.embedding.request import Embedding
from mlxk.engine.speech.transcript import Segment, TranscriptDelta, TranscriptEnd, Word
from mlxk.engine.text.request import Completion, Delta

ROUTES = "/mlxk/v1"


@dataclass(frozen=True)
class Ready:
    """The model is loaded. `exact` names this very revision, whatever is pulled meanwhile."""

    name: str
    hash: str | None
    exact: str

    @classmethod
    def of(cls, model: ModelFolder) -> Self:
        exact = f"{model.name}@{model.hash}" if model.repository else str(model.path)
        return cls(model.name, model.hash, exact)


# Released clients know events by these tags, so they stay the same when a class is renamed.
_EVENTS = {
    "Ready": Ready,
    "Delta": Delta,
    "Completion": Completion,
    "Vector": Embedding,
    "Window": TranscriptDelta,
    "Ending": TranscriptEnd,
}
_TAGS = {kind: tag for tag, kind in _EVENTS.items()}


def encode(index: int, event: Any) -> bytes:
    if isinstance(event, Failure):
        line = {"index": index, "event": "Failure", "fields": event.fields()}
    else:
        line = {"index": index, "event": _TAGS[type(event)], "fields": event}
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def decode(line: bytes) -> tuple[int, Any]:
    message = orjson.loads(line)
    index, kind, fields = message["index"], message["event"], message["fields"]
    if kind == "Failure":
        return index, Failure(**fields)
    if kind == "Window":
        fields["segments"] = list(map(_segment, fields["segments"]))
    return index, _made(_EVENTS[kind], fields)


def _segment(fields: dict[str, Any]) -> Any:
    words = fields["words"] and [_made(Word, word) for word in fields["words"]]
    return _made(Segment, fields | {"words": words})


def _made(kind: Any, fields: dict[str, Any]) -> Any:
    """Fields that a newer server has added are passed over."""
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in fields.items() if name in known})
