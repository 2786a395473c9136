"""How each family of models writes a tool call.

mlx-lm has the markers and parsers of most families, and `call_parsers` replaces those that lose
part of a call. The markers and parsers of gpt-oss, Llama and DeepSeek are here.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import orjson
from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxk.core.errors import Failure
from mlxk.core.models.chat_template import has_hermes_calls
from mlxk.engine.text.call_parsers import Parser, has_no_ending, json_calls, lossless
from mlxk.engine.text.call_types import Slot
from mlxk.engine.text.call_values import JSON
from mlxk.engine.text.messages import ToolCall
from mlxk.engine.text.sampling_params import Tool
from mlxk.engine.text.tagged_calls import DSML

LLAMA_TAG = "<|python_tag|>"
_ONCE_A_CALL = ("<｜tool▁call▁begin｜>", "<｜tool▁sep｜>")
_NAMED = re.compile(r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"([^"]*)"')
_KEYS = {"name", "id", "index", "type", "arguments", "parameters"}
_JSON_CALL = '\n{"name": "$name", "arguments": $arguments}\n'


@dataclass(frozen=True)
class ToolFormat:
    """A call stands between `start` and `end`. Without an `end`, it runs to the end of the turn.

    A grammar that enforces a call writes `lead`, `start`, `body` and `end`. The body is the
    family's own where that has JSON arguments. The others are held to JSON between their markers,
    because their own notations cannot express every schema. A format `is_unmarked` if its start
    could also begin an ordinary answer, and is then part of the call's text. It `needs_end` if
    nothing else shows that a call has all its arguments.
    """

    start: str
    end: str
    parser: Parser
    body: str = _JSON_CALL
    lead: str = ""
    is_unmarked: bool = False
    needs_end: bool = False
    bare: str = ""

    def parse(
        self, text: str, tools: list[Tool] | None, *, is_closed: bool = True
    ) -> list[ToolCall]:
        """The calls in one tool section."""
        try:
            if self.needs_end and not is_closed and not text.rstrip().endswith("}"):
                raise ValueError(f"it does not end in {self.end}")
            parsed = self._read(text, tools)
            if not parsed:
                raise ValueError("it lacks a function's name or a marker")
            calls = parsed if isinstance(parsed, list) else [parsed]
            if len(calls) < max(map(text.count, _ONCE_A_CALL)):
                raise ValueError("one of its calls lacks a marker")
            return [_checked(call, tools) for call in calls]
        except Failure:
            raise
        except Exception as error:  # the parsers evaluate the model's text, and raise many kinds
            cause = str(error)
            if cause.startswith("Unterminated string"):
                cause = f"a string is not closed, or it holds {self.end or self.start}"
            raise malformed(text, cause) from error

    def bare_starts(self, tools: list[Tool]) -> list[str]:
        """How calls of these tools begin if the model leaves out `start`, as Qwen3-Coder does."""
        return [self.bare.format(tool["function"]["name"]) for tool in tools if self.bare]

    def _read(self, text: str, tools: list[Tool] | None) -> object:
        with suppress(json.JSONDecodeError):
            return json_calls(text)
        return self.parser(text, tools)

    def is_call(self, tools: list[Tool], text: str) -> bool:
        """Whether text that may be no call is a call of these tools."""
        names = {tool["function"]["name"] for tool in tools}
        if self.is_unmarked and (named := _NAMED.match(text)):
            return named[1] in names
        try:
            called = {call["function"]["name"] for call in self.parse(text, tools)}
        except Failure:
            return False
        return called <= names


def malformed(text: str, cause: str) -> Failure:
    fault = f"the model wrote a malformed tool call, {text!r:.200} ({cause:.100})"
    remedy = "make the tool strict if it is not, or try another model"
    return Failure("unsupported_model", f"{fault}; {remedy}")


def _checked(call: object, tools: list[Tool] | None) -> ToolCall:
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str) or not name:
        raise ValueError("it names no function")
    if set(name) & set('(="') and all(tool["function"]["name"] != name for tool in tools or ()):
        raise ValueError("its name holds its arguments")
    if call.get("parameters") and call.get("arguments", call["parameters"]) != call["parameters"]:
        raise ValueError("it has both arguments and parameters")
    key = next((key for key in ("arguments", "parameters") if key in call), None)
    slot, strays = Slot.of_arguments(tools, name), call.keys() - _KEYS
    if key == "parameters" and "description" in strays:
        raise ValueError("it repeats the tool's definition")
    if strays and (not call.get(key) or any(map(slot.declares, strays))):
        raise ValueError(f"{min(strays)} stands outside the key {key or 'arguments'}")
    arguments = call.get(key)
    if isinstance(arguments, str):
        arguments = JSON.decode(arguments or "{}")
    if not isinstance(arguments := {} if arguments is None else arguments, dict):
        raise ValueError("its arguments are not an object")
    arguments = slot.settled_arguments(arguments)
    # json refuses sets and infinity, and orjson refuses the integers that no record can hold.
    arguments = json.loads(json.dumps(arguments, allow_nan=False))
    checked: ToolCall = {"type": "function", "function": {"name": name, "arguments": arguments}}
    if isinstance(call.get("id"), str):
        checked["id"] = call["id"]
    try:
        orjson.dumps(checked)
    except orjson.JSONEncodeError as error:
        cause = f"the arguments of the call of {name:.80} cannot be passed on ({error})"
        remedy = "; give so large a number the type string" * ("64-bit" in cause)
        raise Failure("unsupported_model", cause + remedy) from None
    return checked


def _by_pattern(pattern: str) -> Parser:
    """A parser for a regular expression with the groups `name` and `arguments`."""
    return lambda text, _: [call.groupdict() for call in re.finditer(pattern, text, re.DOTALL)]


HARMONY = ToolFormat(
    "to=",
    "",
    _by_pattern(r"^(?:functions\.)?(?P<name>[\w.-]+).*?<\|message\|>(?P<arguments>.*)"),
    body="functions.$name <|constrain|>json<|message|>$arguments",
    lead="<|channel|>commentary ",
)
_LLAMA = ToolFormat(
    '{"name":',
    "",
    lambda text, _: json_calls(text),
    body=' "$name", "parameters": $arguments}',
    is_unmarked=True,
)
_HERMES = ToolFormat("<tool_call>", "</tool_call>", lambda text, _: json_calls(text))
_DEEPSEEK = ToolFormat(
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    _by_pattern(
        r"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>(?=[\w.-]+\n))?(?P<name>[\w.-]+)"
        r"(?:<｜tool▁sep｜>|\n```json\n)(?P<arguments>.*?)(?:\n```)?<｜tool▁call▁end｜>"
    ),
    body="<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",
)

_BODIES: Mapping[str, str] = {
    "[TOOL_CALLS]": '[{"name": "$name", "arguments": $arguments}]',
    "<|tool_calls_section_begin|>": "<|tool_call_begin|>functions.$name:$index"
    "<|tool_call_argument_begin|>$arguments<|tool_call_end|>",
}
_LEADS: Mapping[str, str] = {"<atem:function_calls>": " to=$name<|message|>"}


def tool_format(tokenizer: TokenizerWrapper, added_tokens: Collection[str]) -> ToolFormat | None:
    """The model's format, or None if its chat template has no tools."""
    template = str(tokenizer.chat_template)
    if start := tokenizer.tool_call_start:
        body = _BODIES.get(start, _JSON_CALL)
        if start == "[TOOL_CALLS]" and "[ARGS]" in template:
            body = "$name[ARGS]$arguments"
        end, parser = tokenizer.tool_call_end, lossless(tokenizer.tool_parser)
        lead, is_open_ended = _LEADS.get(start, ""), has_no_ending(tokenizer.tool_parser)
        bare = "<function={}>" if "<function=" in template else ""
        return ToolFormat(start, end, parser, body, lead, needs_end=is_open_ended, bare=bare)
    if "<|channel|>" in added_tokens and "<|message|>" in added_tokens:
        return HARMONY
    if "｜DSML｜" in added_tokens or "｜DSML｜" in template:
        block = "｜DSML｜tool_calls" if "tool_calls>" in template else "｜DSML｜function_calls"
        return ToolFormat(f"<{block}>", f"</{block}>", DSML.parse)
    # The templates of these families often show earlier calls, but never the tools on offer.
    if not re.search(r"\b(?:in|if|set) tools\b", template):
        return None
    if has_hermes_calls(template):
        return _HERMES  # mlx-lm knows it only by the name of a variable in the template.
    if _DEEPSEEK.start in template:
        return _DEEPSEEK
    # Models that are tuned from Llama keep its headers, but may ask for calls in another form.
    return _LLAMA if "<|start_header_id|>" in template and '"parameters": ' in template else None
