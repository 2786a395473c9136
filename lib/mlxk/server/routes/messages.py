"""Anthropic's /v1/messages and /v1/messages/count_tokens."""

from collections.abc import Iterator

from fastapi import APIRouter, Request, Response

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.tasks import GENERATE
from mlxk.engine.text.messages import ToolCall, arguments_text
from mlxk.engine.text.request import Completion, Delta
from mlxk.server.errors import error_body, json_response
from mlxk.server.parameters import json_body
from mlxk.server.request_queue import queue_of
from mlxk.server.routes.chat_request import chat_requests
from mlxk.server.routes.generation import named_event, respond
from mlxk.server.routes.messages_request import chat_body

routes = APIRouter()

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class _Reply:
    def __init__(self, model: ModelFolder, id: str) -> None:
        self._head = {
            "id": f"msg_{id}",
            "type": "message",
            "role": "assistant",
            "model": model.name,
        }
        self._has_begun = False
        self._index = -1
        self._open: object = None  # the type of the block that is being streamed

    def whole(self, answers: list[Completion]) -> object:
        (answer,) = answers
        content = [_text_block(kind, text) for kind, text in _texts(answer)]
        content += map(_tool_block, answer.tool_calls)
        return {**self._head, "content": content, **_ending(answer), "usage": _usage(answer)}

    def chunks(self, index: int, event: Delta | Completion) -> Iterator[bytes]:
        if not self._has_begun:
            self._has_begun = True
            # The counts come at the end, where the clients read them again.
            usage = {"input_tokens": 0, "output_tokens": 0}
            empty = {"content": (), "stop_reason": None, "stop_sequence": None, "usage": usage}
            yield named_event("message_start", message={**self._head, **empty})
        if isinstance(event, Delta):
            for kind, text in _texts(event):
                if kind != self._open:
                    yield from self._begin(_text_block(kind, ""))
                yield self._delta({"type": f"{kind}_delta", kind: text})
            return
        for call in event.tool_calls:
            yield from self._begin(_tool_block(call) | {"input": {}})
            yield self._delta({"type": "input_json_delta", "partial_json": arguments_text(call)})
        yield from self._close()
        yield named_event("message_delta", delta=_ending(event), usage=_usage(event))
        yield named_event("message_stop")

    def failed(self, failure: Failure) -> bytes:
        return named_event("error", **error_body(failure))

    def _begin(self, block: dict[str, object]) -> Iterator[bytes]:
        yield from self._close()
        self._index, self._open = self._index + 1, block["type"]
        yield named_event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: dict[str, str]) -> bytes:
        return named_event("content_block_delta", index=self._index, delta=delta)

    def _close(self) -> Iterator[bytes]:
        if self._open:
            yield named_event("content_block_stop", index=self._index)


def _texts(event: Delta | Completion) -> list[tuple[str, str]]:
    texts = (("thinking", event.reasoning), ("text", event.text))
    return [(kind, text) for kind, text in texts if text]


def _text_block(kind: str, text: str) -> dict[str, object]:
    return {"type": kind, kind: text, **({"signature": ""} if kind == "thinking" else {})}


def _tool_block(call: ToolCall) -> dict[str, object]:
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}


def _ending(answer: Completion) -> dict[str, str | None]:
    reason = _STOP_REASONS[answer.finish_reason]
    if reason == "end_turn" and answer.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": answer.stop_string}
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(answer: Completion) -> dict[str, int]:
    """Unlike OpenAI, Anthropic leaves the cached tokens out of `input_tokens`."""
    return {
        "input_tokens": answer.prompt_tokens - answer.cached_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": answer.completion_tokens,
    }


@routes.post("/v1/messages")
async def messages(http: Request) -> Response:
    chat = chat_body(await json_body(http))
    return await respond(http, chat, chat_requests(chat), _Reply)


@routes.post("/v1/messages/count_tokens")
async def count_tokens(http: Request) -> Response:
    """The engine counts, because only its processor knows how many tokens an image takes."""
    chat, queue = chat_body(await json_body(http)), queue_of(http)
    (job,) = chat_requests(chat)
    job = job._replace(settings=job.settings._replace(max_tokens=0))
    model = await queue.model(http, chat.get("model"), GENERATE)
    (answer,) = await queue.submit(http, GENERATE, model, [job]).results()
    assert isinstance(answer, Completion)
    return json_response({"input_tokens": answer.prompt_tokens})
