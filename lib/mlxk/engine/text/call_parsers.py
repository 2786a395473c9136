"""Reads each family's tool calls. Most of mlx-lm's parsers would lose part of one."""

import json
import re
from collections.abc import Callable
from functools import partial

from mlxk.engine.text import pythonic_calls
from mlxk.engine.text.call_values import JSON, literal
from mlxk.engine.text.sampling_params import Tool
from mlxk.engine.text.tagged_calls import NOTATIONS

Parser = Callable[[str, list[Tool] | None], object]

_GEMMA_QUOTES = {"gemma4": '<|"|>', "function_gemma": "<escape>"}
_GEMMA_HEADER = re.compile(r"\s*call:(?P<name>[\w.-]+)\s*")
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_BARE = re.compile(
    r'"(?:\\.|[^"\\])*"|call:[\w.-]+(?=\{)|(?<=:)\s*(?:true|false|null)\b'
    r"|(?P<word>[\w.-]+(?=\s*:)|(?<=:)[^\W\d][\w .-]*(?=[,}]))|\b(?:True|False|None)\b"
)
"""This passes over JSON's strings and constants and a call's header, and finds keys and words."""
_MISTRAL_HEADER = re.compile(r"\s*(?P<name>[\w.-]+)\s*(?:\[CALL_ID\]\w*)?\[ARGS\]\s*")
_KIMI_HEADER = re.compile(
    r"\s*(?:<\|tool_call_begin\|>)?\s*(?P<id>(?:functions\.)?+(?P<name>[^<>]+?):\d+)\s*"
    r"<\|tool_call_argument_begin\|>"
)
_KIMI_END = "<|tool_call_end|>"
_GLM_PAIRS = re.compile(r"\s*[\w.-]+ +[\w.-]+=")


def lossless(stock: Parser) -> Parser:
    """`stock` is mlx-lm's parser, whose name tells the family."""
    return partial(_parse, _family(stock), stock)


def has_no_ending(stock: Parser) -> bool:
    """Whether the family's call is a name and tagged arguments, with no tag around them."""
    notation = NOTATIONS.get(_family(stock))
    return bool(notation and not notation.call[1])


def _family(stock: Parser) -> str:
    return stock.__module__.rpartition(".")[2]


def _parse(family: str, stock: Parser, text: str, tools: list[Tool] | None) -> object:
    if family == "glm47" and _GLM_PAIRS.match(text):
        call = stock(text, tools)
        if isinstance(call, dict) and call["arguments"] == {"raw": text.split(None, 1)[1].strip()}:
            raise ValueError("its arguments have no names")  # mlx-lm has made this one up.
        return call
    if family in NOTATIONS:
        return NOTATIONS[family].parse(text, tools)
    if family == "pythonic":
        return pythonic_calls.parse(text)
    if family in _GEMMA_QUOTES:
        return _headed(_GEMMA_HEADER, _gemma_as_json(text, _GEMMA_QUOTES[family]), r"[^\s,]")
    if family == "mistral":
        return _headed(_MISTRAL_HEADER, text, r'\[ARGS\]|[{}]|"\s*:')
    if family == "kimi_k2":
        return [_kimi_call(part) for part in text.split(_KIMI_END) if part.strip()]
    return stock(text, tools)


def json_calls(text: str) -> list[object]:
    """Read calls that are JSON objects, alone, in a list or one after another."""
    calls: list[object] = []
    while text := text.lstrip(",; \t\r\n"):
        value, end = JSON.raw_decode(text)
        calls += value if isinstance(value, list) else [value]
        text = text[end:]
    return calls


def _kimi_call(text: str) -> dict[str, object]:
    if not (header := _KIMI_HEADER.match(text)):
        raise ValueError("one of its calls cannot be read")
    return header.groupdict() | {"arguments": literal(text[header.end() :].strip())}


def _headed(header: re.Pattern[str], text: str, stray: str) -> list[dict[str, object]]:
    """Read calls that are a header and JSON. Text after them must not match `stray`."""
    calls, position = [], 0
    while found := header.match(text, position):
        arguments, position = JSON.raw_decode(text, found.end())
        calls.append({"name": found["name"], "arguments": arguments})
        position += len(text[position:]) - len(text[position:].lstrip(", \n"))
    if re.search(stray, text[position:]):
        raise ValueError("one of its calls cannot be read")
    return calls


def _gemma_as_json(text: str, quote: str) -> str:
    """Gemma has a token for quotes, and writes keys, and at times a word, without any."""

    def quoted(match: re.Match[str]) -> str:
        return _CONSTANTS.get(match[0]) or (json.dumps(match[0]) if match["word"] else match[0])

    parts = enumerate(text.split(quote))
    return "".join(json.dumps(part) if n % 2 else _BARE.sub(quoted, part) for n, part in parts)
