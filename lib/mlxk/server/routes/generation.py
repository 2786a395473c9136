"""Runs the jobs of any of the text APIs, and sends the reply whole or as server-sent events."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Protocol

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.tasks import GENERATE
from mlxk.engine.text.request import Candidate, Completion, Delta, GenerationRequest, TokenLogprob
from mlxk.server.errors import json_response, server_sent_event
from mlxk.server.parameters import one_of
from mlxk.server.request_queue import queue_of


class Reply(Protocol):
    """The shape that one API gives to the answers of one request."""

    def whole(self, answers: list[Completion]) -> object:
        """The body of a reply that is not streamed."""

    def chunks(self, index: int, event: Delta | Completion) -> Iterator[bytes]:
        """What to stream for the next event of the job with this index."""

    def failed(self, failure: Failure) -> bytes:
        """What ends a stream after an error."""


async def respond(
    http: Request,
    body: Mapping[str, object],
    jobs: list[GenerationRequest],
    make_reply: Callable[[ModelFolder, str], Reply],
) -> Response:
    """`body` is a chat or completion body. `make_reply` takes the model and the request's id."""
    is_streamed = one_of(body, "stream", False, True)
    most_calls = None if one_of(body, "parallel_tool_calls", True, False) else 1
    queue = queue_of(http)
    model = await queue.model(http, body.get("model"), GENERATE)
    reply = make_reply(model, http.state.log["request_id"])
    events = queue.submit(http, GENERATE, model, jobs, partials=is_streamed).events()

    def limited(answer: Completion) -> Completion:
        return answer._replace(tool_calls=answer.tool_calls[:most_calls])

    if not is_streamed:
        answers = {i: limited(event) async for i, event in events if isinstance(event, Completion)}
        return json_response(reply.whole([answers[index] for index in sorted(answers)]))
    first = await anext(events)  # A failure before the first token still gets its status.

    async def stream() -> AsyncIterator[bytes]:
        pair: tuple[int, Delta | Completion] | None = first
        try:
            while pair:
                index, event = pair
                event = limited(event) if isinstance(event, Completion) else event
                yield b"".join(reply.chunks(index, event))
                pair = await anext(events, None)
        except Failure as failure:
            yield reply.failed(failure)

    return StreamingResponse(stream(), media_type="text/event-stream")


def named_event(kind: str, **fields: object) -> bytes:
    """An event of the Responses or the Messages API, which give its type twice."""
    return f"event: {kind}\n".encode() + server_sent_event({"type": kind, **fields})


def openai_logprobs(logprobs: list[TokenLogprob]) -> list[dict[str, object]]:
    return [
        _candidate(entry) | {"top_logprobs": list(map(_candidate, entry["top"]))}
        for entry in logprobs
    ]


def _candidate(candidate: Candidate) -> dict[str, object]:
    """A token that is only part of a character has no text from which to give its bytes."""
    token = candidate["token"]
    encoded = None if "\ufffd" in token else list(token.encode())
    return {"token": token, "logprob": candidate["logprob"], "bytes": encoded}
