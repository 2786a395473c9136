"""What a chat template is given, and that it leaves nothing out."""

import json

import pytest

from mlxk.core.errors import Failure
from mlxk.engine.text.rendering import render
from support import tiny

WEATHER = {"name": "weather", "description": "Tells the weather in a city."}
TOOLS = [{"type": "function", "function": WEATHER}]


def prompt_length(server, model, messages, **parameters):
    """A tiny tokenizer has one token for each byte, so this shows what a template rendered."""
    reply = server.chat(model.name, "", messages=messages, **parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()["usage"]["prompt_tokens"]


def test_no_message_is_left_out_of_the_prompt(server, scripted):
    def turns(*roles):
        return [{"role": role, "content": "text"} for role in roles]

    last_system = "{{ (messages | selectattr('role', 'eq', 'system') | list | last).content }}"
    users = "{{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | join }}"
    model = scripted(template=last_system + users)
    assert prompt_length(server, model, turns("system", "developer", "user")) == 3 * 4 + 2
    reply = server.chat(model.name, "", messages=turns("system", "user", "tool"))
    assert (reply.status_code, "the tool text of message 3" in reply.text) == (400, True)
    parts = scripted(template="{% for part in messages[0].content %}{{ part.text }}{% endfor %}.")
    assert prompt_length(server, parts, turns("user")) == len("text.")


def test_a_template_may_edit_the_system_message(server, scripted):
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}"
        "[{{ m.content | replace('/no_think', '') }}]{% else %}{{ m.content }}{% endif %}"
        "{% endfor %}"
    )
    messages = [{"role": "system", "content": "sys/no_think"}, {"role": "user", "content": "q"}]
    assert prompt_length(server, scripted(template=template), messages) == len("[sys]q")


@pytest.mark.parametrize(
    ("field", "special"), [("reasoning_content", []), ("thinking", ["<|channel|>", "<|message|>"])]
)
def test_earlier_reasoning_and_the_effort_reach_the_template(server, scripted, field, special):
    model = scripted(
        template=f"{tiny.ECHO}{{{{ messages[1].{field} }}}}{{{{ reasoning_effort }}}}",
        special=special,
    )
    question = {"role": "user", "content": "q"}
    turns = [question, {"role": "assistant", "content": "a", "reasoning_content": "hmm"}, question]
    assert prompt_length(server, model, turns) == len("qaqhmm")
    assert prompt_length(server, model, turns, reasoning_effort="medium") == len("qaqhmmmedium")


def test_deepseeks_python_template_gets_the_tools_and_earlier_calls(server, scripted):
    model = scripted(special=["｜DSML｜"], template=None)
    config = json.loads((model / "tokenizer_config.json").read_text())
    config["chat_template_type"] = "deepseek_v32"
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    call = {"id": "1", "type": "function", "function": {"name": "time", "arguments": "{}"}}
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": [call]}]
    turns.append({"role": "tool", "content": "noon"})
    without = prompt_length(server, model, turns, reasoning_effort="high")
    assert prompt_length(server, model, turns, tools=TOOLS) > without + len(json.dumps(WEATHER))


def call(city):
    return {"function": {"name": "weather", "arguments": {"a": city}}}


TWO_CALLS = [
    {"role": "user", "content": "q"},
    {"role": "assistant", "content": "", "tool_calls": [call("Oslo"), call("Rome")]},
    {"role": "tool", "content": "cold"},
    {"role": "tool", "content": "warm"},
]


def template_showing(calls_of):
    def parts(message):
        calls = calls_of(message) if "tool_calls" in message else ()
        return [c["function"]["arguments"]["a"] for c in calls] or [message["content"]]

    return lambda messages: " ".join(part for message in messages for part in parts(message))


def only_call(message):
    (single,) = message["tool_calls"]
    return [single]


@pytest.mark.parametrize(
    ("calls_of", "prompt"),
    [
        (lambda m: m["tool_calls"], "q Oslo Rome cold warm"),
        (lambda m: m["tool_calls"][:1], "q Oslo cold Rome warm"),
        (only_call, "q Oslo cold Rome warm"),
        (lambda m: m["tool_calls"] if m["content"] is None else (), "q Oslo Rome cold warm"),
    ],
)
def test_earlier_calls_are_given_in_the_form_that_the_template_shows(calls_of, prompt):
    assert render(template_showing(calls_of), TWO_CALLS, []) == prompt


def test_earlier_calls_that_the_template_would_drop_are_refused():
    with pytest.raises(Failure, match="leaves out the tool calls of message 2"):
        render(template_showing(lambda _: ()), TWO_CALLS, [])


def test_the_tools_are_shown_or_refused(server, scripted):
    texts = "{# <tool_call> tool_call.name #}{{ messages | map(attribute='content') | join }}"
    turns = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    shy = scripted(template="{{ 'tools' if tools and messages[0].role != 'system' }}" + texts)
    assert prompt_length(server, shy, turns, tools=TOOLS) == len("toolss\n\nq")
    reply = server.chat(scripted(template=texts).name, "", messages=turns, tools=TOOLS)
    assert (reply.status_code, "does not show it the tools" in reply.text) == (400, True)


def test_a_schema_that_the_template_shows_in_part_is_added_to_the_description(server, scripted):
    template = (
        "{# <tool_call> tool_call.name #}{% for tool in tools or () %}"
        "{{ tool.function.description }}{% for name, p in tool.function.parameters.properties"
        ".items() if name != 'type' %}{{ name }}{{ p.description }}{% endfor %}{% endfor %}"
        "{{ messages[0].content }}"
    )
    model, text = scripted(template=template), {"type": "string"}

    def length(schema):
        tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
        return prompt_length(server, model, [{"role": "user", "content": "q"}], tools=tools)

    assert length({"properties": {"a": text}}) == len("aq")
    nested = {
        "properties": {"a": {"$ref": "#/$defs/A"}},
        "$defs": {"A": {"properties": {"b": text}}},
    }
    for schema in ({"properties": {"a": text, "type": text}}, nested):
        assert length(schema) == len(f"Its parameters' JSON schema: {json.dumps(schema)}aq")
