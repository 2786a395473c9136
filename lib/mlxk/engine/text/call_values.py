"""Reads the values in a tool call, whatever its notation, and settles their types by the schema."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from mlxk.engine.text.sampling_params import Tool

TYPES: Mapping[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
_DEEPEST = 6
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


JSON = json.JSONDecoder(
    object_pairs_hook=unique, parse_int=Number, parse_float=Number, strict=False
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


@dataclass(frozen=True)
class Slot:
    """A place in a tool's arguments, with the schemas that may apply to it."""

    schemas: list[object]
    root: object

    @classmethod
    def of_arguments(cls, tools: list[Tool] | None, name: str) -> Self:
        schemas = {t["function"]["name"]: t["function"].get("parameters") for t in tools or ()}
        return cls([schemas.get(name)], schemas.get(name))

    def member(self, key: object) -> "Slot":
        return Slot([_at(node, "properties", key) for node in self._nodes()], self.root)

    def types(self) -> set[str]:
        found: set[str] = set()
        for node in self._nodes():
            values = [node["const"]] if "const" in node else _listed(node.get("enum", []))
            found.update(map(str, _listed(node.get("type", []))), *(TYPES[type(v)] for v in values))
        return found

    def settled(self, value: object) -> object:
        """The value with each `Number` as a number, or as its text where only a string fits."""
        if isinstance(value, dict):
            return {key: self.member(key).settled(member) for key, member in value.items()}
        if isinstance(value, list):
            items = [node.get("items") for node in self._nodes() if "prefixItems" not in node]
            return list(map(Slot(items, self.root).settled, value))
        if not isinstance(value, Number):
            return value
        number, types = json.loads(value.text), self.types()
        if "integer" in types and abs(number) < 2**64 and not Decimal(value.text) % 1:
            return int(Decimal(value.text))
        return value.text if "string" in types and types.isdisjoint(TYPES[type(number)]) else number

    def _nodes(self) -> list[dict[str, object]]:
        return [node for schema in self.schemas for node in _alternatives(schema, self.root)]


def _alternatives(node: object, root: object, depth: int = 0) -> Iterator[dict[str, object]]:
    """Yield a schema, and those that it combines or refers to."""
    if isinstance(node, dict) and depth <= _DEEPEST:
        yield node
        others = [part for word in ("anyOf", "oneOf", "allOf") for part in _listed(node.get(word))]
        if "$ref" in node:
            others.append(_at(root, *str(node["$ref"]).split("/")[1:]))
        for other in others:
            yield from _alternatives(other, root, depth + 1)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _at(node: object, *steps: object) -> object:
    for step in steps:
        node = node.get(step) if isinstance(node, dict) else None
    return node
