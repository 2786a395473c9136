"""Applies a chat template so that every message, and the tools, reach the model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from mlxk.core.errors import Failure
from mlxk.engine.text.messages import Message

Render = Callable[..., object]

_PROBE = "7310582946{:06}"


def render(template: Render, messages: list[Message], tool_names: list[str]) -> str:
    """A system message that the template drops or rejects opens the next user turn."""
    try:
        prompt = str(template(messages))
    except Exception as error:  # a template is a program, and can raise anything
        if moved := _moved(messages, 0):
            return render(template, moved, tool_names)
        message = f"the model's chat template rejects these messages: {error}"
        raise Failure("invalid_input", message) from error
    if not (dropped := _dropped(template, messages)):
        has_system = messages[0]["role"] == "system"
        return prompt if has_system else _showing_tools(template, messages, tool_names, prompt)
    if moved := _moved(messages, dropped[0]):
        return render(template, moved, tool_names)

    def in_parts(turns: Sequence[Mapping[str, object]]) -> object:
        return template([{**m, "content": [{"type": "text", "text": m["content"]}]} for m in turns])

    if messages[dropped[0]]["role"] == "user":  # Llama Guard's template reads only content parts.
        with suppress(Exception):
            if in_parts(messages) != prompt and not _dropped(in_parts, messages):
                return str(in_parts(messages))
    which = f"message {dropped[0] + 1}, of the role {messages[dropped[0]]['role']}"
    message = f"the model's chat template leaves out {which}; send it in the last user message"
    raise Failure("unsupported_model", f"{message}, or use another model")


def _dropped(template: Render, messages: list[Message]) -> list[int]:
    """The places of the messages that are left out. A template may edit a text, but not digits.

    Many templates show a turn's tool calls in place of its text.
    """
    probes = {
        place: _PROBE.format(place)
        for place, message in enumerate(messages)
        if message["content"].strip() and "tool_calls" not in message
    }
    probed = [{**m, "content": probes.get(n, m["content"])} for n, m in enumerate(messages)]
    try:
        prompt = str(template(probed))
    except Exception:  # It takes only certain texts, so it reads them.
        return []
    return [place for place, probe in probes.items() if probe not in prompt]


def _moved(messages: list[Message], place: int) -> list[Message] | None:
    """The messages with the one at `place` joined to the next, if it is a system message."""
    roles = [message["role"] for message in messages[place : place + 2]]
    if roles not in (["system", "user"], ["system", "system"]):
        return None
    system, following, *rest = messages[place:]
    joined: Message = {**following, "content": f"{system['content']}\n\n{following['content']}"}
    return [*messages[:place], joined, *rest]


def _showing_tools(template: Render, messages: list[Message], names: list[str], prompt: str) -> str:
    """DeepSeek's template lists the tools only if there is a system message to put them in."""
    if all(f'"{name}"' in prompt for name in names):
        return prompt
    with suppress(Exception):
        with_system = str(template([{"role": "system", "content": ""}, *messages]))
        if with_system.count(names[0]) > prompt.count(names[0]):
            return with_system
    return prompt
