"""OpenAI's /v1/chat/completions and /v1/completions."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from fastapi import APIRouter, Request, Response

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.text.messages import with_text_arguments
from mlxk.engine.text.request import Completion, Delta
from mlxk.server.errors import bad, error_body, server_sent_event
from mlxk.server.parameters import json_body
from mlxk.server.routes import chat_request
from mlxk.server.routes.chat_request import present
from mlxk.server.routes.generation import openai_logprobs, respond

routes = APIRouter()


class _TextReply:
    """The reply to a request for `count` answers. A chat's reply differs only in its choices."""

    id_prefix, kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def __init__(self, body: Mapping[str, object], count: int, model: ModelFolder, id: str) -> None:
        self._head = {
            "id": self.id_prefix + id,
            "object": self.chunk_kind if body.get("stream") else self.kind,
            "created": int(time.time()),
            "model": model.name,
            "system_fingerprint": model.hash,
        }
        self._count, self._per_prompt = count, chat_request.answers_per_prompt(body)
        self._streams_usage = _streams_usage(body)
        self._answers: dict[int, Completion] = {}
        self._begun: set[int] = set()
        self._offsets = Counter[int]()

    def whole(self, answers: list[Completion]) -> object:
        self._answers = dict(enumerate(answers))
        choices = [
            {"index": index, **self.choice(index, answer), "finish_reason": answer.finish_reason}
            for index, answer in enumerate(answers)
        ]
        return {**self._head, "choices": choices, "usage": self._usage()}

    def chunks(self, index: int, event: Delta | Completion) -> Iterator[bytes]:
        reason = None
        if isinstance(event, Completion):
            self._answers[index], reason = event, event.finish_reason
        choice = {"index": index, **self.streamed_choice(index, event), "finish_reason": reason}
        self._begun.add(index)
        yield server_sent_event({**self._head, "choices": [choice]})
        if len(self._answers) == self._count:
            if self._streams_usage:
                yield server_sent_event({**self._head, "choices": [], "usage": self._usage()})
            yield b"data: [DONE]\n\n"

    def failed(self, failure: Failure) -> bytes:
        return server_sent_event(error_body(failure))

    def choice(self, index: int, answer: Delta | Completion) -> dict[str, object]:
        if (entries := answer.logprobs) is None:
            return {"text": answer.text, "logprobs": None}
        offsets = []
        for entry in entries:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(entry["token"])
        logprobs = {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [{c["token"]: c["logprob"] for c in (*e["top"], e)} for e in entries],
            "text_offset": offsets,
        }
        return {"text": answer.text, "logprobs": logprobs}

    def streamed_choice(self, index: int, event: Delta | Completion) -> dict[str, object]:
        return self.choice(index, event if isinstance(event, Delta) else Delta())

    def _usage(self) -> dict[str, object]:
        firsts = [answer for index, answer in self._answers.items() if not index % self._per_prompt]
        prompt = sum(answer.prompt_tokens for answer in firsts)
        written = sum(answer.completion_tokens for answer in self._answers.values())
        reasoned = sum(answer.reasoning_tokens for answer in self._answers.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": sum(a.cached_tokens for a in firsts)},
            "completion_tokens_details": {"reasoning_tokens": reasoned},
        }


class _ChatReply(_TextReply):
    id_prefix, kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def choice(self, index: int, answer: Delta | Completion) -> dict[str, object]:
        calls = _calls(answer)
        message = {"role": "assistant", "content": answer.text or (None if calls else "")}
        more = present(reasoning_content=answer.reasoning or None, tool_calls=calls or None)
        return {"message": message | more, "logprobs": _logprobs(answer)}

    def streamed_choice(self, index: int, event: Delta | Completion) -> dict[str, object]:
        part = event if isinstance(event, Delta) else Delta()
        calls = [call | {"index": number} for number, call in enumerate(_calls(event))]
        opening = {} if index in self._begun else {"role": "assistant", "content": ""}
        delta = present(
            content=part.text or None,
            reasoning_content=part.reasoning or None,
            tool_calls=calls or None,
        )
        return {"delta": opening | delta, "logprobs": _logprobs(part)}


def _calls(event: Delta | Completion) -> list[dict[str, object]]:
    return [] if isinstance(event, Delta) else list(map(with_text_arguments, event.tool_calls))


def _logprobs(event: Delta | Completion) -> object:
    return None if event.logprobs is None else {"content": openai_logprobs(event.logprobs)}


def _streams_usage(body: Mapping[str, object]) -> bool:
    options, known = body.get("stream_options", {}), ("include_usage", "include_obfuscation")
    if not isinstance(options, dict) or any(v for k, v in options.items() if k not in known):
        raise bad("stream_options", "can only have include_usage")
    return bool(options.get("include_usage"))


@routes.post("/v1/chat/completions")
async def chat_completions(http: Request) -> Response:
    jobs = chat_request.chat_requests(body := await json_body(http))
    return await respond(http, body, jobs, partial(_ChatReply, body, len(jobs)))


@routes.post("/v1/completions")
async def completions(http: Request) -> Response:
    jobs = chat_request.completion_requests(body := await json_body(http))
    return await respond(http, body, jobs, partial(_TextReply, body, len(jobs)))
