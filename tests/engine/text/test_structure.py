"""--choices and --schema."""

import json

import pytest

from support.real_models import BASE, CHAT

SCHEMA = {
    "type": "object",
    "properties": {"people": {"type": "array", "items": {"enum": ["Ada", "Alan"]}, "maxItems": 2}},
    "required": ["people"],
    "additionalProperties": False,
}


def test_labelling_rows(served):
    rows = [{"text": "I love it, it is wonderful!"}, {"text": "Terrible. I hate it."}]
    flags = ["--template", "Sentiment of: {text}", "--choices", "positive,negative"]
    answers = served("gen", CHAT, *flags, stdin=rows).ok
    assert [(a["text"], a["input"]) for a in answers] == [
        ("positive", rows[0]),
        ("negative", rows[1]),
    ]


def test_a_base_model_chooses_as_it_would_go_on(served):
    jobs = [{"prompt": "One, two, three, four,"}, {"prompt": "Monday, Tuesday,"}]
    answers = served("gen", BASE, "--choices", "Wednesday, five", stdin=jobs).ok
    assert [answer["text"] for answer in answers] == ["five", "Wednesday"]


def test_extracting_people(served, tmp_path):
    (tmp_path / "people.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(SCHEMA).encode())
    rows = [{"text": "Ada wrote to Alan."}]
    answer = served("gen", CHAT, "Extract the people", "--schema", "people.json", stdin=rows).one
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


def test_cut_off_json_is_not_offered_as_json(served, babbler):
    answer = served("gen", babbler, stdin=[{"prompt": "q", "schema": SCHEMA, "max_tokens": 4}]).one
    assert answer["finish_reason"] == "length"
    assert "json" not in answer


def test_a_schema_that_cannot_be_enforced_is_refused(served, babbler):
    error = served("gen", babbler, stdin=[{"prompt": "q", "schema": {"type": "colour"}}]).error
    assert error["type"] == "invalid_input"
    assert "colour" in error["message"]


@pytest.mark.parametrize(
    "job", [{"schema": {"name": "string"}}, {"choices": ["ab", "ac"], "max_tokens": 1}]
)
def test_an_example_for_a_schema_and_half_a_choice_are_errors(served, babbler, job):
    assert served("gen", babbler, stdin=[{"prompt": "q"} | job]).error["type"] == "invalid_input"
