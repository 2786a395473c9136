"""The routes of speech models: /v1/audio/transcriptions and /v1/audio/translations."""

import math
from collections.abc import AsyncGenerator, AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.datastructures import FormData, UploadFile

from mlxk.core.errors import Failure
from mlxk.engine.speech.transcript import (
    Segment,
    SpeechEvent,
    SpeechOptions,
    SpeechRequest,
    TranscriptDelta,
    TranscriptEnd,
)
from mlxk.engine.tasks import TRANSCRIBE
from mlxk.operations.transcribe import document, plain_text
from mlxk.server.errors import bad, error_body, json_response, server_sent_event
from mlxk.server.parameters import one_of, refuse_others
from mlxk.server.request_queue import ResponseStream, queue_of

routes = APIRouter()

_GRANULARITIES = "timestamp_granularities[]"
_HONOURED = ("file", "model", "language", "prompt", "temperature", "response_format")

_Events = AsyncGenerator[SpeechEvent, None]


def _options(form: FormData, format: str, *, translate: bool) -> SpeechOptions:
    refuse_others(form, (*_HONOURED, _GRANULARITIES, "stream"), {"chunking_strategy": "auto"})
    units = form.getlist(_GRANULARITIES)
    if units and (format != "verbose_json" or any(u not in ("word", "segment") for u in units)):
        raise bad(_GRANULARITIES, "takes word and segment, with response_format verbose_json")
    try:
        temperature = float(str(form.get("temperature", 0)))
    except ValueError:
        temperature = math.nan
    settings = {"temperature": temperature, "word_timestamps": "word" in units}
    return SpeechOptions.of({**form, **settings, "translate": translate})


def _verbose(
    segments: list[Segment], end: TranscriptEnd, options: SpeechOptions
) -> dict[str, object]:
    entries = [
        {"id": number, "seek": round(segment.start * 100), **vars(segment)}
        for number, segment in enumerate(segments)
    ]
    words = [
        {"word": word.word.strip(), "start": word.start, "end": word.end}
        for entry in entries
        for word in entry.pop("words") or ()
    ]
    return {
        "task": "translate" if options.translate else "transcribe",
        "language": end.language or "",
        "duration": end.duration,
        "segments": entries,
    } | ({"words": words} if options.word_timestamps else {})


async def _events(stream: ResponseStream[SpeechEvent], form: FormData) -> _Events:
    """Yield a recording's events, and delete its upload afterwards."""
    try:
        async for _, event in stream.events():
            yield event
    except Failure as failure:
        if failure.type != "invalid_input":
            raise
        raise Failure(failure.type, f"file: {failure.message}", **failure.details) from failure
    finally:
        await form.close()


def _warnings(end: TranscriptEnd) -> dict[str, list[str]]:
    return {"warnings": end.warnings} if end.warnings else {}


async def _whole(events: _Events, format: str, options: SpeechOptions) -> Response:
    *windows, end = [event async for event in events]
    assert isinstance(end, TranscriptEnd)
    segments = [
        s for window in windows if isinstance(window, TranscriptDelta) for s in window.segments
    ]
    if not format.endswith("json"):
        return PlainTextResponse(document("txt" if format == "text" else format, segments))
    body = {"text": plain_text(segments), **_warnings(end)}
    return json_response(body if format == "json" else body | _verbose(segments, end, options))


async def _streamed(event: SpeechEvent, later: _Events) -> AsyncIterator[bytes]:
    text = ""
    try:
        while isinstance(event, TranscriptDelta):
            if delta := event.text if text else event.text.lstrip():
                text += delta
                yield server_sent_event({"type": "transcript.text.delta", "delta": delta})
            event = await anext(later)
        yield server_sent_event({"type": "transcript.text.done", "text": text, **_warnings(event)})
    except Failure as failure:
        yield server_sent_event(error_body(failure))
    finally:
        await later.aclose()


async def _transcript(http: Request, *, translate: bool) -> Response:
    request_queue = queue_of(http)
    request_queue.require_room()
    form = await http.form(max_files=1, max_fields=32)
    if not isinstance(file := form.get("file"), UploadFile):
        raise bad("file", "must be the recording, sent as multipart/form-data")
    format = one_of(form, "response_format", "json", "verbose_json", "text", "srt", "vtt")
    streams = one_of(form, "stream", "false", "true") == "true"
    if streams and format not in ("json", "text"):
        raise bad("stream", "gives text alone, so response_format must be json or text")
    job = SpeechRequest(file.file, _options(form, format, translate=translate))
    model = await request_queue.model(http, form.get("model"), TRANSCRIBE)
    events = _events(request_queue.submit(http, TRANSCRIBE, model, [job], partials=True), form)
    if not streams:
        return await _whole(events, format, job.options)
    first = await anext(events)  # A failure before the first window still gets its status.
    return StreamingResponse(_streamed(first, events), media_type="text/event-stream")


@routes.post("/v1/audio/transcriptions")
async def transcriptions(http: Request) -> Response:
    return await _transcript(http, translate=False)


@routes.post("/v1/audio/translations")
async def translations(http: Request) -> Response:
    return await _transcript(http, translate=True)
