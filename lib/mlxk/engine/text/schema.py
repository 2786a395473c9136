"""Reads a JSON Schema for what llguidance would pass over, round or get wrong."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy

from mlxk.engine.text.number_ranges import BOUNDS, mend_range

Schema = dict[str, object]

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_COMBINED = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_NESTED = ("items", "prefixItems", "additionalItems", "additionalProperties", "contains")
_BY_TYPE = {
    "object": (
        *("properties", "patternProperties", "additionalProperties", "required", "minProperties"),
        *("maxProperties", "propertyNames", "dependencies", "dependentRequired"),
    ),
    "array": (
        "items",
        "prefixItems",
        "additionalItems",
        "minItems",
        "maxItems",
        "uniqueItems",
        "contains",
    ),
    "string": ("pattern", "minLength", "maxLength", "format"),
    "integer": BOUNDS,
    "number": BOUNDS,
}
_ANY_TYPE = {
    *(*_COMBINED, "type", "enum", "const", "definitions", "title", "description", "id"),
    *("default", "examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
    *("$schema", "$id", "$ref", "$defs", "$anchor", "$dynamicAnchor", "$comment", "$vocabulary"),
}
_LIKE_FIELDS = ("title", "description", "id")
"""With a schema as its value, such a note is a property that stands outside `properties`."""
_SWITCHES = ("additionalProperties", "unevaluatedProperties", "required")
"""Inside `properties`, such a keyword is taken for the name of a property."""
_IMPLIED_TYPES = {
    "properties": "object",
    "required": "object",
    "items": "array",
    "prefixItems": "array",
}
_NUMBER_FORMATS = ("int32", "int64", "float", "double")
_TYPING = {"type", "enum", "const", "$ref"}
_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_REAL_DAY = f"^([0-9]{{4}}-(0[^2]|1|02-([01]|2[0-8]))|({_LEAP_YEAR})-02-29)"
_LARGEST_EXACT = 2**53  # llguidance holds numbers as doubles.


def subschemas(schema: object, place: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield a schema and all those in it, each with the keyword under which it stands."""
    if isinstance(schema, list):
        for inner in schema:
            yield from subschemas(inner, place)
    elif isinstance(schema, dict):
        yield place, schema
        for keyword, value in schema.items():
            if keyword in _NAMED and isinstance(value, dict):
                yield from subschemas(list(value.values()), keyword)
            elif keyword in _COMBINED + _NESTED:
                yield from subschemas(value, keyword)


def idle_keywords(schema: Schema) -> Iterator[str]:
    """Yield the keywords that are misspelt, misplaced or made for another type."""
    for _, part in subschemas(schema):
        stated = part.get("type", list(_BY_TYPE))
        types = stated if isinstance(stated, list) else [stated]
        known = _ANY_TYPE.union(*(words for kind, words in _BY_TYPE.items() if kind in types))
        yield from (word for word in part if word not in known and not word.startswith("x-"))
        yield from (word for word in _LIKE_FIELDS if isinstance(part.get(word), dict))
        if isinstance(named := part.get("properties"), dict):
            yield from (word for word in _SWITCHES if isinstance(named.get(word), bool))
        yield from (str(kind) for kind in types if kind not in (*_BY_TYPE, "boolean", "null"))


def misplaced_field(tool: Mapping[str, object]) -> str | None:
    """Say which part of a tool is passed over. Each API has its own place and name for them."""
    if not isinstance(function := tool.get("function"), dict):
        return None
    name = function.get("name")
    if tool.get("strict") and not function.get("strict"):
        return f'the tool {name} is not strict, as "strict" is not read beside "function"'
    for key, value in () if function.get("parameters") else (*tool.items(), *function.items()):
        is_schema = isinstance(value, dict) and (value.get("properties") or key == "properties")
        if value and is_schema and key not in ("function", "return"):
            return f'the tool {name} takes no arguments, as "{key}" is not read there'
    return None


