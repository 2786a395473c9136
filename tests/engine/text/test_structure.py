"""--choices, --schema and --logprobs."""

import json
import math
from datetime import datetime

import pytest

from support.commands import ROOT
from support.real_models import BASE, CHAT

EXPECTED = json.loads((ROOT / "tests" / "data" / "expected.json").read_text())["scores"]
SCHEMA = {
    "type": "object",
    "properties": {"people": {"type": "array", "items": {"enum": ["Ada", "Alan"]}, "maxItems": 2}},
    "required": ["people"],
    "additionalProperties": False,
}


def test_labelling_rows(real_served):
    rows = [{"text": "I love it, it is wonderful!"}, {"text": "Terrible. I hate it."}]
    flags = ["--template", "Sentiment of: {text}", "--choices", "positive,negative"]
    answers = real_served("gen", CHAT, *flags, stdin=rows).ok
    assert [(a["text"], a["input"]) for a in answers] == [
        ("positive", rows[0]),
        ("negative", rows[1]),
    ]


def test_a_base_model_chooses_as_it_would_go_on(real_served):
    jobs = [{"prompt": "One, two, three, four,"}, {"prompt": "Monday, Tuesday,"}]
    answers = real_served("gen", BASE, "--choices", "Wednesday, five", stdin=jobs).ok
    assert [answer["text"] for answer in answers] == ["five", "Wednesday"]


def test_a_number_that_begins_another_is_not_passed_over(real_served):
    job, scale = {"prompt": "Count: 5, 4, 3, 2, ", "raw": True, "max_tokens": 4}, range(1, 11)
    kinds = [{"choices": list(map(str, scale))}, {"schema": {"enum": list(scale)}}]
    kinds.append({"schema": {"type": "integer"}})
    answers = real_served("gen", CHAT, stdin=[job | kind for kind in kinds]).ok
    assert [answer["text"] for answer in answers] == ["1"] * 3


