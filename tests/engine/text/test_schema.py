"""What llguidance allows of a narrowed schema."""

import itertools
import json
import random
from decimal import Decimal

import pytest
from llguidance import LLMatcher, LLTokenizer

from mlxk.core.errors import Failure
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.schema import narrowed
from mlxk.engine.text.validation import validate

BYTES = LLTokenizer("byte")
CITY = {"properties": {"city": {"type": "string"}}}


def allowed(schema, texts):
    grammar = LLMatcher.grammar_from_json_schema(json.dumps(narrowed(schema)))
    start = LLMatcher(BYTES, grammar, log_level=0)

    def allows(text):
        matcher = start.deep_copy()
        whole = matcher.try_consume_tokens(list(text.encode())) == len(text.encode())
        return whole and matcher.is_accepting()

    return [] if start.is_error() else list(filter(allows, texts))


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        *(({word: [CITY]}, ["{}"]) for word in ("anyOf", "allOf", "oneOf")),
        ({"anyOf": [CITY, {"type": "null"}]}, ["{}", "null"]),
        ({"anyOf": [{"items": {}}]}, ["[]"]),
        ({"type": "number", "minimum": 0.9, "exclusiveMinimum": True}, []),
        ({"type": "number", "minimum": 0.9, "exclusiveMinimum": False}, ["0.9"]),
        ({"required": []}, ["{}"]),
        (CITY | {"anyOf": [{"required": []}]}, ["{}"]),
        ({"type": ["object", "null"], "anyOf": [{"allOf": [CITY]}]}, ["{}", "null"]),
        ({"allOf": [{"type": ["object", "null"]}, CITY]}, ["{}", "null"]),
        ({"type": ["number", "null"], "maximum": 0.95, "multipleOf": 0.1}, ["null", "0.9"]),
        ({"minimum": 0}, ["0.9"]),
        ({"anyOf": [{"maxLength": 1}, {"type": "null"}]}, ["null", '"a"']),
        ({"enum": [None, "a"], "maxLength": 1}, ["null", '"a"']),
    ],
)
def test_the_kinds_of_value_that_a_schema_allows(schema, values):
    assert allowed(schema, ["{}", "[]", "null", '"a"', "0.9"]) == values


@pytest.mark.parametrize("draft", ["draft-04/", "draft-07/", ""])
@pytest.mark.parametrize(
    "schema",
    [
        {"items": {"const": "z"}},
        {"prefixItems": [{"const": "z"}], "additionalItems": False},
        {"items": [{"enum": ["z"]}, {"$ref": "#/items/0"}], "additionalItems": False},
        {"definitions": {"z": {"$id": "#z", "id": "#z", "const": "z"}}, "items": {"$ref": "#z"}},
    ],
)
def test_keywords_hold_under_any_draft(schema, draft):
    schema = schema | {"$schema": f"http://json-schema.org/{draft}schema#"}
    assert allowed(schema, ['["z"]', "[1]", '["z",1]']) == ['["z"]']
    with pytest.raises(Failure, match="slipped past"):
        validate(SamplingParams(schema=schema), "[1]", [])


def test_a_range_allows_exactly_its_numbers():
    rng = random.Random(1)
    for _ in range(300):
        places = rng.randint(1, 3)
        low = Decimal(rng.randint(-300, 300)).scaleb(-places)
        high = low + Decimal(rng.choice([1, 2, 5, rng.randint(1, 400)])).scaleb(-places)
        above = rng.choice(["minimum", "exclusiveMinimum"])
        below = rng.choice(["maximum", "exclusiveMaximum"])
        step = Decimal(rng.choice(["0", "0.1", "0.01", "0.05", "0.5"]))
        schema = {"type": "number", above: float(low), below: float(high)}
        schema |= {"multipleOf": float(step)} if step else {}
        near = itertools.product((low, high), range(4), range(-5, 6))
        numbers = sorted({round(end + Decimal(n).scaleb(-p), p) for end, p, n in near})
        texts = {number: f"{number.normalize() + 0:f}" for number in numbers}
        excluded = {low} if above != "minimum" else set()
        excluded |= {high} if below != "maximum" else set()
        fitting = [n for n in numbers if low <= n <= high and not (step and n % step)]
        expected = [texts[n] for n in fitting if n not in excluded]
        assert allowed(schema, texts.values()) == expected, schema


def test_only_enforced_calls_are_validated():
    function = {"name": "f", "parameters": {"properties": {"n": {"multipleOf": 0.01}}}}
    free = SamplingParams(tools=[{"function": function}])
    strict = SamplingParams(tools=[{"function": function | {"strict": True}}])
    good, bad = ([{"function": {"name": "f", "arguments": {"n": n}}}] for n in (0.07, 0.075))
    validate(free, "", bad)
    for settings in (strict, free._replace(tool_choice="required")):
        validate(settings, "", good)
        with pytest.raises(Failure, match=r"call of f slipped past the schema .* at /n"):
            validate(settings, "", bad)


def test_a_pattern_that_only_the_grammar_knows_is_left_to_it():
    schema = {"type": "string", "pattern": "^[[:alpha:]]+$"}
    validate(SamplingParams(schema=schema), '"a"', [])
    assert allowed(schema, ['"a"', '"1"']) == ['"a"']


@pytest.mark.parametrize("text", ["[" * 10**5 + "]" * 10**5, "1e" + "9" * 30], ids=["deep", "big"])
def test_an_answer_that_cannot_be_read_fails_only_its_job(text):
    with pytest.raises(Failure, match="bound the schema"):
        validate(SamplingParams(schema={}), text, [])
