"""The messages of a conversation, checked and in the form that chat templates take."""

import json
from itertools import groupby
from typing import Literal, NotRequired, TypedDict

import orjson

from mlxk.core.errors import Failure
from mlxk.engine.text.message_fields import check_fields

_ROLES = {"system": "system", "developer": "system"} | {r: r for r in ("user", "assistant", "tool")}
_READ = ("content", "name", "tool_call_id", "tool_calls", "reasoning", "reasoning_content")


class FunctionCall(TypedDict):
    name: str
    arguments: dict[str, object]


class ToolCall(TypedDict):
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: FunctionCall


class Message(TypedDict):
    """One turn. `images` and `audio` say how many of the request's files belong to it."""

    role: str
    content: str
    name: NotRequired[str]
    tool_call_id: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    reasoning_content: NotRequired[str]
    thinking: NotRequired[str]
    images: NotRequired[int]
    audio: NotRequired[int]


def checked_messages(value: object) -> list[Message]:
    """Check a list of messages in OpenAI's form, and keep the fields that templates read."""
    if not isinstance(value, list) or not value:
        raise Failure("invalid_input", "messages must be a list of {role, content}, not empty")
    return [_message(message) for message in value]


def _message(given: object) -> Message:
    if not isinstance(given, dict) or str(given.get("role")) not in _ROLES:
        raise Failure("invalid_input", "a message needs a role: system, user, assistant or tool")
    content, calls = given.get("content"), given.get("tool_calls")
    reasoning = given.get("reasoning_content") or given.get("reasoning")
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        for part in content:
            check_fields(part, "text part", "text")
        content = "\n".join(part["text"] for part in content)
    check_fields(given | {"content": content}, "message", *_READ)
    if not isinstance(content, str) and not (content is None and (calls or reasoning)):
        parts = content if isinstance(content, list) else [content]
        has_image = any(
            "image" in str(part.get("type")) for part in parts if isinstance(part, dict)
        )
        remedy = "; a job lists its image files under images" if has_image else ""
        raise Failure("invalid_input", f"a message's content must be text{remedy}")
    message: Message = {"role": _ROLES[given["role"]], "content": content or ""}
    for key in ("name", "tool_call_id"):
        if given.get(key):
            message[key] = given[key]
    if isinstance(reasoning, str) and message["role"] == "assistant":
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = _tool_calls(calls)
    return message


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _tool_calls(calls: list[ToolCall]) -> list[ToolCall]:
    try:
        return [{**call, "function": _with_parsed_arguments(call["function"])} for call in calls]
    except (TypeError, KeyError, ValueError):
        message = "tool_calls must be a list of {function: {name, arguments}} with JSON arguments"
        raise Failure("invalid_input", message) from None


def _with_parsed_arguments(function: FunctionCall) -> FunctionCall:
    """OpenAI's clients send the arguments as a JSON string, and templates take the object."""
    arguments: object = function["arguments"]
    if isinstance(arguments, str):
        return {**function, "arguments": json.loads(arguments or "{}")}
    return function


def with_results_in_order(messages: list[Message]) -> list[Message]:
    """Most templates show no ids, so a model matches a tool's result to its call by the order."""
    ordered: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message["role"] == "tool"):
        run = list(group)
        ids = [call.get("id") for call in ordered[-1].get("tool_calls", ())] if ordered else []
        # Files are matched to their messages by the order too.
        has_files = any(message.get("images") or message.get("audio") for message in run)
        named = [message.get("tool_call_id") for message in run]
        if is_result and not has_files and named != ids and all(id in ids for id in named):
            run.sort(key=lambda message: ids.index(message.get("tool_call_id")))
        for id, result in zip(ids, run if is_result else (), strict=False):
            if (other := result.get("tool_call_id")) and other != id and other in ids:
                cause = f"the result of the call {other} would be read as that of {id}"
                raise Failure("invalid_input", f"{cause}; give each call one result, in order")
        ordered += run
    return ordered


def with_text_arguments(call: ToolCall) -> dict[str, object]:
    """A call in OpenAI's form."""
    return {**call, "function": {**call["function"], "arguments": arguments_text(call)}}


def arguments_text(call: ToolCall) -> str:
    return orjson.dumps(call["function"]["arguments"]).decode()
