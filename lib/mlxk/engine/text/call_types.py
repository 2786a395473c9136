"""Settles the types of a tool call's values by the tool's schema."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from mlxk.engine.text.call_values import Number
from mlxk.engine.text.sampling_params import Tool
from mlxk.engine.text.validation import misfits, referred

TYPES: Mapping[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
_ALIASES = {"str": "string", "int": "integer", "float": "number", "double": "number"}
_ALIASES |= {"bool": "boolean", "list": "array", "tuple": "array", "dict": "object"}
_OF_STRINGS = {"pattern", "minLength", "maxLength"}
_DEEPEST = 6
_NOTES = {"description", "title"}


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
        return Slot([s for node in self._nodes() for s in _members(node, key)], self.root)

    def declares(self, key: object) -> bool:
        """Whether a schema names the key, or says that it takes such keys."""
        return any(schema not in (None, False) for schema in self.member(key).schemas)

    def values(self) -> list[object]:
        """The values that the schemas spell out."""
        found: list[object] = []
        for node in self._nodes():
            found += [node["const"]] if "const" in node else _listed(node.get("enum", []))
        return found

    def types(self) -> set[str]:
        """The types that the schemas name, or all if one has a branch that takes anything."""
        found = {name for value in self.values() for name in TYPES[type(value)]}
        for node in self._nodes():
            found.update(map(_type_meant, _listed(node.get("type", []))))
            if "type" not in node and not _OF_STRINGS.isdisjoint(node):
                found.add("string")
            if "type" not in node and any(map(_takes_anything, _listed(node.get("anyOf")))):
                found.update(*TYPES.values())
        return found

    def settled_arguments(self, written: dict[object, object]) -> dict[object, object]:
        """Only a validator knows which branch applies, so it says which arguments must change."""
        plain = {key: Slot([], None).settled(value) for key, value in written.items()}
        typed = {key: self.member(key).settled(value) for key, value in written.items()}
        if typed == plain or (places := misfits(plain, self.root)) is None or [] in places:
            return typed
        blamed = {place[0] for place in places}
        fitting = (key for key in plain if key not in blamed and plain[key] != typed[key])
        return typed | {
            key: self.member(key).settled(written[key], as_text=False) for key in fitting
        }

    def settled(self, value: object, *, as_text: bool = True) -> object:
        """The value with each `Number` as a number, or `as_text` where only a string fits."""
        if isinstance(value, dict):
            return {k: self.member(k).settled(v, as_text=as_text) for k, v in value.items()}
        if isinstance(value, list):
            return [self._item(n).settled(v, as_text=as_text) for n, v in enumerate(value)]
        if not isinstance(value, Number):
            return value
        number, types = json.loads(value.text), self.types()
        if "integer" in types and abs(number) < 2**64 and not Decimal(value.text) % 1:
            return int(Decimal(value.text))
        needs_text = "string" in types and types.isdisjoint(TYPES[type(number)])
        return value.text if as_text and needs_text else number

    def _item(self, position: int) -> "Slot":
        return Slot([_item(node, position) for node in self._nodes()], self.root)

    def _nodes(self) -> list[dict[str, object]]:
        return [node for schema in self.schemas for node in _alternatives(schema, self.root)]


def _type_meant(written: object) -> str:
    """Tools also use Gemini's capitals and Python's names."""
    return _ALIASES.get(name := str(written).lower(), name)


def _members(node: dict[str, object], key: object) -> list[object]:
    named = node.get("properties")
    found = [named.get(key) if isinstance(named, dict) else None]
    patterns = node.get("patternProperties")
    for pattern, schema in patterns.items() if isinstance(patterns, dict) else ():
        with suppress(re.error):
            found += [schema] if re.search(pattern, str(key)) else []
    others = node.get("additionalProperties", node.get("unevaluatedProperties"))
    return [schema for schema in found if schema is not None] or [others]


def _item(node: dict[str, object], position: int) -> object:
    first, others = _listed(node.get("prefixItems", [])), node.get("items")
    if isinstance(others, list):  # Older drafts write a tuple like this.
        first, others = others, node.get("additionalItems")
    return first[position] if position < len(first) else others


def _takes_anything(schema: object) -> bool:
    return schema is True or (isinstance(schema, dict) and schema.keys() <= _NOTES)


def _alternatives(node: object, root: object, depth: int = 0) -> Iterator[dict[str, object]]:
    """Yield a schema, and those that it combines or refers to."""
    if isinstance(node, dict) and depth <= _DEEPEST:
        yield node
        others = [part for word in ("anyOf", "oneOf", "allOf") for part in _listed(node.get(word))]
        others += [node.get("then"), node.get("else")]
        if "$ref" in node:
            others.append(referred(root, str(node["$ref"])))
        for other in others:
            yield from _alternatives(other, root, depth + 1)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
