"""Checks a finished answer against its schema.

A grammar lets a few wrong values through, such as a key that is spelt with escapes, or a quote
that a pattern forbids.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from mlxk.core.errors import Failure
from mlxk.engine.text.messages import ToolCall
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.schema import Schema, narrowed

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_BASE = "json-schema:///"


def validate(settings: SamplingParams, text: str, calls: list[ToolCall]) -> None:
    """Raise if a part of the answer that was held to a schema does not fit it."""
    if settings.schema is not None and not (calls or settings.forces_call):
        _require_fit(parse_answer(text, Decimal), settings.schema, "answer")
    functions = {tool["function"]["name"]: tool["function"] for tool in settings.callable_tools}
    for call in (call["function"] for call in calls):
        function = functions.get(call["name"])
        if function and (settings.is_enforced or function.get("strict")):
            schema = function.get("parameters") or {}
            _require_fit(call["arguments"], schema, f"call of {call['name']}")


def misfits(value: object, schema: object) -> list[list[str | int]] | None:
    """Return the path of each part that does not fit, or None if that cannot be told."""
    with suppress(ValueError, Failure):
        if isinstance(schema, dict) and (validator := _validator(json.dumps(schema))):
            return [error.instance_path for error in validator.iter_errors(value)]
    return None


def referred(schema: object, reference: str) -> object:
    """Return the part of a schema that a `$ref` in it leads to, or None."""
    if isinstance(schema, dict) and reference.startswith("#"):
        schema = {key: value for key, value in schema.items() if key != "$id"}  # It may be no URI.
    return _referred(json.dumps(schema), reference)


@lru_cache(maxsize=256)
def _referred(text: str, reference: str) -> object:
    import jsonschema_rs

    with suppress(ValueError, jsonschema_rs.ReferencingError):
        # Nothing is fetched: a schema that lies elsewhere counts as one that takes anything.
        registry = jsonschema_rs.Registry([(_BASE, json.loads(text))], retriever=lambda _: {})
        return registry.resolver(_BASE).lookup("#").resolver.lookup(reference).contents
    return None


def _require_fit(value: object, schema: Schema, what: str) -> None:
    validator = _validator(json.dumps(schema))
    if validator and (error := next(validator.iter_errors(value), None)):
        place = "".join(f"/{step}" for step in error.instance_path)
        cause = f"{error.message:.160}{place and f' at {place:.80}'}"
        remedy = "write the schema more simply, with additionalProperties false"
        if isinstance(error.instance, int | float | Decimal):
            remedy = "if the number must be exact to its last digit, use a string"
        message = f"the model's {what} slipped past the schema ({cause}); {remedy}"
        raise Failure("invalid_input", message)


@lru_cache(maxsize=64)
def _validator(text: str) -> "Validator | None":
    """A schema that is lenient, or that breaks its own draft's rules, has only its grammar."""
    import jsonschema_rs  # A client that only parses is spared it.

    if re.search(r"\[:\^?[a-z]+:\]", text):  # Only llguidance knows classes such as [:alpha:].
        return None
    match schema := narrowed(json.loads(text)):
        case {"x-guidance": {"lenient": True}}:
            return None
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True)
    except ValueError:
        return None


def parse_answer(text: str, parse_float: Callable[[str], object]) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=parse_float)
    except ValueError:  # llguidance ends the answer where it finds no way to go on.
        message = f"the schema left no way to finish the answer {text!r:.80}; loosen its bounds"
        raise Failure("invalid_input", message) from None
    except (ArithmeticError, RecursionError):
        message = f"the model's answer {text!r:.80} is nested too deeply, or has too large a number"
        raise Failure("invalid_input", f"{message}; bound the schema") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """No grammar can keep free keys from repeating, and the last value would hide the others."""
    value: dict[str, object] = {}
    for key, item in pairs:
        if key in value:
            remedy = "list the properties, and set additionalProperties to false"
            raise Failure("invalid_input", f"the model wrote the key {key!r:.80} twice; {remedy}")
        value[key] = item
    return value
