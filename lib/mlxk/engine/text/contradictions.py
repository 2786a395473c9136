"""Finds the parts of a schema that nothing can fit.

Where such a part is optional, a grammar leaves it out of every answer without an error.
"""

import json
from collections.abc import Iterator

from mlxk.engine.text.schema import Schema, subschemas
from mlxk.engine.text.validation import misfits

_RANGES = [(f"min{name}", f"max{name}") for name in ("Length", "Items", "Properties")] + [
    (low, high)
    for low in ("minimum", "exclusiveMinimum")
    for high in ("maximum", "exclusiveMaximum")
]


def contradictions(schema: Schema) -> Iterator[str]:
    """Yield a sentence for each value or range that the keywords beside it rule out."""
    for _, part in subschemas(schema):
        for low, high in _RANGES:
            if _is_empty(part.get(low), part.get(high), is_open="exclusive" in low + high):
                yield f"nothing fits the schema's {low} {part[low]} and {high} {part[high]}"
        values = [part["const"]] if "const" in part else part.get("enum")
        if isinstance(values, list) and '"$ref"' not in json.dumps(part):
            for index, *_ in (misfits(values, {"items": part}) or [])[:1]:
                value = json.dumps(values[int(index)], ensure_ascii=False)
                cause = "its type or bounds rule it out"
                yield f"the schema's value {value:.80} is never given, since {cause}"


def _is_empty(low: object, high: object, *, is_open: bool) -> bool:
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        return False
    is_switch = bool in (type(low), type(high))  # Draft 4 has these for exclusive bounds.
    return not is_switch and (low >= high if is_open else low > high)
