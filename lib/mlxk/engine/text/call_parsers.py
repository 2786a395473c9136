"""Takes mlx-lm's parser for a family's tool calls, except where that would lose part of a call."""

import json
import re
from collections.abc import Callable
from functools import partial

from mlxk.engine.text import pythonic_calls
from mlxk.engine.text.sampling_params import Tool
from mlxk.engine.text.tagged_calls import NOTATIONS

Parser = Callable[[str, list[Tool] | None], object]

_GEMMA_QUOTES = {"gemma4": '<|"|>', "function_gemma": "<escape>"}
_GEMMA_HEADER = re.compile(r"\s*call:(?P<name>[\w.-]+)\s*")
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_BARE = re.compile(
    r'"(?:\\.|[^"\\])*"|call:[\w.-]+(?=\{)|(?<=:)\s*(?:true|false|null)\b'
    r"|(?P<word>[\w.-]+(?=\s*:)|(?<=:)[^\W\d][\w .-]*(?=[,}]))"
)
"""This passes over JSON's strings and constants and a call's header, and finds keys and words."""
_MISTRAL_HEADER = re.compile(r"\s*(?P<name>[\w.-]+)\s*(?:\[CALL_ID\]\w*)?\[ARGS\]\s*")


def lossless(stock: Parser) -> Parser:
    return partial(_parse, stock.__module__.rpartition(".")[2], stock)


def _parse(family: str, stock: Parser, text: str, tools: list[Tool] | None) -> object:
    if family in NOTATIONS and NOTATIONS[family][0] in text:
        return NOTATIONS[family][1].parse(text, tools)
    if family == "pythonic":
        return pythonic_calls.parse(text)
    if family in _GEMMA_QUOTES:
        return _headed(_GEMMA_HEADER, _gemma_as_json(text, _GEMMA_QUOTES[family]), "call")
    if family == "mistral" and _MISTRAL_HEADER.match(text):
        return _headed(_MISTRAL_HEADER, text, "[ARGS]")
    call = stock(text, tools)
    arguments = call.get("arguments") if isinstance(call, dict) else None
    if family == "glm47" and isinstance(arguments, dict) and arguments.keys() == {"raw"}:
        raise ValueError("its arguments have no names")  # mlx-lm has made this one up.
    return call


def _headed(header: re.Pattern[str], text: str, sign: str) -> list[dict[str, object]]:
    """Read calls that are a header and JSON. Only text without the `sign` of one may follow."""
    calls, position = [], 0
    while found := header.match(text, position):
        arguments, position = json.JSONDecoder(strict=False).raw_decode(text, found.end())
        calls.append({"name": found["name"], "arguments": arguments})
        position += len(text[position:]) - len(text[position:].lstrip(", \n"))
    if sign in text[position:]:
        raise ValueError("one of its calls cannot be read")
    return calls


def _gemma_as_json(text: str, quote: str) -> str:
    """Gemma has a token for quotes, and writes keys, and at times a word, without any."""

    def quoted(match: re.Match[str]) -> str:
        return _CONSTANTS.get(match[0]) or (json.dumps(match[0]) if match["word"] else match[0])

    parts = enumerate(text.split(quote))
    return "".join(json.dumps(part) if n % 2 else _BARE.sub(quoted, part) for n, part in parts)
