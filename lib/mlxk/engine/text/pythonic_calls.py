"""Reads tool calls that look like a Python list, as in [f(city="Rome"), g()].

They need not be valid Python: a name may have a hyphen or be a keyword, and a string may span
lines. mlx-lm's parser then guesses, and merges calls.
"""

import codecs
import json
import re
from contextlib import suppress

from mlxk.engine.text.call_values import JSON, literal, unique

_STRING = "|".join(rf"{q}(?:\\.|[^\\])*?{q}" for q in ('"""', "'''", '"', "'"))
_TOKEN = re.compile(rf"{_STRING}|.", re.DOTALL)
_CALL = re.compile(r"([\w.-]+)\s*\((.*)\)", re.DOTALL)
_ARGUMENT = re.compile(r"([\w.-]+)\s*=\s*(.+)", re.DOTALL)
_ESCAPES = re.compile(r"""\\(?:[\n\\'"abfnrtv]|[0-7]{1,3}|x\w\w|u\w{4}|U\w{8}|N\{.*?\})""")


def parse(text: str) -> list[dict[str, object]]:
    calls: list[dict[str, object]] = []
    for listed in _items(text):
        for call in _items(listed[1:-1]) if listed[0] + listed[-1] == "[]" else [listed]:
            name, body = _halves(_CALL, call)
            pairs = (_halves(_ARGUMENT, item) for item in _items(body))
            calls.append({"name": name, "arguments": unique((key, _value(v)) for key, v in pairs)})
    return calls


def _halves(pattern: re.Pattern[str], text: str) -> tuple[str, str]:
    if not (match := pattern.fullmatch(text)):
        raise ValueError(f"{text!r:.40} has no name")
    return match[1], match[2]


def _items(text: str) -> list[str]:
    """Split at the commas that lie outside strings and brackets."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            break
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    if depth:
        raise ValueError("its brackets do not match")
    return [item.strip() for item in items if item.strip()]


def _value(text: str) -> object:
    with suppress(json.JSONDecodeError):
        return JSON.decode(text)
    with suppress(ValueError, SyntaxError):
        return literal(re.sub(rf"(?s)(\b[rR])?({_STRING})", _as_printed, text))
    if re.search(r"""["'()\[\]{}]""", text):
        raise ValueError(f"{text!r:.40} is no value")
    return text


def _as_printed(match: re.Match[str]) -> str:
    """Rewrite a string that is raw, spans lines or has a backslash that escapes nothing."""

    def meaning(escape: re.Match[str]) -> str:
        return codecs.decode(escape[0], "unicode_escape")

    is_raw, string = match.groups()
    quotes = 3 if string.startswith(string[0] * 3) else 1
    content = string[quotes:-quotes]
    return repr(content if is_raw else _ESCAPES.sub(meaning, content))
