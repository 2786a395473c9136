"""Reads a JSON Schema for what llguidance would pass over, round or get wrong."""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy

Schema = dict[str, object]

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_COMBINED = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_NESTED = ("items", "prefixItems", "additionalItems", "additionalProperties", "contains")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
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
    "integer": _BOUNDS,
    "number": _BOUNDS,
}
_ANY_TYPE = {
    *(*_COMBINED, "type", "enum", "const", "definitions", "title", "description", "id"),
    *("default", "examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
}
_IMPLIED_TYPES = {"properties": "object", "items": "array"}
_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_REAL_DAY = f"^([0-9]{{4}}-(0[^2]|1|02-([01]|2[0-8]))|({_LEAP_YEAR})-02-29)"
_LARGEST_EXACT = 2**53  # llguidance holds numbers as doubles.


def _subschemas(schema: object, place: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield a schema and all those in it, each with the keyword under which it stands."""
    if isinstance(schema, list):
        for inner in schema:
            yield from _subschemas(inner, place)
    elif isinstance(schema, dict):
        yield place, schema
        for keyword, value in schema.items():
            if keyword in _NAMED and isinstance(value, dict):
                yield from _subschemas(list(value.values()), keyword)
            elif keyword in _COMBINED + _NESTED:
                yield from _subschemas(value, keyword)


def idle_keywords(schema: Schema) -> Iterator[str]:
    """Yield the keywords that are misspelt or made for another type. JSON Schema allows both."""
    for _, part in _subschemas(schema):
        stated = part.get("type", list(_BY_TYPE))
        types = stated if isinstance(stated, list) else [stated]
        known = _ANY_TYPE.union(*(words for kind, words in _BY_TYPE.items() if kind in types))
        yield from (word for word in part if word not in known and not word.startswith(("$", "x-")))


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

    They are a bare number or string where the schema lists properties or items but has no type,
    29 February in a year that has none, and the excluded end of a narrow range.
    """
    schema = deepcopy(schema)
    for place, part in list(_subschemas(schema)):
        implied = [kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in part]
        if implied and place not in _COMBINED and part.keys().isdisjoint(_COMBINED):
            part.setdefault("type", implied)
        if part.get("format") in ("date", "date-time"):
            others = part.setdefault("allOf", [])
            if isinstance(others, list):
                others.append({"pattern": _REAL_DAY})
        _close_range(part)
    return schema


def _close_range(part: Schema) -> None:
    """llguidance allows an exclusive whole bound if the other is less than 1 further from zero."""
    low = part.get("exclusiveMinimum", part.get("minimum"))
    high = part.get("exclusiveMaximum", part.get("maximum"))
    if isinstance(low, int | float) and isinstance(high, int | float) and 0 < high - low < 1:
        digits = 6 - math.floor(math.log10(high - low))
        for keyword, bound, sign in (("exclusiveMinimum", low, 1), ("exclusiveMaximum", high, -1)):
            if keyword in part and bound % 1 == 0 and sign * bound >= 0:
                part[keyword] = round(bound + sign * 10**-digits, digits)


def excluded_bounds(schema: Schema) -> list[object]:
    keywords = ("exclusiveMinimum", "exclusiveMaximum")
    return [part[word] for _, part in _subschemas(schema) for word in keywords if word in part]


def inexact_integers(schema: Schema) -> Iterator[int]:
    """Yield the integers that an answer must equal or reach, and that a double cannot hold."""
    for _, part in _subschemas(schema):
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