def stray_keywords(function: Mapping[str, object]) -> list[str]:
    """List the keywords that stand beside a tool's schema. The slip is too common to refuse."""
    if not isinstance(schema := function.get("parameters"), dict):
        return []
    words = (word for word in _BY_TYPE["object"] if function.get(word) not in (None, []))
    return [word for word in words if function[word] != schema.get(word)]


def narrowed(schema: Schema) -> Schema:
    """Rule out the kinds of answer that llguidance allows and nobody means.

    They are a value of another type than the keywords of a schema without a type are made for,
    and 29 February in a year that has none. Ranges of numbers are mended too.
    """
    schema, settled = deepcopy(schema), set[int]()
    id_keywords = ("$id", "id") if "draft-04" in str(schema.get("$schema")) else ("$id",)
    for place, part in list(subschemas(schema)):
        _upgrade(part, id_keywords)
        is_settled = id(part) in settled or place in ("not", "if", "then", "else")
        settled.update(map(id, _imply_type(part, is_settled=is_settled)))
        if part.get("format") in ("date", "date-time"):
            others = part.setdefault("allOf", [])
            if isinstance(others, list):
                others.append({"pattern": _REAL_DAY})
        mend_range(part)
    return schema


def _upgrade(part: Schema, id_keywords: tuple[str, ...]) -> None:
    """Rewrite a schema in draft 2020-12, since under an older one newer keywords are ignored."""
    part.pop("$schema", None)
    for keyword in (word for word in id_keywords if isinstance(part.get(word), str)):
        address, _, anchor = str(part.pop(keyword)).partition("#")
        if address:
            part["$id"] = address
        if anchor and "/" not in anchor:
            part["$anchor"] = anchor
    if isinstance(part.get("items"), list):
        part.setdefault("prefixItems", part.pop("items"))
    if isinstance(target := part.get("$ref"), str):
        part["$ref"] = re.sub(r"/items(?=/\d)", "/prefixItems", target)
    if "prefixItems" in part and "additionalItems" in part:
        part.setdefault("items", part.pop("additionalItems"))


def _imply_type(part: Schema, *, is_settled: bool) -> list[Schema]:
    """Return the branches whose type is settled by what stands around them."""
    lists = {word: part.get(word) for word in ("allOf", "anyOf", "oneOf")}
    branches = {
        word: [branch for branch in listed if isinstance(branch, dict)]
        for word, listed in lists.items()
        if isinstance(listed, list)
    }
    typed = {word for word in branches if any(_TYPING & b.keys() for b in branches[word])}
    kinds = {
        kind for word, kind in _IMPLIED_TYPES.items() if isinstance(part.get(word), dict | list)
    }
    if not (kinds or _TYPING & part.keys() or part.get("format") in _NUMBER_FORMATS):
        kinds = {kind for kind, words in _BY_TYPE.items() if part.keys() & words} - {"integer"}
    if kinds and not (is_settled or typed):
        part.setdefault("type", sorted(kinds))
    if is_settled or _TYPING & part.keys():
        return [branch for listed in branches.values() for branch in listed]
    return branches["allOf"] if "allOf" in typed else []


def excluded_bounds(schema: Schema) -> list[object]:
    keywords = ("exclusiveMinimum", "exclusiveMaximum")
    return [part[word] for _, part in subschemas(schema) for word in keywords if word in part]


def inexact_integers(schema: Schema) -> Iterator[int]:
    """Yield the integers that an answer must equal or reach, and that a double cannot hold."""
    for _, part in subschemas(schema):
        for keyword, value in part.items():
            for number in _integers(value):
                bound = "minimum" if number > 0 else "maximum"
                is_required = keyword in ("const", "enum") or keyword.lower().endswith(bound)
                if is_required and abs(number) > _LARGEST_EXACT:
                    yield number


def _integers(value: object) -> Iterator[int]:
    if isinstance(value, int):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _integers(inner)
