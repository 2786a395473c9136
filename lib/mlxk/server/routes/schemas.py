"""Sees that the schemas in a request are not passed over without a word."""

from collections.abc import Mapping

from mlxk.engine.text.contradictions import contradictions
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.schema import idle_keywords, misplaced_field, stray_keywords
from mlxk.server.errors import bad
from mlxk.server.log import log


def response_schema(response_format: object) -> object:
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_object", "schema": dict(schema)} if schema:  # as in llama.cpp
            return schema
        case {"type": "json_schema"}:
            raise bad("response_format", 'has no schema under "json_schema": {"schema": …}')
        case {"type": "text" | "json_object" as kind, **others}:
            if others.get("schema") or others.get("json_schema"):
                raise bad("response_format", "has a schema, so its type must be json_schema")
            return None if kind == "text" else {"type": "object"}
    raise bad("response_format", "must have the type text, json_object or json_schema")


def refuse_misplaced(tool: Mapping[str, object], remedy: str) -> None:
    if cause := misplaced_field(tool):
        raise bad("tools", f"would not be used as given: {cause}; {remedy}")


def log_idle_keywords(settings: SamplingParams) -> None:
    """JSON Schema allows unknown keywords, and clients send some, so they are not refused."""
    functions = [tool["function"] for tool in settings.callable_tools]
    schemas, words = [settings.schema or {}], set[str]()
    for function in functions:
        if settings.is_enforced or function.get("strict"):
            schemas.append(function.get("parameters") or {})
            words.update(stray_keywords(function))
    for schema in schemas:
        words.update(idle_keywords(schema))
        for message in contradictions(schema):
            log("warning", message=message)
    if words:
        cause = "a request's schema has keywords that are not enforced"
        log("warning", message=f"{cause}: {sorted(words)}")
