"""Reads the values in a tool call, whatever its notation."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_STRING = re.compile(r"""(["'])(?:\\[\\'"abfnrtvxuUN0-7]|(?!\1)[^\\])*\1""")
_PRINTED = re.compile(rf"True|False|None|[+-]?(?!0\d)[\d.]+|{_STRING.pattern}")


@dataclass(frozen=True)
class Number:
    """A number as it was written. Where the schema wants a string, 3.10 must not become 3.1."""

    text: str


def unique(pairs: Iterable[tuple[object, object]]) -> dict[object, object]:
    found: dict[object, object] = {}
    for key, value in pairs:
        if found.setdefault(key.text if isinstance(key, Number) else key, value) != value:
            raise ValueError(f"{key} has two values")
    return found


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


JSON = json.JSONDecoder(
    object_pairs_hook=unique,
    parse_int=Number,
    parse_float=Number,
    parse_constant=_refuse,
    strict=False,
)


def literal(text: str) -> object:
    """Read JSON, or a value as Python prints it. Otherwise raise ValueError or SyntaxError."""
    with suppress(json.JSONDecodeError):
        return JSON.decode(text)
    if set("#\\") & set(_STRING.sub("", text)):
        raise ValueError("it has a comment, or a backslash that escapes nothing")
    return _evaluated(ast.parse(text, mode="eval").body, text.encode().splitlines())


def _evaluated(node: ast.expr | None, lines: list[bytes]) -> object:
    """Python itself would take 1,000 for two numbers, and join strings that lack a comma."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return unique((_evaluated(key, lines), _evaluated(value, lines)) for key, value in pairs)
    if node is None:
        raise ValueError("** is no value")
    is_one_line = node.lineno == node.end_lineno
    end = node.end_col_offset if is_one_line else None
    written = lines[node.lineno - 1][node.col_offset : end].decode()
    if isinstance(node, ast.List | ast.Tuple) and written[0] in "[(":
        return [_evaluated(item, lines) for item in node.elts]
    if written in ("true", "false", "null"):
        return json.loads(written)
    if _NUMBER.fullmatch(written):
        return Number(written)
    if not (is_one_line and _PRINTED.fullmatch(written)):
        raise ValueError(f"{written!r:.40} is no value")
    return ast.literal_eval(node)
