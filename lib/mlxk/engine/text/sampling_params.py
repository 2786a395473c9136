"""The settings of one answer, checked the same way for flags, jobs and HTTP requests."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, TypeGuard

from mlxk.core.errors import Failure


class Function(TypedDict):
    name: str
    description: NotRequired[str]
    parameters: NotRequired[dict[str, object]]
    strict: NotRequired[bool]


class Tool(TypedDict):
    type: Literal["function"]
    function: Function


ToolChoice = Literal["auto", "none", "required"] | Tool
"""A tool here needs only its name, and is the one that the model must call."""

REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
MOST_LOGPROBS = 20


class SamplingParams(NamedTuple):
    """To add a setting, give it a field here and a rule in `_RULES`."""

    max_tokens: int = 2048
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int | None = None
    stop: list[str] | None = None
    schema: dict[str, object] | None = None
    choices: list[str] | None = None
    tools: list[Tool] | None = None
    raw: bool = False
    no_think: bool = False
    max_image_size: int | None = None
    no_tiling: bool = False
    exif_context: bool = False
    logprobs: int | None = None
    tool_choice: ToolChoice = "auto"
    reasoning_effort: str | None = None

    def updated(self, fields: Mapping[str, Any]) -> "SamplingParams":
        """These settings, with those that `fields` names. A null changes nothing."""
        given = {name: value for name in _RULES if (value := fields.get(name)) is not None}
        if isinstance(given.get("stop"), str):
            given["stop"] = [given["stop"]]
        for name, value in given.items():
            accepts, expected = _RULES[name]
            if not accepts(value):
                raise Failure("invalid_input", f"{name} must be {expected}, not {value!r:.80}")
        settings = self._replace(**given)
        if settings.choices and (settings.schema is not None or settings.tools):
            raise Failure("invalid_input", "choices cannot go with a schema or tools; drop one")
        if settings.constrained and settings.stop:
            raise Failure("invalid_input", "stop would cut schema or choices short; drop it")
        if settings.raw and settings.tools:
            raise Failure("invalid_input", "tools need the chat template; drop raw")
        named: dict[str, Function] = {}
        for function in (tool["function"] for tool in given.get("tools", ())):
            if named.setdefault(function["name"], function) != function:
                raise Failure("invalid_input", f"two tools have the name {function['name']:.80}")
        if settings.forces_call and not settings.tools:
            raise Failure("invalid_input", "tool_choice asks for a call, but there are no tools")
        if settings.forces_call and not settings.callable_tools:
            raise Failure("invalid_input", "tool_choice asks for a tool that is not among tools")
        if settings.no_think and settings.reasoning_effort not in (None, "none"):
            raise Failure("invalid_input", "reasoning_effort asks for reasoning; drop no_think")
        return settings

    def changed(self) -> dict[str, object]:
        """The settings that differ from their defaults."""
        defaults = self._field_defaults
        return {name: value for name, value in self._asdict().items() if value != defaults[name]}

    @property
    def constrained(self) -> bool:
        return self.schema is not None or bool(self.choices)

    @property
    def filters_in_vain(self) -> bool:
        """Whether top_p, top_k or min_p is set, though nothing is sampled."""
        return not self.temperature and bool(self.top_p < 1 or self.top_k or self.min_p)

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def is_enforced(self) -> bool:
        """Whether the whole answer is held to a schema, choices or a tool call."""
        return self.constrained or self.forces_call

    @property
    def callable_tools(self) -> list[Tool]:
        """The tools that `tool_choice` lets the model call."""
        tools, choice = self.tools or [], self.tool_choice
        if isinstance(choice, dict):
            return [t for t in tools if t["function"]["name"] == choice["function"]["name"]]
        return [] if choice == "none" else tools

    @property
    def constrains_calls(self) -> bool:
        return any(self.is_enforced or t["function"].get("strict") for t in self.callable_tools)

    @property
    def hides_reasoning(self) -> bool:
        return self.no_think or self.reasoning_effort == "none"


def is_valid(name: str, value: object) -> bool:
    """Whether the setting `name` can have this value."""
    return _RULES[name][0](value)


Rule = tuple[Callable[[object], bool], str]


def _whole(least: int, most: float = math.inf) -> Callable[[object], bool]:
    return lambda value: type(value) is int and least <= value <= most


def _number(least: float, most: float) -> Rule:
    def accepts(value: object) -> bool:
        return (type(value) is int or type(value) is float) and least <= value <= most

    return accepts, f"a number from {least} to {most}"


def _texts(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(item, str) and item for item in value)


def _choices(value: object) -> bool:
    return _texts(value) and bool(value) and not any(item[0].isspace() for item in value)


def _schema(value: object) -> bool:
    """An example such as {"name": "string"} is a valid schema too, which allows anything."""
    keywords = {"type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}
    keywords |= {"not", "if", "required"}
    return isinstance(value, dict) and (not value or bool(keywords & value.keys()))


def _tools(value: object) -> bool:
    return isinstance(value, list) and all(
        isinstance(tool, dict)
        and isinstance(tool.get("function"), dict)
        and isinstance(tool["function"].get("name"), str)
        and isinstance(tool["function"].get("parameters") or {}, dict)
        for tool in value
    )


_SWITCH: Rule = (lambda value: isinstance(value, bool), "true or false")
_RULES: dict[str, Rule] = {
    "max_tokens": (_whole(1), "a whole number, 1 or more"),
    "temperature": _number(0, 100),
    "top_p": _number(0, 1),
    "top_k": (_whole(0), "a whole number, 0 or more"),
    "min_p": _number(0, 1),
    "repetition_penalty": _number(0.01, 100),
    "presence_penalty": _number(-2, 2),
    "frequency_penalty": _number(-2, 2),
    "seed": (_whole(-(2**63), 2**64 - 1), "a whole number of at most 64 bits"),
    "stop": (_texts, "a string or a list of strings, none empty"),
    "schema": (
        _schema,
        'a JSON Schema, not a wrapper or an example, such as {"type": "object", …}',
    ),
    "choices": (_choices, 'strings, as in ["1", "no"], none empty or beginning with a blank'),
    "tools": (_tools, 'a list of {"type": "function", "function": {"name": …}}'),
    "raw": _SWITCH,
    "no_think": _SWITCH,
    "max_image_size": (_whole(32), "a whole number of pixels, 32 or more"),
    "no_tiling": _SWITCH,
    "exif_context": _SWITCH,
    "logprobs": (_whole(0, MOST_LOGPROBS), f"a whole number from 0 to {MOST_LOGPROBS}"),
    "tool_choice": (
        lambda value: value in ("auto", "none", "required") or _tools([value]),
        'auto, none, required or {"type": "function", "function": {"name": …}}',
    ),
    "reasoning_effort": (REASONING_EFFORTS.__contains__, f"one of {', '.join(REASONING_EFFORTS)}"),
}
