"""OpenAI's /v1/responses. Nothing is stored, so each request holds its whole conversation."""

import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from fastapi import APIRouter, Request, Response

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.text.messages import ToolCall, arguments_text
from mlxk.engine.text.request import Completion, Delta, TokenLogprob
from mlxk.server.parameters import json_body
from mlxk.server.routes.chat_request import chat_requests
from mlxk.server.routes.generation import named_event, openai_logprobs, respond
from mlxk.server.routes.responses_request import chat_body

routes = APIRouter()

_ECHOED: dict[str, object] = {
    **dict.fromkeys(("instructions", "max_output_tokens", "metadata", "reasoning", "text")),
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "temperature": 0,
    "top_p": 1,
}
"""A response repeats these parameters, and here are their defaults."""


@dataclass
class _TextItem:
    """An output item of reasoning or of the answer, with its one content part."""

    id: str
    is_reasoning: bool
    text: str = ""
    logprobs: list[TokenLogprob] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return "reasoning_text" if self.is_reasoning else "output_text"

    def part(self) -> dict[str, object]:
        part: dict[str, object] = {"type": self.kind, "text": self.text}
        if self.is_reasoning:
            return part
        return part | {"annotations": [], "logprobs": openai_logprobs(self.logprobs)}

    def item(self, status: str) -> dict[str, object]:
        content = [] if status == "in_progress" else [self.part()]
        item: dict[str, object] = {"id": self.id, "status": status, "content": content}
        if self.is_reasoning:
            return item | {"type": "reasoning", "summary": []}
        return item | {"type": "message", "role": "assistant"}


class _Output:
    """Builds a response's output items, and gives the events that stream them."""

    def __init__(self, id: str) -> None:
        self.items: list[dict[str, object]] = []
        self._id, self._numbers = id, itertools.count()
        self._open: _TextItem | None = None
        self._logprobs: list[TokenLogprob] = []  # of tokens whose text is still held back

    def add(self, delta: Delta) -> Iterator[bytes]:
        self._logprobs += delta.logprobs or ()
        yield from self._write(delta.reasoning, is_reasoning=True)
        yield from self._write(delta.text, is_reasoning=False)

    def finish(self, status: str, calls: list[ToolCall]) -> Iterator[bytes]:
        if not (self._open or self.items or calls):
            yield from self._begin(is_reasoning=False)
        yield from self._close(status)
        for call in calls:
            yield from self._call(call)

    def event(self, kind: str, **fields: object) -> bytes:
        return named_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)

    def _item_event(self, kind: str, **fields: object) -> bytes:
        return self.event(kind, output_index=len(self.items), **fields)

    def _part_event(self, item: _TextItem, kind: str, **fields: object) -> bytes:
        return self._item_event(kind, item_id=item.id, content_index=0, **fields)

    def _begin(self, *, is_reasoning: bool) -> Iterator[bytes]:
        id = f"{'rs' if is_reasoning else 'msg'}_{self._id}_{len(self.items)}"
        item = self._open = _TextItem(id, is_reasoning)
        yield self._item_event("output_item.added", item=item.item("in_progress"))
        yield self._part_event(item, "content_part.added", part=item.part())

    def _write(self, text: str, *, is_reasoning: bool) -> Iterator[bytes]:
        if text and not (self._open and self._open.is_reasoning == is_reasoning):
            yield from self._close("completed")
            yield from self._begin(is_reasoning=is_reasoning)
        if text and (item := self._open):
            new: list[TokenLogprob] = []
            if not is_reasoning:
                new, self._logprobs = self._logprobs, []
            item.text += text
            item.logprobs += new
            logprobs = openai_logprobs(new)
            yield self._part_event(item, f"{item.kind}.delta", delta=text, logprobs=logprobs)

    def _close(self, status: str) -> Iterator[bytes]:
        if item := self._open:
            logprobs = openai_logprobs(item.logprobs)
            yield self._part_event(item, f"{item.kind}.done", text=item.text, logprobs=logprobs)
            yield self._part_event(item, "content_part.done", part=item.part())
            yield self._item_event("output_item.done", item=item.item(status))
            self.items.append(item.item(status))
            self._open = None

    def _call(self, call: ToolCall) -> Iterator[bytes]:
        id, arguments = f"fc_{self._id}_{len(self.items)}", arguments_text(call)
        name = call["function"]["name"]
        item = {"id": id, "type": "function_call", "call_id": call["id"], "name": name}
        done: dict[str, object] = {**item, "arguments": arguments, "status": "completed"}
        begun = {**item, "arguments": "", "status": "in_progress"}
        yield self._item_event("output_item.added", item=begun)
        yield self._item_event("function_call_arguments.delta", item_id=id, delta=arguments)
        yield self._item_event("function_call_arguments.done", item_id=id, arguments=arguments)
        yield self._item_event("output_item.done", item=done)
        self.items.append(done)


class _Reply:
    """A reply that is not streamed is built from the same events as one that is."""

    def __init__(self, body: Mapping[str, object], model: ModelFolder, id: str) -> None:
        self._output = _Output(id)
        self._response = {name: body.get(name, default) for name, default in _ECHOED.items()} | {
            "id": f"resp_{id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model.name,
            "status": "in_progress",
            "output": self._output.items,
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
        }
        self._has_begun = False

    def whole(self, answers: list[Completion]) -> object:
        (answer,) = answers
        for event in (Delta(answer.text, answer.reasoning, answer.logprobs), answer):
            list(self.chunks(0, event))
        return self._response

    def chunks(self, index: int, event: Delta | Completion) -> Iterator[bytes]:
        if not self._has_begun:
            self._has_begun = True
            yield self._output.event("created", response=self._response)
            yield self._output.event("in_progress", response=self._response)
        if isinstance(event, Delta):
            yield from self._output.add(event)
            return
        status = "incomplete" if event.finish_reason == "length" else "completed"
        yield from self._output.finish(status, event.tool_calls)
        self._response |= {"status": status, "usage": _usage(event)}
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._output.event(status, response=self._response)

    def failed(self, failure: Failure) -> bytes:
        error = {"code": "server_error", "message": failure.message}
        return self._output.event(
            "failed", response=self._response | {"status": "failed", "error": error}
        )


def _usage(answer: Completion) -> dict[str, object]:
    return {
        "input_tokens": answer.prompt_tokens,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": answer.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": answer.prompt_tokens + answer.completion_tokens,
    }


@routes.post("/v1/responses")
async def responses(http: Request) -> Response:
    chat = chat_body(body := await json_body(http))
    return await respond(http, chat, chat_requests(chat), partial(_Reply, body))
