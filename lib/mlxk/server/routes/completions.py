"""/v1/chat/completions and /v1/completions."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from mlxk.core.errors import Failure
from mlxk.engine.tasks import GENERATE
from mlxk.engine.text.request import Completion, Delta
from mlxk.output.envelope import encode
from mlxk.server.errors import bad, error_body, json_response
from mlxk.server.parameters import json_body, one_of
from mlxk.server.request_queue import queue_of
from mlxk.server.routes import chat_request

routes = APIRouter()


@dataclass(frozen=True)
class _Reply:
    """The shape of one response. `head` has the fields that all its chunks repeat."""

    head: dict[str, Any]
    chat: bool
    answers_per_prompt: int
    most_calls: int | None
    streams_usage: bool

    def whole(self, answers: list[Completion]) -> dict[str, Any]:
        choices = [
            _choice(index, self._message(answer), answer.finish_reason)
            for index, answer in enumerate(answers)
        ]
        return self.head | {"choices": choices, "usage": self._usage(dict(enumerate(answers)))}

    def _message(self, answer: Completion) -> dict[str, Any]:
        if not self.chat:
            return {"text": answer.text}
        calls = self._calls(answer)
        message = {"role": "assistant", "content": answer.text or (None if calls else "")}
        return {"message": message | _present(reasoning_content=answer.reasoning, tool_calls=calls)}

    def _calls(self, answer: Completion) -> list[dict[str, Any]]:
        return [
            call | {"function": call["function"] | {"arguments": _text(call["function"])}}
            for call in answer.tool_calls[: self.most_calls]
        ]

    def _usage(self, answers: dict[int, Completion]) -> dict[str, int]:
        prompt = sum(a.prompt_tokens for i, a in answers.items() if not i % self.answers_per_prompt)
        written = sum(answer.completion_tokens for answer in answers.values())
        total = prompt + written
        return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": total}

    async def stream(
        self, first: tuple[int, Any], later: AsyncIterator[tuple[int, Any]]
    ) -> AsyncIterator[bytes]:
        begun: set[int] = set()
        answers: dict[int, Completion] = {}
        pair: tuple[int, Any] | None = first
        try:
            while pair:
                index, event = pair
                yield _event(self.head | {"choices": [self._chunk(index, event, index in begun)]})
                begun.add(index)
                if isinstance(event, Completion):
                    answers[index] = event
                pair = await anext(later, None)
        except Failure as failure:
            yield _event(error_body(failure))
            return
        if self.streams_usage:
            yield _event(self.head | {"choices": [], "usage": self._usage(answers)})
        yield b"data: [DONE]\n\n"

    def _chunk(self, index: int, event: Delta | Completion, begun: bool) -> dict[str, Any]:
        part = event if isinstance(event, Delta) else Delta()
        reason = None if isinstance(event, Delta) else event.finish_reason
        if not self.chat:
            return _choice(index, {"text": part.text}, reason)
        calls = self._calls(event) if isinstance(event, Completion) else []
        delta = _present(
            content=part.text,
            reasoning_content=part.reasoning,
            tool_calls=[call | {"index": number} for number, call in enumerate(calls)],
        )
        opening = {} if begun else {"role": "assistant", "content": ""}
        return _choice(index, {"delta": opening | delta}, reason)


def _choice(index: int, content: dict[str, Any], reason: str | None) -> dict[str, Any]:
    return {"index": index, **content, "logprobs": None, "finish_reason": reason}


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _text(function: dict[str, Any]) -> str:
    return orjson.dumps(function["arguments"]).decode()


def _event(body: dict[str, Any]) -> bytes:
    return b"data: " + encode(body) + b"\n"


def _streams_usage(body: dict[str, Any]) -> bool:
    options = body.get("stream_options", {})
    if not isinstance(options, dict) or any(v for k, v in options.items() if k != "include_usage"):
        raise bad("stream_options", "can only have include_usage")
    return bool(options.get("include_usage"))


async def _answer(http: Request, *, chat: bool) -> Response:
    body, request_queue = await json_body(http), queue_of(http)
    jobs = (chat_request.chat_requests if chat else chat_request.completion_requests)(body)
    stream = one_of(body, "stream", False, True)
    most_calls = None if one_of(body, "parallel_tool_calls", True, False) else 1
    model = await request_queue.model(http, body.get("model"), GENERATE)
    head = {
        "id": ("chatcmpl-" if chat else "cmpl-") + http.state.log["request_id"],
        "object": "chat.completion" + ".chunk" * stream if chat else "text_completion",
        "created": int(time.time()),
        "model": model.name,
        "system_fingerprint": model.hash,
    }
    reply = _Reply(head, chat, body.get("n", 1), most_calls, _streams_usage(body))
    exchange = request_queue.submit(http, GENERATE, model, jobs, partials=stream)
    if not stream:
        return json_response(reply.whole(await exchange.results()))
    events = exchange.events()
    first = await anext(events)  # what fails before the first token still gets its status
    return StreamingResponse(reply.stream(first, events), media_type="text/event-stream")


@routes.post("/v1/chat/completions")
async def chat_completions(http: Request) -> Response:
    return await _answer(http, chat=True)


@routes.post("/v1/completions")
async def completions(http: Request) -> Response:
    return await _answer(http, chat=False)
