"""What llguidance allows of a narrowed schema."""

import itertools
import json
import random
from decimal import Decimal

import pytest
from llguidance import LLMatcher, LLTokenizer

from mlxk.engine.text.schema import narrowed

BYTES = LLTokenizer("byte")
CITY = {"properties": {"city": {"type": "string"}}}


def allowed(schema, texts):
    grammar = LLMatcher.grammar_from_json_schema(json.dumps(narrowed(schema)))
    start = LLMatcher(BYTES, grammar, log_level=0)

    def allows(text):
        matcher = start.deep_copy()
        whole = matcher.try_consume_tokens(list(text.encode())) == len(text)
        return whole and matcher.is_accepting()

    return [] if start.is_error() else list(filter(allows, texts))


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        *(({word: [CITY]}, ["{}"]) for word in ("anyOf", "allOf", "oneOf")),
        ({"anyOf": [CITY, {"type": "null"}]}, ["{}", "null"]),
        ({"anyOf": [{"items": {}}]}, ["[]"]),
        ({"required": []}, ["{}"]),
        (CITY | {"anyOf": [{"required": []}]}, ["{}"]),
        ({"type": ["object", "null"], "anyOf": [{"allOf": [CITY]}]}, ["{}", "null"]),
        ({"allOf": [{"type": ["object", "null"]}, CITY]}, ["{}", "null"]),
        ({"type": ["number", "null"], "maximum": 0.95, "multipleOf": 0.1}, ["null", "0.9"]),
    ],
)
def test_the_kinds_of_value_that_a_schema_allows(schema, values):
    assert allowed(schema, ["{}", "[]", "null", '"a"', "0.9"]) == values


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
