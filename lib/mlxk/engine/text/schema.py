"""Reads a JSON Schema for what llguidance would pass over, round or get wrong."""

from collections.abc import Iterator
from copy import deepcopy

Schema = dict[str, object]

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_COMBINED = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_NESTED = ("items", "prefixItems", "additionalItems", "additionalProperties", "contains")
_KEYWORDS = {
    *(*_NAMED, *_COMBINED, *_NESTED, "type", "enum", "const", "required", "format", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"),
    *("maxLength", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "id"),
    *("writeOnly", "discriminator", "contentMediaType", "contentEncoding"),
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


def unknown_keywords(schema: Schema) -> list[str]:
    """JSON Schema allows any keyword, so one that is misspelt silently has no effect."""
    used = (keyword for _, part in _subschemas(schema) for keyword in part)
    return [word for word in used if word not in _KEYWORDS and not word.startswith(("$", "x-"))]


def narrowed(schema: Schema) -> Schema:
    """Rule out two kinds of answer that llguidance allows and nobody means.

    One is a bare number or string where the schema lists properties or items but has no type.
    The other is 29 February in a year that has none.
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
    return schema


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
