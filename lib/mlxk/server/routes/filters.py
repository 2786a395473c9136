"""The routes behind --server. Jobs come as lines of JSON; without any, the model is only loaded."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from typing import IO, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from mlxk.core.errors import Failure
from mlxk.engine import wire
from mlxk.engine.embedding.request import EmbeddingRequest, RerankRequest
from mlxk.engine.speech.transcript import SpeechOptions, SpeechRequest
from mlxk.engine.tasks import EMBED, GENERATE, RERANK, TRANSCRIBE, Task
from mlxk.engine.text.request import request_of
from mlxk.server.model_worker import WHOLE
from mlxk.server.parameters import json_object
from mlxk.server.request_queue import ResponseStream, queue_of
from mlxk.server.routes.embeddings import MOST_TEXTS

Job = TypeVar("Job")
Result = TypeVar("Result")

routes = APIRouter(prefix=wire.ROUTES)

_PULSE_SECONDS = 15
_NDJSON = "application/x-ndjson"


async def _lines(stream: ResponseStream[Result], upload: IO[bytes] | None) -> AsyncIterator[bytes]:
    try:
        while not stream.is_over:
            try:
                async with asyncio.timeout(_PULSE_SECONDS):
                    line = wire.encode(*await stream.next())
            except TimeoutError:
                line = b"\n"  # This tells the client that the server is still at work.
            yield line
    finally:
        if upload:
            upload.close()


async def _run(
    http: Request, task: Task[Job, Result], jobs: Sequence[Job], upload: IO[bytes] | None = None
) -> Response:
    request_queue, query = queue_of(http), http.query_params
    model = await request_queue.model(http, query.get("model"), task)
    if "identify" in query:
        ready = wire.Ready.of(model, request_queue.pool.options.for_model(model))
        return Response(wire.encode(WHOLE, ready), media_type=_NDJSON)
    stream = request_queue.submit(http, task, model, jobs, partials="partials" in query)
    return StreamingResponse(_lines(stream, upload), media_type=_NDJSON)


async def _jobs(http: Request, make: Callable[[dict[str, object]], Job]) -> list[Job]:
    queue_of(http).require_room()
    lines = (await http.body()).split(b"\n", MOST_TEXTS + 1)
    if len(lines) > MOST_TEXTS + 1:
        raise Failure("invalid_input", f"a request holds at most {MOST_TEXTS} jobs")
    return [make(json_object(line, "a job")) for line in lines if line]


@routes.post("/generate")
async def generate(http: Request) -> Response:
    return await _run(http, GENERATE, await _jobs(http, request_of))


@routes.post("/embed")
async def embed(http: Request) -> Response:
    return await _run(http, EMBED, await _jobs(http, EmbeddingRequest.of))


@routes.post("/rerank")
async def rerank(http: Request) -> Response:
    return await _run(http, RERANK, await _jobs(http, RerankRequest.of))


@routes.post("/transcribe")
async def transcribe(http: Request) -> Response:
    """The body is the recording, and its settings are in the query."""
    queue_of(http).require_room()
    if (settings := http.query_params.get("options")) is None:
        return await _run(http, TRANSCRIBE, [])
    options = SpeechOptions.of(json_object(settings, "options"))
    audio = tempfile.TemporaryFile()  # noqa: SIM115  (it outlives this function)
    async for chunk in http.stream():
        audio.write(chunk)
    audio.seek(0)
    return await _run(http, TRANSCRIBE, [SpeechRequest(audio, options)], audio)
