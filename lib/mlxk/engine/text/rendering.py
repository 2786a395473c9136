"""Applies a chat template so that every message, earlier call and tool reaches the model."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from jinja2 import TemplateSyntaxError

from mlxk.core.errors import Failure
from mlxk.engine.text.messages import Message, ToolCall

Template = Callable[..., object]
"""Takes messages and the template's variables, and returns the prompt."""

Rewrite = Callable[[list[Message]], list[Message] | list[Mapping[str, object]]]

_PROBE = "7310582946{:06}{:04}"


def render(template: Template, messages: list[Message], tool_names: list[str]) -> str:
    """Messages that the template drops or rejects are given a form that it takes, or refused."""
    try:
        prompt = str(template(messages))
    except TemplateSyntaxError as error:
        message = f"the model's chat template cannot be parsed ({error}); run mlxk-health --deep"
        raise Failure("unsupported_model", message) from error
    except Exception as error:  # a template is a program, and can raise anything
        if (single := _one_call_a_turn(messages)) != messages:
            with suppress(Failure):
                return render(template, single, tool_names)
        if moved := _moved(messages, 0):
            return render(template, moved, tool_names)
        message = f"the model's chat template rejects these messages: {error}"
        raise Failure("invalid_input", message) from error
    if (place := _first_dropped(template, messages)) is None:
        return _showing_tools(template, messages, tool_names, prompt)
    if moved := _moved(messages, place):
        return render(template, moved, tool_names)
    has_calls = "tool_calls" in messages[place]
    for rewrite in (_one_call_a_turn, _calls_alone) if has_calls else (_in_parts,):
        with suppress(Exception):
            adapted = partial(_rewritten, template, rewrite)
            if _first_dropped(adapted, messages) is None:
                return _showing_tools(adapted, messages, tool_names, str(adapted(messages)))
    what = "the tool calls" if has_calls else f"the {messages[place]['role']} text"
    message = f"the model's chat template leaves out {what} of message {place + 1}"
    remedy = "send it in the last user message" if messages[1:] else "see if it is damaged"
    remedy = "see that a result follows each call" if has_calls else remedy
    raise Failure("unsupported_model", f"{message}; {remedy}, or use another model")


def _first_dropped(template: Template, messages: list[Message]) -> int | None:
    """Put digits in place of each text and call, since a template may edit what was there.

    Many templates show a turn's tool calls in place of its text.
    """
    probes: dict[str, int] = {}

    def probe(place: int, number: int = 0) -> str:
        probes[digits := _PROBE.format(place, number)] = place
        return digits

    def probed(place: int, message: Message) -> Message:
        calls: list[ToolCall] = [
            {**call, "function": {**call["function"], "arguments": {"a": probe(place, number)}}}
            for number, call in enumerate(message.get("tool_calls", ()))
        ]
        if calls:
            return {**message, "tool_calls": calls}
        return {**message, "content": probe(place)} if message["content"].strip() else message

    try:
        prompt = str(template([probed(*pair) for pair in enumerate(messages)]))
    except Exception:  # It takes only certain texts, so it reads them.
        return None
    return next((place for digits, place in probes.items() if digits not in prompt), None)


def _rewritten(
    template: Template, rewrite: Rewrite, messages: list[Message], **more: object
) -> object:
    return template(rewrite(messages), **more)


def _in_parts(messages: list[Message]) -> list[Mapping[str, object]]:
    """Llama Guard's template reads only content parts."""
    return [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]


def _calls_alone(messages: list[Message]) -> list[Mapping[str, object]]:
    """DeepSeek's templates show calls only where the content is null."""
    return [{**m, "content": None} if "tool_calls" in m else m for m in messages]


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """gpt-oss and Llama 3 take one call in a turn, so each is followed by its own result."""
    turns, rest = list[Message](), list(messages)
    while rest:
        turn = rest.pop(0)
        calls = turn.get("tool_calls", [])
        if len(calls) > 1 and [m["role"] for m in rest[: len(calls)]] == ["tool"] * len(calls):
            for call in calls:
                turns += [{**turn, "tool_calls": [call]}, rest.pop(0)]
                turn = {"role": "assistant", "content": ""}
        else:
            turns.append(turn)
    return turns


def _moved(messages: list[Message], place: int) -> list[Message] | None:
    """The messages with the one at `place` joined to the next, if it is a system message."""
    roles = [message["role"] for message in messages[place : place + 2]]
    if roles not in (["system", "user"], ["system", "system"]):
        return None
    system, following, *rest = messages[place:]
    joined: Message = {**following, "content": f"{system['content']}\n\n{following['content']}"}
    return [*messages[:place], joined, *rest]


def _showing_tools(
    template: Template, messages: list[Message], names: list[str], prompt: str
) -> str:
    """Some templates list the tools only with a system message, and some only without one."""
    if not names or _has_tools(template, messages, prompt):
        return prompt
    has_system = messages[0]["role"] == "system"
    empty: Message = {"role": "system", "content": ""}
    others = _moved(messages, 0) if has_system else [empty, *messages]
    with suppress(Exception):
        if others and _has_tools(template, others, other := str(template(others))):
            return other
    if all(f'"{name}"' in prompt for name in names):
        return prompt  # The caller has described them in a message.
    message = "the model's chat template does not show it the tools; describe them in a message"
    raise Failure("unsupported_model", f"{message} as JSON, or use another model")


def _has_tools(template: Template, messages: list[Message], prompt: str) -> bool:
    try:
        return prompt != template(messages, tools=None)
    except Exception:  # It cannot do without them.
        return True
