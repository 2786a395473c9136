"""How tokens become an answer: ends, stop strings, characters, reasoning and tool calls."""

import json

import pytest

from support import tiny

THINKS = {"special": ["<think>", "</think>"]}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALLS_TOOLS = "{% if tools %}<tool_call>{{ tool_call.name if 0 }}{% endif %}" + tiny.ECHO


def both_ways(served, model, prompt, *flags):
    """The record, having checked that the streamed text is the same."""
    answer = served("gen", model, prompt, *flags).one
    assert served("gen", model, prompt, *flags, "--text").text == answer["text"] + "\n"
    return answer


def test_every_declared_end_token_stops_and_none_shows(served, scripted):
    ends = ["<a>", "<b>", "<c>"]
    scripts = [[prompt, f"to {end}", end, "more"] for prompt, end in zip("abc", ends, strict=True)]
    model = scripted(*scripts, ["d", "plain", "</s>", "more"])
    config = json.loads((model / "config.json").read_text())
    a, b, c = (tiny.token_id(model, end) for end in ends)
    (model / "config.json").write_text(json.dumps(config | {"eos_token_id": a}))
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [b, c]}))
    answers = served("gen", model, "--input", "lines", stdin="a\nb\nc\nd\n").ok
    assert [a["text"] for a in answers] == ["to <a>", "to <b>", "to <c>", "plain"]
    assert {a["finish_reason"] for a in answers} == {"stop"}


def test_the_templates_own_end_of_turn_stops_though_undeclared(served, scripted):
    template = "{# <|im_end|> #}" + tiny.ECHO
    model = scripted(["a", "hi", "<|im_end|>", "more"], special=["<|im_end|>"], template=template)
    assert both_ways(served, model, "a")["text"] == "hi"


@pytest.mark.parametrize(
    ("tokens", "stops", "text"),
    [
        (["on", "e E", "ND two"], ["END"], "one "),
        (["on", "e E", "N"], ["END"], "one EN"),
        (["one two three"], ["three", "two"], "one "),
        (["x ab", "cd", "ef"], ["bc", "abcde"], "x "),
    ],
)
def test_stop_strings(served, scripted, tokens, stops, text):
    flags = [word for stop in stops for word in ("--stop", stop)]
    answer = both_ways(served, scripted(["q", *tokens]), "q", *flags)
    assert (answer["text"], answer["finish_reason"]) == (text, "stop")


def test_a_character_is_never_split(served, scripted):
    model = scripted(["q", "ok ", *(bytes([byte]) for byte in "😀".encode())])
    assert both_ways(served, model, "q")["text"] == "ok 😀"
    cut = both_ways(served, model, "q", "--max-tokens", 3)
    assert (cut["text"], cut["finish_reason"]) == ("ok ", "length")


def test_an_endless_answer_is_cut_off_and_says_so(served, scripted):
    ran = served("gen", scripted(["q", "la", "la"]), "q")
    assert (ran.one["finish_reason"], ran.one["usage"]["completion_tokens"]) == ("length", 2048)
    assert "cut off" in ran.stderr


def test_the_context_bounds_prompt_and_answer(served, scripted):
    model = scripted(["q", "la", "la"], max_position_embeddings=64)
    ran = served("gen", model, stdin=[{"prompt": "q" * 200}, {"prompt": "q" * 60}])
    assert ran.error["type"] == "context_overflow"
    assert "200 tokens" in ran.error["message"]
    assert ran.data[0]["usage"] == {"prompt_tokens": 60, "completion_tokens": 4}
    assert ran.data[0]["finish_reason"] == "length"
    assert "is full, so shorten the prompt" in ran.stderr
    schema = {"const": "a value that is longer than the room"}
    ran = served("gen", model, stdin=[{"prompt": "q" * 60, "schema": schema}])
    assert "is full, so shorten the prompt" in ran.error["message"]
    ran = served("gen", model, "--max-tokens", 9, stdin=[{"prompt": "q", "max_tokens": 1}])
    assert 'raise its "max_tokens"' in ran.stderr


def test_control_codes_reach_records_but_not_a_terminal(served, scripted):
    model = scripted(["q", "a\x1b[2Jb"])
    assert served("gen", model, "q").one["text"] == "a\x1b[2Jb"
    assert served("gen", model, "q", "--text").text == "a\ufffd[2Jb\n"


@pytest.mark.parametrize(
    ("script", "options"),
    [
        (["q", "<think>", "hmm", "</think>", "\n\n", "yes"], THINKS),
        (["q", "<th", "ink>hmm</", "think>", "yes"], {}),
        (["<think>", "hmm", "</think>", "yes"], THINKS | {"template": tiny.ECHO + "<think>"}),
    ],
    ids=["tokens", "split tags", "opened by the template"],
)
def test_reasoning_is_kept_out_of_the_text(served, scripted, script, options):
    answer = both_ways(served, scripted(script, **options), "q")
    assert (answer["reasoning"], answer["text"]) == ("hmm", "yes")


def test_channels(served, scripted):
    script = ["t", "<|channel|>analysis<|message|>", "hmm", "<|end|>"]
    script += ["<|start|>assistant<|channel|>final<|message|>", "yes", "<|return|>", "more"]
    special = ["<|channel|>", "<|message|>", "<|end|>", "<|return|>"]
    answer = both_ways(
        served, scripted(script, special=special, template=tiny.ECHO + "assistant"), "q"
    )
    assert (answer["reasoning"], answer["text"]) == ("hmm", "yes")


