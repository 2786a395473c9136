"""Reasoning, tool calls and the end of a turn in each family's format.

The models follow scripts. A template holds only the marks by which its format is recognised.
"""

import json
from typing import NamedTuple

import pytest
from mlx_lm import tokenizer_utils

from mlxk.core.models.folder import open_folder
from mlxk.engine.text.answer import Answer
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.vocabulary import Vocabulary
from support import tiny

CITY = {"type": "object", "properties": {"city": {"enum": ["Köln", "Oslo"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "parameters": CITY | {"additionalProperties": False}}
TOOLS = [{"type": "function", "function": f} for f in ({"name": "time"}, WEATHER)]
STRICT = [{"type": "function", "function": WEATHER | {"strict": True}}]
ARGUMENTS = '{"city": "Köln"}'
CALL = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
THINK = ["<think>", "hmm", "</think>"]
QWEN = "<tool_call> tool_call.name <|im_end|>"


class Family(NamedTuple):
    """`call` starts with the tokens that open it, and `body` is the index of the next one."""

    marks: str
    thought: list[str]
    call: list[str]
    end: str
    body: int = 1
    prompt: str = "q"


def between(start, body, end, marks="", thought=THINK, turn_end="<|im_end|>", **more):
    return Family(f"{marks or start} {turn_end}", thought, [start, body, end], turn_end, **more)


FAMILIES = {
    "qwen": between("<tool_call>", CALL, "</tool_call>", QWEN),
    "hermes": between("<tool_call>", CALL, "</tool_call>", 'if tools tool_calls <tool_call>"name"'),
    "qwen3_coder": between(
        "<tool_call>",
        "\n<function=weather>\n<parameter=city>\nKöln\n</parameter>\n</function>\n",
        "</tool_call>",
        "<tool_call>\n<function=",
    ),
    "glm": between(
        "<tool_call>",
        "weather<arg_key>city</arg_key><arg_value>Köln</arg_value>",
        "</tool_call>",
        "[gMASK] <arg_key>",
        turn_end="<|observation|>",
    ),
    "gemma4": between(
        "<|tool_call>",
        'call:weather{city:<|"|>Köln<|"|>}',
        "<tool_call|>",
        "<|tool_call> <tool_call|>",
        ["<|channel>", "thought\nhmm", "<channel|>"],
        "<|tool_response>",
    ),
    "function_gemma": between(
        "<start_function_call>",
        "call:weather{city:<escape>Köln<escape>}",
        "<end_function_call>",
        thought=[],
        turn_end="<start_function_response>",
    ),
    "llama": Family(
        '<|start_header_id|> if tools "parameters": ',
        [],
        ["<|python_tag|>", '{"name":', f' "weather", "parameters": {ARGUMENTS}}}'],
        "<|eom_id|>",
        body=2,
    ),
    "mistral": Family(
        "[TOOL_CALLS] [ARGS]",
        ["[THINK]", "hmm", "[/THINK]"],
        ["[TOOL_CALLS]", "weather", "[ARGS]", ARGUMENTS],
        "</s>",
    ),
    "mistral_v3": Family("[TOOL_CALLS]", [], ["[TOOL_CALLS]", f"[{CALL}]"], "</s>"),
    "deepseek_v3": between(
        "<｜tool▁calls▁begin｜>",
        f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n{ARGUMENTS}\n```"
        "<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>",
        "in tools <｜tool▁calls▁begin｜>",
    ),
    "deepseek_v31": between(
        "<｜tool▁calls▁begin｜>",
        f"<｜tool▁call▁begin｜>weather<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>",
        "in tools <｜tool▁calls▁begin｜>",
    ),
    "deepseek_v32": between(
        "<｜DSML｜function_calls>",
        '\n<｜DSML｜invoke name="weather">\n<｜DSML｜parameter name="city" string="true">Köln'
        "</｜DSML｜parameter>\n</｜DSML｜invoke>\n",
        "</｜DSML｜function_calls>",
    ),
    "deepseek_v4": between(
        "<｜DSML｜tool_calls>",
        '<｜DSML｜invoke name="weather"><｜DSML｜parameter name="city" string="false">"Köln"'
        "</｜DSML｜parameter></｜DSML｜invoke>",
        "</｜DSML｜tool_calls>",
    ),
    "gpt_oss": Family(
        "",
        ["<|channel|>analysis<|message|>", "hmm", "<|end|>"],
        ["<|channel|>", "commentary to=functions", ".weather json", "<|message|>", ARGUMENTS],
        "<|call|>",
        body=4,
        prompt="assistant",
    ),
    "kimi_k2": between(
        "<|tool_calls_section_begin|>",
        f"<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{ARGUMENTS}"
        "<|tool_call_end|>",
        "<|tool_calls_section_end|>",
    ),
    "kimi_k3": Family(
        "<|end_of_msg|>",
        ["<|open|>think<|sep|>", "hmm", "<|close|>think<|sep|>"],
        [
            "<|open|>",
            "tools<|sep|>",
            '<|open|>call tool="weather"<|sep|><|open|>argument key="city" type="string"',
            "<|sep|>",
            "Köln<|close|>argument<|sep|><|close|>call<|sep|>",
            "<|close|>",
            "tools<|sep|> ",
        ],
        "<|end_of_msg|>",
        body=2,
    ),
    "minimax": between(
        "<minimax:tool_call>",
        '<invoke name="weather"><parameter name="city">Köln</parameter></invoke>',
        "</minimax:tool_call>",
    ),
    "longcat": between(
        "<longcat_tool_call>",
        "weather<longcat_arg_key>city</longcat_arg_key><longcat_arg_value>Köln</longcat_arg_value>",
        "</longcat_tool_call>",
        thought=["<longcat_think>", "hmm", "</longcat_think>"],
    ),
    "pythonic": between("<|tool_call_start|>", '[weather(city="Köln")]', "<|tool_call_end|>"),
    "minicpm5": between(
        "<function name=",
        '"weather"><param name="city">Köln</param>',
        "</function>",
        '<function name=" <param name="',
    ),
}


def is_special(piece):
    is_one_tag = piece.count(piece[0]) == 1 and piece[0] + piece[-1] in ("<>", "[]")
    return is_one_tag and piece.isascii() and " " not in piece and "(" not in piece


def model_of(scripted, family, *more_scripts):
    script = [family.prompt[-1], *family.thought, *family.call, family.end]
    script += [] if family.end == "</s>" else ["more"]
    template = f"{{# {family.marks} #}}{tiny.ECHO}"
    special = list(filter(is_special, script))
    return scripted(script, *more_scripts, special=special, template=template)


def choices(server, model, prompt="q", **parameters):
    reply = server.chat(model.name, prompt, **parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"]


def called(message):
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def streamed(server, model, prompt, **parameters):
    lines = server.chat(model.name, prompt, stream=True, **parameters).text.split("\n\n")[:-2]
    message = {}
    for line in lines:
        for key, value in json.loads(line.removeprefix("data: "))["choices"][0]["delta"].items():
            message[key] = message[key] + value if key in message else value
    return message


@pytest.mark.parametrize("name", FAMILIES)
def test_each_format_alone_batched_streamed_and_enforced(server, scripted, name):
    family = FAMILIES[name]
    model, prompt = model_of(scripted, family), family.prompt
    answers = [*choices(server, model, prompt, tools=TOOLS)]
    answers += choices(server, model, prompt, tools=TOOLS, n=2)
    assert {answer["finish_reason"] for answer in answers} == {"tool_calls"}
    messages = [answer["message"] for answer in answers]
    for message in [*messages, streamed(server, model, prompt, tools=TOOLS)]:
        assert called(message) == [("weather", {"city": "Köln"})]
        assert message.get("reasoning_content") == ("hmm" if family.thought else None)
        assert not message["content"]
    # At this temperature the script counts for little, and only the grammar makes a call.
    named = {"tools": TOOLS, "tool_choice": TOOLS[1], "temperature": 50, "seed": 0}
    (forced,) = choices(server, model, prompt, **named)
    assert called(forced["message"]) in ([("weather", {"city": c})] for c in ("Köln", "Oslo"))
    assert not forced["message"]["content"]


@pytest.mark.parametrize("name", ["qwen", "glm", "llama", "mistral", "gpt_oss", "kimi_k2"])
def test_a_strict_tool_keeps_to_its_schema_and_leaves_the_model_free(server, scripted, name):
    family = FAMILIES[name]
    wrong = family._replace(call=[*family.call[: family.body], "nonsense"])
    model = model_of(scripted, wrong, ["p", "plain"])
    (answer,) = choices(server, model, family.prompt, tools=STRICT)
    assert called(answer["message"]) in ([("weather", {"city": c})] for c in ("Köln", "Oslo"))
    assert answer["message"].get("reasoning_content") == ("hmm" if family.thought else None)
    assert choices(server, model, "p", tools=STRICT)[0]["message"]["content"] == "plain"


@pytest.mark.parametrize("name", ["qwen", "llama", "mistral", "gpt_oss", "minicpm5"])
def test_with_tools_and_a_schema_the_answer_is_one_call_or_the_json(served, scripted, name):
    family = FAMILIES[name]
    value = {"name": "Ada <function name="}  # This is how Llama's calls and MiniCPM's begin.
    job = {"prompt": family.prompt, "tools": STRICT, "schema": {"const": value}, "temperature": 99}
    jobs = [job | {"seed": seed} for seed in range(24)]
    jobs.append(job | {"tool_choice": "required"})
    *answers, forced = served("gen", model_of(scripted, family), stdin=jobs).ok
    assert {answer["finish_reason"] for answer in answers} == {"tool_calls", "stop"}
    for answer in [*answers, forced]:
        if answer["finish_reason"] == "stop":
            assert (answer["json"], functions(answer)) == (value, [])
        else:
            assert [call["name"] for call in functions(answer)] == ["weather"]
            assert (answer["text"], answer.get("json")) == ("", None)
    assert forced["finish_reason"] == "tool_calls"


@pytest.mark.parametrize("ending", [[], ["</tool_call>"]])
def test_qwen3_coders_call_is_read_without_its_opening_marker(server, scripted, ending):
    family = FAMILIES["qwen3_coder"]
    header, rest = family.call[1].split(">", 1)
    model = model_of(scripted, family._replace(call=["Wait.", f"{header}>", rest, *ending]))
    (answer,) = choices(server, model, tools=TOOLS)
    assert called(answer["message"]) == [("weather", {"city": "Köln"})]
    assert answer["message"]["content"].strip() == "Wait."
    (strict,) = choices(server, model, tools=STRICT)
    assert called(strict["message"]) in ([("weather", {"city": c})] for c in ("Köln", "Oslo"))


@pytest.mark.parametrize("name", ["qwen", "glm", "gemma4", "minimax"])
def test_a_call_with_only_its_end_marker_is_an_error(served, scripted, name):
    family = FAMILIES[name]
    model = model_of(scripted, family._replace(call=family.call[1:]), family.call[:1])
    job = {"prompt": "q", "tools": TOOLS}
    assert "does not begin with" in served("gen", model, stdin=[job]).error["message"]


def test_a_stop_text_ends_the_answer_before_a_call_in_the_same_token(server, scripted):
    family = FAMILIES["qwen"]
    model = model_of(scripted, family._replace(call=["Yes. <tool_call>", *family.call[1:]]))
    (answer,) = choices(server, model, tools=TOOLS, stop=["."])
    assert (answer["message"]["content"], called(answer["message"])) == ("Yes", [])


def test_an_end_marker_too_many_does_no_harm(server, scripted):
    family = FAMILIES["qwen"]
    model = model_of(scripted, family._replace(call=["weather?", *family.call, " </tool_call>"]))
    (answer,) = choices(server, model, tools=TOOLS)
    assert called(answer["message"]) == [("weather", {"city": "Köln"})]


def test_a_strict_call_cannot_pass_the_grammar_inside_one_token(server, scripted):
    call = ['x<tool_call>{"name": "weather", "arguments": {}}</tool_call>']
    model = model_of(scripted, FAMILIES["qwen"]._replace(call=call))
    assert "malformed call of a strict tool" in server.chat(model.name, "q", tools=STRICT).text


def test_a_strict_tools_parameters_must_be_an_object(server, scripted):
    tools = [{"function": {"name": "time", "strict": True, "parameters": {"type": "string"}}}]
    reply = server.chat(model_of(scripted, FAMILIES["qwen"]).name, "q", tools=tools)
    assert (reply.status_code, "type object" in reply.text) == (400, True)


def test_muse_sparks_headers(scripted):
    """mlx-lm picks this format by the model's architecture, so the test takes the model's part."""
    special = ["<|message|>", "<|eom|>", "<|start|>", "<|eot|>"]
    folder = scripted(special=special, template="<atem:function_calls> <|eot|>")
    tokenizer = tokenizer_utils.load(folder, defaults={"chat_template_type": "muse_spark"})
    vocabulary = Vocabulary(tokenizer, open_folder(folder))
    section, settings = vocabulary.first_section("assistant"), SamplingParams(tools=TOOLS)
    answer = Answer(vocabulary, settings, [0], section, limit=999, continuation=False)
    text = (
        " to=self<|message|>hmm<|eom|><|start|>assistant to=user<|message|>Wait<|eom|><|start|>"
        'assistant to=weather<|message|><atem:function_calls><atem:invoke name="weather">'
        '<atem:parameter name="city">Köln</atem:parameter></atem:invoke></atem:function_calls>'
        "<|eot|>"
    )
    for token in tokenizer.encode(text, add_special_tokens=False):
        events = answer.add(token, None, complete=False)
    assert (events[-1].reasoning, events[-1].text) == ("hmm", "Wait")
    assert functions(events[-1]._asdict()) == [json.loads(CALL)]


def test_a_required_call_is_of_any_tool_and_skips_reasoning(server, scripted):
    model = model_of(scripted, FAMILIES["qwen"])
    required = {"tools": TOOLS, "tool_choice": "required"}
    answers = choices(server, model, n=6, temperature=50, seed=0, **required)
    assert {called(answer["message"])[0][0] for answer in answers} == {"time", "weather"}
    calls = [answer["message"]["tool_calls"][0] for answer in answers]
    assert len({call["id"] for call in calls}) >= len({str(call["function"]) for call in calls})
    assert server.chat(model.name, "q", reasoning_effort="high", **required).status_code == 400


def outcomes(served, scripted, texts, marks=QWEN):
    """The record for each text that a model writes when it is offered tools."""
    scripts = [[chr(ord("A") + number), text] for number, text in enumerate(texts)]
    model = scripted(*scripts, special=THINK[::2], template=f"{{# {marks} #}}{tiny.ECHO}")
    jobs = [{"prompt": script[0], "tools": TOOLS} for script in scripts]
    return [r["data"] or r["error"] for r in served("gen", model, stdin=jobs).records]


def functions(record):
    return [call["function"] for call in record.get("tool_calls", ())]


def test_the_answers_call_comes_before_one_from_the_reasoning(served, scripted):
    draft = '<think><tool_call>{"name": "time", "arguments": {}}</tool_call></think>'
    (answer,) = outcomes(served, scripted, [f"{draft}<tool_call>{CALL}</tool_call>"])
    assert [function["name"] for function in functions(answer)] == ["weather", "time"]


def test_a_tool_call_inside_reasoning(served, scripted):
    call = f"<tool_call>{CALL}</tool_call>"
    unclosed, closed, drafted, quoted, named, broken = outcomes(
        served,
        scripted,
        [
            f"<think>hmm{call}",
            f"<think>hmm{call}</think>",
            f"<think>hmm{call.replace('Köln', 'Oslo')}</think>{call}",
            "<think>use <tool_call></tool_call> tags</think>no",
            "<think>a <tool_call> then</think>no",
            "<think>hmm<tool_call>{oops</tool_call>",
        ],
    )
    for answer in (unclosed, closed, drafted):
        assert functions(answer) == [json.loads(CALL)]
        assert (answer["reasoning"], answer["finish_reason"]) == ("hmm", "tool_calls")
    assert (quoted["reasoning"], quoted["text"]) == ("use <tool_call></tool_call> tags", "no")
    assert (named["reasoning"], named["text"]) == ("a <tool_call> then", "no")
    assert "malformed tool call" in broken["message"]


def test_arguments_as_a_string_or_under_another_key(served, scripted):
    forms = [{"arguments": ARGUMENTS}, {"parameters": {"city": "Köln"}}, {"city": "Köln"}]
    texts = [f"<tool_call>{json.dumps({'name': 'weather'} | form)}</tool_call>" for form in forms]
    as_string, as_parameters, loose = outcomes(served, scripted, texts)
    assert functions(as_string) == functions(as_parameters) == [json.loads(CALL)]
    assert "city stands outside the key arguments" in loose["message"]


def test_arguments_that_json_cannot_hold_fail_only_their_job(served, scripted):
    values = ["1e999", "100000000000000000000", "{1, 2}", "1e20"]
    texts = [f"<|tool_call_start|>[weather(x={value})]<|tool_call_end|>" for value in values]
    *errors, good = outcomes(served, scripted, texts, "<|tool_call_start|>")
    for error, cause in zip(errors, ["Out of range", "so large a", "no value"], strict=True):
        assert (error["type"], cause in error["message"]) == ("unsupported_model", True)
    assert functions(good)[0]["arguments"] == {"x": 1e20}


def test_json_that_is_no_call_stays_llamas_answer(served, scripted):
    texts = ['{"name": "Ada"}', '{"name": "weather", oops']
    answer, broken = outcomes(served, scripted, texts, FAMILIES["llama"].marks)
    assert "malformed tool call" in broken["message"]
    assert (answer["text"], answer["finish_reason"]) == ('{"name": "Ada"}', "stop")


def test_llamas_call_may_have_any_layout(served, scripted):
    call = {"type": "function", "parameters": {"city": "Köln"}, "name": "weather"}
    texts = [json.dumps(call, indent=2), f"{CALL}; {CALL}", '{"city": "Köln"} it is']
    spread, two, answer = outcomes(served, scripted, texts, FAMILIES["llama"].marks)
    assert functions(spread) * 2 == functions(two) == [json.loads(CALL)] * 2
    assert answer["text"] == texts[2]


def test_an_unclosed_parameter_of_deepseek_is_an_error(served, scripted):
    text = "".join(FAMILIES["deepseek_v32"].call).replace("</｜DSML｜parameter>", "")
    (broken,) = outcomes(served, scripted, [text], "｜DSML｜")
    assert "city does not end with its closing tag" in broken["message"]


@pytest.mark.parametrize("name", ["glm", "longcat", "minicpm5"])
def test_a_call_that_only_its_end_shows_to_be_whole_needs_it(served, scripted, name):
    family = FAMILIES[name]
    (broken,) = outcomes(served, scripted, ["".join(family.call[:-1])], family.marks)
    assert f"does not end in {family.call[-1]}" in broken["message"]


def test_kimis_own_call_id_is_kept(server, scripted):
    (answer,) = choices(server, model_of(scripted, FAMILIES["kimi_k2"]), tools=TOOLS)
    assert answer["message"]["tool_calls"][0]["id"] == "functions.weather:0"


def test_an_answer_keeps_the_indent_of_its_first_line(served, scripted):
    written = ["    x\n    y", "\tb", "<think>hmm</think>\n\n  x", " x", "\n \nx", " \n"]
    texts = [answer["text"] for answer in outcomes(served, scripted, written)]
    assert texts == ["    x\n    y", "\tb", "  x", "x", "x", ""]


def test_text_after_llamas_call_tag_is_no_answer(server, scripted):
    model = model_of(scripted, FAMILIES["llama"]._replace(call=["<|python_tag|>", "f.call()"]))
    assert "malformed tool call" in server.chat(model.name, "q", tools=TOOLS).text


def test_calls_never_share_an_id(server, scripted):
    start, call, end = (family := FAMILIES["kimi_k2"]).call
    model = model_of(scripted, family._replace(call=[start, call * 2, end]))
    (answer,) = choices(server, model, tools=TOOLS)
    assert len({call["id"] for call in answer["message"]["tool_calls"]}) == 2


def test_two_messages_of_one_turn_are_parted(server, scripted):
    turn = ["<|channel|>", "commentary", "<|message|>", "Plan.", "<|end|>"]
    family = FAMILIES["gpt_oss"]._replace(thought=turn, call=["<|channel|>final<|message|>Done."])
    (answer,) = choices(server, model_of(scripted, family), family.prompt)
    assert answer["message"]["content"] == "Plan.\nDone."


def test_a_cut_template_is_not_blamed_on_the_messages(server, scripted):
    model = scripted(["q", "a"], template="{% for m in messages %}{{ m.content }}")
    assert "cannot be parsed" in server.chat(model.name, "q").text
