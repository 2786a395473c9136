"""Rewrites a body of Anthropic's Messages API as a chat body."""

import re
from collections.abc import Iterator, Mapping

from mlxk.engine.text.message_fields import check_fields
from mlxk.server.errors import bad
from mlxk.server.parameters import refuse_others
from mlxk.server.routes.chat_request import objects, option_group, present
from mlxk.server.routes.schemas import refuse_misplaced

_SAME = ("model", "stream", "max_tokens", "temperature", "top_p", "top_k")
_REWRITTEN = (
    *("messages", "system", "stop_sequences", "tools", "tool_choice", "thinking"),
    "output_config",
)
_WITHOUT_EFFECT = ("speed", "cache_control", "inference_geo")
_NEUTRAL = {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}}
_EFFORT_BY_BUDGET = ((4096, "low"), (16384, "medium"))
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
"""Claude Code starts its system prompt with this. It varies, so no prefix would ever be reused."""


def chat_body(body: Mapping[str, object]) -> dict[str, object]:
    if "thread" in body:  # By this code, Anthropic's tool runner knows to go on without one.
        problem = "is not supported, since this server stores nothing; send all the messages"
        raise bad("thread", problem).about(error_code="thread_unsupported_request")
    refuse_others(body, (*_SAME, *_REWRITTEN, *_WITHOUT_EFFECT), _NEUTRAL)
    config = option_group(body, "output_config", ("effort", "format"), {})
    messages = [m for turn in objects(body.get("messages"), "messages") for m in _messages(turn)]
    if messages and messages[-1]["role"] == "assistant":
        raise bad(
            "messages", "must end with the user's turn; this server cannot continue an answer"
        )
    if system := list(_system_parts(body.get("system") or [])):
        messages.insert(0, {"role": "system", "content": system})
    form = config.get("format")
    return (
        {name: body[name] for name in _SAME if name in body}
        | _tool_choice(body.get("tool_choice", {"type": "auto"}))
        | present(
            messages=messages,
            stop=body.get("stop_sequences"),
            tools=[_tool(tool) for tool in objects(body.get("tools", []), "tools")],
            response_format=form and {"type": "json_schema", "json_schema": form},
            reasoning_effort=_effort(body.get("thinking"), config.get("effort")),
        )
    )


def _system_parts(system: object) -> Iterator[dict[str, object]]:
    for part in _parts(system):
        if not isinstance(text := part.get("text"), str):
            yield part
        elif text := _BILLING_LINE.sub("", text):
            yield part | {"text": text}


def _effort(thinking: object, effort: object) -> object:
    """As at Anthropic, a model thinks only when it is asked to."""
    match thinking:
        case None:
            return effort or "none"
        case {"type": "disabled"}:
            return "none"
        case {"type": "adaptive"}:
            return effort
        case {"type": "enabled", "budget_tokens": int(budget)}:
            return effort or next((e for most, e in _EFFORT_BY_BUDGET if budget < most), "high")
    raise bad("thinking", "must have the type disabled, adaptive, or enabled with budget_tokens")


def _tool(tool: dict[str, object]) -> dict[str, object]:
    if (kind := tool.get("type")) not in (None, "custom"):
        raise bad("tools", f"can only be your own, with an input_schema, not {kind!s:.40}")
    function = present(
        name=tool.get("name"),
        description=tool.get("description"),
        parameters=tool.get("input_schema"),
        strict=tool.get("strict"),
        examples=tool.get("input_examples"),
    )
    refuse_misplaced(tool | {"function": function}, 'call it "input_schema"')
    return {"type": "function", "function": function}


def _tool_choice(given: object) -> dict[str, object]:
    only_one = isinstance(given, dict) and given.get("disable_parallel_tool_use")
    choice: object
    match given:
        case {"type": "auto" | "none" as kind}:
            choice = kind
        case {"type": "any"}:
            choice = "required"
        case {"type": "tool", "name": name}:
            choice = {"type": "function", "function": {"name": name}}
        case _:
            raise bad("tool_choice", "must have the type auto, any, none, or tool with a name")
    return {"tool_choice": choice, "parallel_tool_calls": not only_one}


def _messages(turn: dict[str, object]) -> Iterator[dict[str, object]]:
    """The results of tools are blocks of a user's turn here, and turns of their own in a chat."""
    check_fields(turn, "message", "content")
    parts, calls, thoughts = [], [], []
    for block in _blocks(turn.get("content")):
        match block.get("type"):
            case "tool_result":
                check_fields(block, "tool_result", "content", "tool_use_id", "is_error")
                content = _parts(block.get("content") or "")
                content = [*_parts("Error:"), *content] if block.get("is_error") else content
                yield {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": content}
            case "tool_use":
                check_fields(block, "tool_use", "input", "name")
                function = {"name": block.get("name"), "arguments": block.get("input")}
                calls.append({"id": block.get("id"), "type": "function", "function": function})
            case "thinking" | "redacted_thinking":
                check_fields(block, "thinking block", "thinking", "signature", "data")
                thoughts.append(str(block.get("thinking", "")))
            case _:
                parts.append(_part(block))
    if parts or calls or thoughts:
        more = {"tool_calls": calls, "reasoning_content": "\n".join(thoughts)}
        yield {"role": turn.get("role"), "content": parts, **more}


def _blocks(content: object) -> list[dict[str, object]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return objects(content, "content")


def _parts(content: object) -> list[dict[str, object]]:
    return list(map(_part, _blocks(content)))


def _part(block: dict[str, object]) -> dict[str, object]:
    match block:
        case {"type": "text"}:
            return block
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            check_fields(block, "picture", "source")
            return {"type": "image_url", "image_url": f"data:;base64,{data}"}
    kind = block.get("type")
    raise bad("content", f"can hold text, base64 images and tool blocks, not this {kind!s:.40}")