@pytest.mark.parametrize("flag", ["--no-think", "--no-reasoning"])
def test_no_think_tells_the_template(served, scripted, flag):
    scripts = ["q", "<think>", "hmm", "</think>", "slow"], ["n", "fast"]
    model = scripted(
        *scripts, template=tiny.ECHO + "{{ 'q' if enable_thinking else 'n' }}", **THINKS
    )
    answer = served("gen", model, "q", flag).one
    assert answer["text"] == "fast"
    assert "reasoning" not in answer


def test_think_tags_inside_a_sentence_are_text(served, scripted):
    model = scripted(["q", "Strip `", "<think>", "…", "</think>", "` first."], **THINKS)
    assert served("gen", model, "q").one["text"] == "Strip `<think>…</think>` first."


def test_an_unpaired_end_of_reasoning_stays_and_is_told(served, scripted):
    model = scripted(["q", "Maybe 5.", "</think>", "4"], **THINKS)
    ran = served("gen", model, "q")
    assert (ran.one["text"], "lone </think>" in ran.stderr) == ("Maybe 5.</think>4", True)


def test_a_stop_string_does_not_reach_across_a_call(served, scripted):
    a, b = (
        f'<tool_call>{{"name": "weather", "arguments": {{"n": {n}}}}}</tool_call>' for n in "12"
    )
    model = scripted(["q", "Wait.\n", a, "\n", b], template=CALLS_TOOLS)
    answer = served("gen", model, stdin=[{"prompt": "q", "tools": [TOOL], "stop": ["\n\n"]}]).one
    assert [call["function"]["arguments"]["n"] for call in answer["tool_calls"]] == [1, 2]


def test_the_texts_around_a_call_stay_apart(served, scripted):
    call = '<tool_call>{"name": "weather", "arguments": {}}</tool_call>'
    model = scripted(["q", "I look", call, "now"], template=CALLS_TOOLS)
    assert (
        served("gen", model, stdin=[{"prompt": "q", "tools": [TOOL]}]).one["text"] == "I look now"
    )


def test_a_call_against_the_tool_choice_is_told(served, scripted):
    model = scripted(["q", '<tool_call>{"name": "weather"}</tool_call>'], template=CALLS_TOOLS)
    ran = served("gen", model, stdin=[{"prompt": "q", "tools": [TOOL], "tool_choice": "none"}])
    assert ran.ok and "its call stays in the text" in ran.stderr


def test_tool_calls(served, scripted):
    call = '{"name": "weather", "arguments": {"city": "Köln"}}'
    good = ["q", "<tool_call>", call, "</tool_call>"]
    model = scripted(good, ["b", "<tool_call>{oops</tool_call>"], template=CALLS_TOOLS)
    ran = served("gen", model, stdin=[{"prompt": p, "tools": [TOOL]} for p in "qb"])
    (answer,) = ran.data
    assert (answer["text"], answer["finish_reason"]) == ("", "tool_calls")
    assert [c["function"] for c in answer["tool_calls"]] == [json.loads(call)]
    assert "malformed tool call" in ran.error["message"]


def test_tools_are_refused_where_the_template_would_drop_them(served, babbler):
    ran = served("gen", babbler, stdin=[{"prompt": "q", "tools": [TOOL]}])
    assert ran.error["type"] == "unsupported_model"


@pytest.mark.parametrize(
    ("template", "flags", "tokens"),
    [
        (tiny.TEMPLATE, [], len(["<s>", "<|user|>", "q", "</s>", "<|assistant|>"])),
        (tiny.TEMPLATE, ["--raw"], 2),
        (None, [], 2),
    ],
)
def test_one_start_token(served, scripted, template, flags, tokens):
    answer = served("gen", scripted(template=template), "q", *flags).one
    assert answer["usage"]["prompt_tokens"] == tokens


def test_a_system_message_survives_a_template_that_rejects_it(served, scripted):
    rejects = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    answer = served("gen", scripted(template=rejects + tiny.ECHO), "q", "--system", "sys").one
    assert answer["usage"]["prompt_tokens"] == len("sys\n\nq")


CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLenght": 9}}}


@pytest.mark.parametrize(
    ("tool", "warning"),
    [
        ({"function": {"name": "w", "input_schema": CITY}}, '"input_schema" is not read'),
        ({"function": {"name": "w"}, "parameters": CITY}, '"parameters" is not read'),
        ({"function": {"name": "w", **CITY}}, '"properties" is not read'),
        ({"function": {"name": "w", "parameters": CITY, "required": ["city"]}}, "put it inside"),
        ({"function": {"name": "w"}, "strict": True}, '"strict" is not read'),
        ({"function": {"name": "w", "parameters": CITY}}, '"maxLenght" in the schema'),
    ],
)
def test_arguments_of_a_tool_that_have_no_effect_are_told(served, scripted, tool, warning):
    job = {"text": "q", "tools": [{"type": "function"} | tool]}
    ran = served("gen", scripted(["q", "a"], template=CALLS_TOOLS), stdin=[job] * 2)
    assert (len(ran.ok), ran.stderr.count(warning)) == (2, 1)


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
def test_a_carriage_return_is_printed_as_one_line_end(served, scripted, flags):
    model = scripted(["q", "10\r", "20\r", "\n30"])
    assert served("gen", model, "-n", "q", "--text", *flags).text == "10\n20\n30\n"
