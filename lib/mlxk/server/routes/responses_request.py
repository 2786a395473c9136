"""Rewrites a body of OpenAI's Responses API as a chat body."""

from collections.abc import Mapping

from mlxk.engine.text.message_fields import check_fields
from mlxk.server.errors import bad
from mlxk.server.parameters import refuse_others
from mlxk.server.routes.chat_request import objects, option_group, present
from mlxk.server.routes.schemas import refuse_misplaced

_SAME = ("model", "stream", "temperature", "top_p", "parallel_tool_calls")
_REWRITTEN = (
    *("input", "instructions", "max_output_tokens", "tools", "tool_choice", "text", "reasoning"),
    *("include", "top_logprobs"),
)
# `max_tool_calls` bounds only the tools that OpenAI runs itself.
_WITHOUT_EFFECT = ("stream_options", "max_tool_calls", "client_metadata")
_STATELESS = "cannot be used, as this server stores nothing; send the whole conversation as input"


def chat_body(body: Mapping[str, object]) -> dict[str, object]:
    for name in ("previous_response_id", "conversation"):
        if name in body:
            raise bad(name, _STATELESS)
    neutral = {"truncation": "disabled", "background": False}
    refuse_others(body, (*_SAME, *_REWRITTEN, *_WITHOUT_EFFECT), neutral)
    text = option_group(body, "text", ("format",), {"verbosity": "medium"})
    summaries = ("summary", "generate_summary")  # The reasoning is always given whole.
    reasoning = option_group(body, "reasoning", ("effort", *summaries), {"context": "auto"})
    include, tool_choice = body.get("include"), body.get("tool_choice")
    includes_logprobs = isinstance(include, list) and "message.output_text.logprobs" in include
    return {name: body[name] for name in _SAME if name in body} | present(
        messages=_messages(body),
        max_tokens=body.get("max_output_tokens"),
        tools=[_tool(tool) for tool in objects(body.get("tools", []), "tools")],
        tool_choice=_tool(tool_choice) if isinstance(tool_choice, dict) else tool_choice,
        response_format=_response_format(text.get("format")),
        reasoning_effort=reasoning.get("effort"),
        logprobs=includes_logprobs or bool(body.get("top_logprobs")),
        top_logprobs=body.get("top_logprobs"),
    )


def _tool(tool: dict[str, object]) -> dict[str, object]:
    if (kind := tool.get("type")) != "function":
        raise bad("tools", f"can only be functions on this server, not {kind!s:.40}")
    names = ("name", "description", "parameters", "strict")
    function = present(**{name: tool.get(name) for name in names})
    refuse_misplaced(tool | {"function": function}, 'call it "parameters"')
    return {"type": "function", "function": function}


def _response_format(given: object) -> object:
    if isinstance(given, dict) and given.get("type") == "json_schema":
        return {"type": "json_schema", "json_schema": given}
    return given


def _messages(body: Mapping[str, object]) -> list[dict[str, object]]:
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    messages: list[dict[str, object]] = []
    if instructions := body.get("instructions"):
        messages.append({"role": "system", "content": _parts(instructions)})
    for message in map(_message, objects(items, "input")):
        # Reasoning, text and calls are items of their own here, and one turn to a chat template.
        role = message["role"]
        if messages and messages[-1]["role"] == role and role in ("assistant", "system"):
            for key, value in message.items():
                before = messages[-1].get(key)
                if isinstance(before, list) and isinstance(value, list):
                    value = before + value
                messages[-1][key] = value
        else:
            messages.append(message)
    return messages


def _message(item: dict[str, object]) -> dict[str, object]:
    match kind := item.get("type", "message"):
        case "message":
            check_fields(item, "message", "content")
            role = "system" if item.get("role") == "developer" else item.get("role")
            return {"role": role, "content": _parts(item.get("content"))}
        case "reasoning":
            check_fields(item, "reasoning item", "content", "summary", "encrypted_content")
            parts = objects(item.get("content") or item.get("summary") or [], "content")
            reasoning = "\n".join(str(part.get("text", "")) for part in parts)
            return {"role": "assistant", "content": [], "reasoning_content": reasoning}
        case "function_call":
            check_fields(item, "function_call", "arguments", "name", "call_id")
            function = {"name": item.get("name"), "arguments": item.get("arguments")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            return {"role": "assistant", "content": [], "tool_calls": [call]}
        case "function_call_output":
            check_fields(item, "function_call_output", "output", "call_id", "name")
            content = _parts(item.get("output"))
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": content}
        case "item_reference":
            raise bad("item_reference", _STATELESS)
    raise bad("input", f"can hold messages, reasoning and function calls, not {kind!s:.40}")


def _parts(content: object) -> list[dict[str, object]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return list(map(_part, objects(content, "content")))


def _part(part: dict[str, object]) -> dict[str, object]:
    if part.get("type") in ("input_text", "output_text"):
        return part | {"type": "text"}
    if part.get("type") == "input_image":
        check_fields(part, "picture", "image_url", "detail")
        source = {"url": part.get("image_url"), "detail": part.get("detail")}
        return {"type": "image_url", "image_url": source}
    return part  # `input_audio` is the same in a chat, which also refuses the other kinds