def test_extracting_people(real_served, tmp_path):
    (tmp_path / "people.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(SCHEMA).encode())
    rows = [{"text": "Ada wrote to Alan."}]
    answer = real_served(
        "gen", CHAT, "Extract the people", "--schema", "people.json", stdin=rows
    ).one
    assert answer["json"] == json.loads(answer["text"])
    assert set(answer["json"]["people"]) <= {"Ada", "Alan"}


def test_each_job_in_a_batch_keeps_to_its_own_constraint(served, babbler):
    choices = ["yes", "yes, but", 'n"o', "größer", "a</s>"]
    kinds = [{"choices": choices}, {"schema": SCHEMA}, {"max_tokens": 5}]
    jobs = [{"prompt": f"q{n}", "temperature": 9, "seed": n} | kinds[n % 3] for n in range(60)]
    answers = served("gen", babbler, stdin=jobs).ok
    picked = {answer["text"] for answer in answers[::3]}
    assert picked <= set(choices)
    assert len(picked) > 1
    assert all(list(answer["json"]) == ["people"] for answer in answers[1::3])
    assert {answer["finish_reason"] for answer in answers[2::3]} == {"length"}


def test_cut_off_json_is_an_error(served, babbler):
    ran = served("gen", babbler, stdin=[{"prompt": "q", "schema": SCHEMA, "max_tokens": 4}])
    assert (ran.data, ran.error["type"]) == ([], "invalid_input")
    assert "raise max_tokens" in ran.error["message"]


def test_the_excluded_end_of_a_narrow_range_is_never_the_answer(served, scripted):
    model = scripted(["?", "1"], [".", "2"])
    schema = {"type": "number", "exclusiveMinimum": 1, "maximum": 1.5}
    assert served("gen", model, stdin=[{"prompt": "?", "schema": schema}]).one["json"] == 1.2


def test_a_number_beside_an_excluded_end_stays_as_the_model_meant_it(served, scripted):
    model = scripted(["?", "0.10000000000000001"], ["!", "0.9"])
    jobs = [
        {"prompt": "?", "schema": {"type": "number", "exclusiveMinimum": 0.1, "maximum": 0.2}},
        {"prompt": "!", "schema": {"type": "number", "minimum": 0.5, "exclusiveMaximum": 1}},
    ]
    long, short = served("gen", model, stdin=jobs).ok
    assert (long["text"], long["json"] > 0.1, short["json"]) == ("0.10000000000000001", True, 0.9)


def test_json_that_repeats_a_key_is_an_error(served, scripted):
    twice = scripted(["?", '{"a": 1', ', "a": 2', "}"])
    job = {"prompt": "?", "schema": {"type": "object"}}
    assert "key 'a' twice" in served("gen", twice, stdin=[job]).error["message"]


def test_an_answer_that_slips_past_the_grammar_is_an_error(served, scripted):
    model = scripted(["?", '"a\\"b"'], ["!", '{"\\u0061": "big"}'], ["#", "0"])
    schemas = {
        "?": {"type": "string", "pattern": '^[^"]+$'},
        "!": {"properties": {"a": {"type": "integer"}}},
        "#": {"allOf": [{"type": "number", "exclusiveMinimum": 0}, {"maximum": 0.5}]},
    }
    jobs = [{"prompt": prompt, "schema": schema} for prompt, schema in schemas.items()]
    errors = served("gen", model, stdin=jobs).errors
    assert ["slipped past the schema" in error["message"] for error in errors] == [True] * 3


def test_a_number_beyond_a_double_is_an_error(served, scripted):
    huge = scripted(["?", '{"a": 4', "e512", "}"])
    job = {"prompt": "?", "schema": {"type": "object"}}
    assert "4e512 is too large" in served("gen", huge, stdin=[job]).error["message"]


def test_a_special_token_in_a_schema_is_named(real_served):
    job = {"prompt": "q", "schema": {"const": "a<|im_end|>b"}}
    assert "special tokens" in real_served("gen", CHAT, stdin=[job]).error["message"]


def test_a_schema_that_cannot_be_enforced_is_refused(served, babbler):
    error = served("gen", babbler, stdin=[{"prompt": "q", "schema": {"type": "colour"}}]).error
    assert error["type"] == "invalid_input"
    assert "colour" in error["message"]


@pytest.mark.parametrize(
    "job", [{"schema": {"name": "string"}}, {"choices": ["ab", "ac"], "max_tokens": 1}]
)
def test_an_example_for_a_schema_and_half_a_choice_are_errors(served, babbler, job):
    assert served("gen", babbler, stdin=[{"prompt": "q"} | job]).error["type"] == "invalid_input"


def test_an_integer_that_the_grammar_would_round_is_refused(served, babbler):
    large = 2**53 + 1
    rounded = [
        {"enum": [1, large]},
        {"const": {"id": -large}},
        {"type": "array", "items": {"type": "integer", "minimum": large}},
        {"type": "integer", "exclusiveMaximum": -large},
    ]
    int64 = {"type": "integer", "minimum": 0, "maximum": 2**63 - 1}
    schemas = [*rounded, {"const": 2**53}, int64]
    ran = served("gen", babbler, stdin=[{"prompt": "q", "schema": s} for s in schemas])
    assert [str(large) in error["message"] for error in ran.errors] == [True] * len(rounded)
    assert [type(answer["json"]) for answer in ran.data] == [int, int]
    assert ran.data[0]["json"] == 2**53


def test_a_refused_schema_is_explained_in_the_words_of_json_schema(served, babbler):
    schemas = [{"oneOf": [{"type": "integer"}, {"minimum": 3}]}]
    schemas += [{"type": "string", "pattern": "(?=a)b"}]
    schemas += [{"properties": {"required": ["d"]}}, {"type": "string", "format": "phone"}]
    schemas += [{"name": "p", "schema": {"type": "object"}}]
    ran = served("gen", babbler, stdin=[{"prompt": "q", "schema": s} for s in schemas])
    one_of, pattern, misplaced, phone, wrapped = (error["message"] for error in ran.errors)
    assert one_of.endswith("write anyOf instead")
    assert "in a pattern, look-around" in pattern
    assert '"required" is not inside' in misplaced
    assert phone.endswith("phone; write a pattern instead")
    assert "not a wrapper" in wrapped


def test_a_bound_beyond_64_bits_is_the_fault_of_its_job(served, babbler):
    job = {"prompt": "q", "schema": {"type": "integer", "maximum": 10**23}}
    assert served("gen", babbler, stdin=[job]).error["type"] == "invalid_input"


@pytest.mark.parametrize(("form", "time"), [("date", ""), ("date-time", "T10:00:00Z")])
def test_a_date_is_a_day_of_the_calendar(real_served, form, time):
    days = ["2024-02-29", "2000-02-29", "2023-12-31", "2023-02-29", "1900-02-29", "2023-04-31"]
    schema = {"type": "string", "format": form}
    jobs = [{"prompt": f"Repeat exactly: {day}{time}", "schema": schema} for day in days]
    written = [datetime.fromisoformat(a["json"]) for a in real_served("gen", CHAT, stdin=jobs).ok]
    assert [f"{moment:%Y-%m-%d}" for moment in written[:3]] == days[:3]


def test_properties_without_a_type_ask_for_an_object(served, babbler):
    flags = {"items": {"type": "boolean"}, "maxItems": 1}
    schema = {"properties": {"a": flags}, "required": ["a"], "additionalProperties": False}
    jobs = [{"prompt": "q", "schema": schema, "seed": n} for n in range(20)]
    ran = served("gen", babbler, "--temperature", 5, "--max-tokens", 20, stdin=jobs)
    assert ({type(answer["json"]["a"]) for answer in ran.ok}, ran.stderr) == ({list}, "")


@pytest.mark.parametrize("word", ["cons", "required", "maxLength"])
def test_a_misspelt_or_misplaced_keyword_is_warned_of(served, babbler, word):
    schema = {"type": "array", "items": {"type": "boolean", word: 1}, "maxItems": 1}
    assert (
        f'"{word}" in the schema is not'
        in served("gen", babbler, stdin=[{"prompt": "q", "schema": schema}]).stderr
    )


def test_an_enum_is_decided_by_whole_words(real_served):
    values = {"enum": ["positive", "negative"]}
    texts = ["I love it, it is wonderful!", "Terrible. I hate it."]
    jobs = [{"prompt": f"Sentiment of: {text}", "schema": values} for text in texts]
    assert [a["json"] for a in real_served("gen", CHAT, stdin=jobs).ok] == values["enum"]


def test_every_value_of_an_enum_can_still_be_written(served, babbler):
    values = ["a", "ab", "a b", "größer", "-", "", 1, 12, True, None]
    jobs = [{"prompt": "q", "schema": {"enum": values}, "seed": n} for n in range(120)]
    answers = served("gen", babbler, "--temperature", 100, stdin=jobs).ok
    assert {a["text"] for a in answers} == {json.dumps(v, ensure_ascii=False) for v in values}


@pytest.mark.parametrize(("kind", "model"), [("chat", CHAT), ("base", BASE)])
def test_probabilities_and_logprobs_are_those_of_transformers(real_served, kind, model):
    prompt, probabilities, logprobs = EXPECTED[kind].values()
    jobs = [{"choices": list(probabilities)}, {"logprobs": 3, "max_tokens": 3}]
    chosen, free = real_served("gen", model, stdin=[{"prompt": prompt} | job for job in jobs]).ok
    # The key/value cache has the model's 16 bits here, and 32 in the reference.
    assert chosen["probabilities"] == pytest.approx(probabilities, abs=0.015)
    assert chosen["text"] == max(probabilities, key=probabilities.get)
    assert chosen["probability"] == chosen["probabilities"][chosen["text"]]
    for entry, expected in zip(free["logprobs"], logprobs, strict=True):
        assert [top["token"] for top in entry["top"]] == list(expected)
        assert [top["logprob"] for top in entry["top"]] == pytest.approx(
            list(expected.values()), abs=0.05
        )
        assert entry["top"][0] == {"token": entry["token"], "logprob": entry["logprob"]}


def test_probabilities_are_how_often_sampling_ends_in_each_choice(served, babbler):
    choices = ["ax", "ay", "ayb", "ayc", "b", "ccd", "cce"]
    jobs = [{"prompt": "q", "choices": choices, "seed": seed} for seed in range(100)]
    answers = served("gen", babbler, "--temperature", 1, stdin=jobs).ok
    alone = served("gen", babbler, stdin=jobs[:1]).one["probabilities"]
    assert sum(alone.values()) == pytest.approx(1)
    assert all(answer["probabilities"] == pytest.approx(alone, abs=1e-3) for answer in answers)
    shares = {c: sum(answer["text"] == c for answer in answers) / len(answers) for c in choices}
    assert shares == pytest.approx(alone, abs=0.12)


def test_logprobs_ignore_temperature_penalties_and_choices(served, babbler):
    plain = {"prompt": "q", "logprobs": 20, "max_tokens": 3}
    free = served("gen", babbler, stdin=[plain]).one
    changes = [{"temperature": 5, "repetition_penalty": 9}, {"choices": [free["text"]]}]
    hot, chosen = served("gen", babbler, stdin=[plain | change for change in changes]).ok

    def numbers(entries):
        return pytest.approx([entry["logprob"] for entry in entries], abs=1e-3)

    assert numbers(hot["logprobs"][0]["top"]) == [e["logprob"] for e in free["logprobs"][0]["top"]]
    assert numbers(chosen["logprobs"]) == [entry["logprob"] for entry in free["logprobs"]]
    assert "".join(entry["token"] for entry in free["logprobs"]) == free["text"]
    assert 0 < sum(math.exp(top["logprob"]) for top in free["logprobs"][0]["top"]) < 1
