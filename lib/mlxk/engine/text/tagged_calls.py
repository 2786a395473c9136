"""Reads the tool calls whose arguments stand between tags, where only the schema tells their types.

mlx-lm's parsers for these round large integers, turn strings into numbers, strip indentation, and
pass over an argument or a call that they cannot match.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from mlxk.engine.text.sampling_params import Tool

_TYPES: Mapping[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
_DEEPEST = 6


@dataclass(frozen=True)
class Notation:
    """Each opening is a regular expression with a group for the name. Endings are plain text.

    `padding` matches what the template puts around a value. A notation that `guesses` reads a
    value without a type as JSON; the others do so only for an array or an object.
    """

    call: tuple[str, str]
    argument: tuple[str, str]
    padding: str = r"(.*)"
    guesses: bool = False

    def parse(self, text: str, tools: list[Tool] | None) -> list[dict[str, object]]:
        schemas = {t["function"]["name"]: t["function"].get("parameters") for t in tools or ()}
        calls: list[dict[str, object]] = []
        for name, body in _parts(text, *self.call):
            arguments = {
                key: self._value(value, _types(schemas.get(name), key))
                for key, value in _parts(body, *self.argument)
            }
            calls.append({"name": name, "arguments": arguments})
        return calls

    def _value(self, text: str, types: set[str]) -> object:
        """A value that does not fit its type stays as it was written."""
        text = match[1] if (match := re.fullmatch(self.padding, text, re.DOTALL)) else text
        value = _literal(text.strip())
        if isinstance(value, str) or type(value) not in _TYPES:
            return text
        if isinstance(value, float) and value.is_integer() and types & {"integer"}:
            return int(value) if abs(value) <= 2**53 else value
        if not types:
            return value if self.guesses or isinstance(value, list | dict) else text
        return text if "string" in types and types.isdisjoint(_TYPES[type(value)]) else value


def _parts(text: str, opening: str, ending: str) -> Iterator[tuple[str, str]]:
    """Yield the name and content of each part. Together they must make up the whole text."""
    head, *rest = re.split(opening, text)
    if head.strip():
        raise ValueError(f"{head.strip()!r:.40} is no part of a call")
    for name, content in zip(rest[::2], rest[1::2], strict=True):
        if not content.rstrip().endswith(ending):
            raise ValueError(f"{name} does not end in {ending}")
        yield name.strip(), content.rstrip().removesuffix(ending)


def _literal(text: str) -> object:
    """Templates write a value as JSON, or as Python prints it."""
    with suppress(ValueError):
        return json.loads(
            text.lower() if text.isalpha() else text, strict=False, parse_constant=str
        )
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


def _types(schema: object, key: str) -> set[str]:
    """The types that a tool's schema allows for one argument."""
    found: set[str] = set()
    for whole in _alternatives(schema, schema):
        for node in _alternatives(_at(whole, "properties", key), schema):
            named, values = node.get("type", []), node.get("enum")
            found.update(map(str, named if isinstance(named, list) else [named]))
            values = [node["const"]] if "const" in node else values
            found.update(*(_TYPES[type(v)] for v in (values if isinstance(values, list) else ())))
    return found


def _alternatives(node: object, root: object, depth: int = 0) -> Iterator[dict[str, object]]:
    """Yield a schema, and those that it combines or refers to."""
    if isinstance(node, dict) and depth <= _DEEPEST:
        yield node
        others = [part for word in ("anyOf", "oneOf", "allOf") for part in node.get(word, ())]
        if "$ref" in node:
            others.append(_at(root, *str(node["$ref"]).split("/")[1:]))
        for other in others:
            yield from _alternatives(other, root, depth + 1)


def _at(node: object, *steps: str) -> object:
    for step in steps:
        node = node.get(step) if isinstance(node, dict) else None
    return node


def _keyed(prefix: str) -> Notation:
    opening = rf"<{prefix}arg_key>([^<>]+)</{prefix}arg_key>(?:\\n|\s)*<{prefix}arg_value>"
    return Notation((r"\A\s*([^\s<>]+)", ""), (opening, f"</{prefix}arg_value>"), guesses=True)


NOTATIONS: Mapping[str, tuple[str, Notation]] = {
    "qwen3_coder": (
        "<function=",
        Notation(
            (r"<function=\s*([^\s<>]+)>?", "</function>"),
            (r"<parameter=\s*([^\s<>]+)>?", "</parameter>"),
            padding=r"\n?(.*?)\n?",
        ),
    ),
    "minimax_m2": (
        "<invoke name=",
        Notation(
            (r"""<invoke name=["']?([^"'<>]+)["']?>""", "</invoke>"),
            (r"""<parameter name=["']?([^"'<>]+)["']?>""", "</parameter>"),
            padding=r"\n(.*)\n",
        ),
    ),
    "glm47": ("<arg_key>", _keyed("")),
    "longcat": ("<longcat_arg_key>", _keyed("longcat_")),
}
"""By the name of mlx-lm's parser: the sign of a call in this notation, and the notation."""
