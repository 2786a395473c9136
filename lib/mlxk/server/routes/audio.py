"""/v1/audio/transcriptions and /v1/audio/translations."""

import math
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.datastructures import FormData, UploadFile

from mlxk.cli.transcript_files import document, plain_text
from mlxk.core.errors import Failure
from mlxk.engine.speech.transcript import Segment, SpeechOptions, SpeechRequest, TranscriptEnd
from mlxk.server.errors import bad, json_response
from mlxk.server.parameters import one_of, refuse_others
from mlxk.server.request_queue import queue_of

routes = APIRouter()

_GRANULARITIES = "timestamp_granularities[]"
_HONOURED = ("file", "model", "language", "prompt", "temperature", "response_format")


def _options(form: FormData, format: str, *, translate: bool) -> SpeechOptions:
    refuse_others(form, (*_HONOURED, _GRANULARITIES), {"stream": "false"})
    units = form.getlist(_GRANULARITIES)
    if units and (format != "verbose_json" or any(u not in ("word", "segment") for u in units)):
        raise bad(_GRANULARITIES, "takes word and segment, with response_format verbose_json")
    try:
        temperature = float(str(form.get("temperature", 0)))
    except ValueError:
        temperature = math.nan
    settings = {"temperature": temperature, "word_timestamps": "word" in units}
    return SpeechOptions.of({**form, **settings, "translate": translate})


def _verbose(segments: list[Segment], end: TranscriptEnd, options: SpeechOptions) -> dict[str, Any]:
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


async def _transcript(http: Request, *, translate: bool) -> Response:
    request_queue = queue_of(http)
    request_queue.require_room()
    async with http.form(max_files=1, max_fields=32) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise bad("file", "must be the recording, sent as multipart/form-data")
        format = one_of(form, "response_format", "json", "verbose_json", "text", "srt", "vtt")
        options = _options(form, format, translate=translate)
        model = await request_queue.model(http, form.get("model"), ("speech",))
        exchange = request_queue.order(
            http, model, [SpeechRequest(file.file, options)], partials=True
        )
        try:
            *windows, end = [event async for _, event in exchange.events()]
        except Failure as failure:
            raise Failure(failure.type, f"file: {failure.message}", **failure.details) from failure
    segments = [segment for window in windows for segment in window.segments]
    if not format.endswith("json"):
        return PlainTextResponse(document("txt" if format == "text" else format, segments))
    body = {"text": plain_text(segments)} | ({"warnings": end.warnings} if end.warnings else {})
    return json_response(body if format == "json" else body | _verbose(segments, end, options))


@routes.post("/v1/audio/transcriptions")
async def transcriptions(http: Request) -> Response:
    return await _transcript(http, translate=False)


@routes.post("/v1/audio/translations")
async def translations(http: Request) -> Response:
    return await _transcript(http, translate=True)
