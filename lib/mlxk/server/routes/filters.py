"""The routes behind --server. Jobs come as lines of JSON; without any, the model is only loaded."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from typing import IO, Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from mlxk.core.errors import Failure
from mlxk.engine import wire
from mlxk.engine.embedding.request import EmbeddingRequest
from mlxk.engine.speech.transcript import SpeechOptions, SpeechRequest
from mlxk.engine.tasks import EMBED, GENERATE
from mlxk.engine.text.request import request_of
from mlxk.server.parameters import json_object
from mlxk.server.request_queue import ResponseStream, queue_of
from mlxk.server.routes.embeddings import MOST_TEXTS

routes = APIRouter(prefix=wire.ROUTES)

_PULSE_SECONDS = 15


async def _lines(exchange: ResponseStream, upload: IO[bytes] | None) -> AsyncIterator[bytes]:
    try:
        while not exchange.is_over:
            try:
                async with asyncio.timeout(_PULSE_SECONDS):
                    line = wire.encode(*await exchange.next())
            except TimeoutError:
                line = b"\n"  # tells the client that the silence is work
            yield line
    finally:
        if upload:
            upload.close()


async def _stream(
    http: Request, kinds: Any, jobs: Sequence[Any], upload: IO[bytes] | None = None
) -> Response:
    request_queue, query = queue_of(http), http.query_params
    model = await request_queue.model(http, query.get("model"), kinds)
    exchange = request_queue.order(http, model, jobs, partials="partials" in query)
    return StreamingResponse(_lines(exchange, upload), media_type="application/x-ndjson")


async def _jobs(http: Request, make: Callable[[dict[str, Any]], Any]) -> list[Any]:
    queue_of(http).require_room()
    lines = (await http.body()).split(b"\n", MOST_TEXTS + 1)
    if len(lines) > MOST_TEXTS + 1:
        raise Failure("invalid_input", f"a request holds at most {MOST_TEXTS} jobs")
    return [make(json_object(line, "a job")) for line in lines if line]


@routes.post("/generate")
async def generations(http: Request) -> Response:
    return await _stream(http, GENERATE.kinds, await _jobs(http, request_of))


@routes.post("/embed")
async def vectors(http: Request) -> Response:
    return await _stream(http, EMBED.kinds, await _jobs(http, EmbeddingRequest.of))


@routes.post("/transcribe")
async def transcripts(http: Request) -> Response:
    """The body is the recording, and its settings are in the query."""
    queue_of(http).require_room()
    if (settings := http.query_params.get("options")) is None:
        return await _stream(http, ("speech",), [])
    options = SpeechOptions.of(json_object(settings, "options"))
    audio = tempfile.TemporaryFile()  # noqa: SIM115  (it outlives this function)
    async for chunk in http.stream():
        audio.write(chunk)
    audio.seek(0)
    return await _stream(http, ("speech",), [SpeechRequest(audio, options)], audio)
