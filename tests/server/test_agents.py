"""The Responses and Messages APIs, and whole tool-calling loops, through the makers' clients."""

import json

import anthropic
import openai
import pydantic
import pytest

from support import tiny

CITY = {"type": "object", "properties": {"city": {"enum": ["Köln"]}}, "required": ["city"]}
CITY |= {"additionalProperties": False}
Q = [{"role": "user", "content": "q"}]
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
# The model says "warm" only if its call, its reasoning and the tool's result all come back to it.
TEMPLATE = """{#- <tool_call> tool_call.name -#}
{{- 't' if tools -}}
{%- for m in messages if messages[1:] -%}
{%- for c in m.tool_calls or () %}{{ c.function.arguments.values() | join }}{% endfor -%}
{{ m.content }}{%- endfor -%}
{%- set call = messages[-2].tool_calls[0] if messages[-1].role == 'tool' else none -%}
{%- if call and call.function.arguments.city == 'Köln' and call.id == messages[-1].tool_call_id
    and messages[-2].reasoning_content == 'hmm' -%}
{{ messages[-1].content }}
{%- else -%}{{ messages[0].content }}{%- endif -%}"""
LAST_PROMPT = "tqKölnWait25 C25 C".encode()


class Verdict(pydantic.BaseModel):
    good: bool


@pytest.fixture(scope="module")
def agent(workspaces):
    call = '{"name": "weather", "arguments": {"city": "Köln"}}'
    script = ["q", "<think>", "hmm", "</think>", "Wait", "<tool_call>", call, "</tool_call>"]
    scripts = [script, ["C", "wa", "rm"], ["b", "so<tool_call>", "{oops"]]
    return tiny.scripted_model(workspaces / "agent", scripts, template=TEMPLATE).name


@pytest.fixture(scope="module")
def gpt(server, babbler):
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as client:
        yield client


@pytest.fixture(scope="module")
def claude(server, babbler):
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=server.url, **options) as client:
        yield client


def weather(city):
    return {"Köln": "25 C"}[city]


def final(manager, method):
    with manager as stream:
        return getattr(stream, method)()


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_through_chat_completions(gpt, agent, stream):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
    ask, api = {"model": agent, "messages": [*Q], "tools": tools}, gpt.chat.completions
    for _ in range(2):
        reply = final(api.stream(**ask), "get_final_completion") if stream else api.create(**ask)
        ask["messages"].append(message := reply.choices[0].message)
        for call in message.tool_calls or ():
            result = weather(**json.loads(call.function.arguments))
            ask["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert (message.content, reply.choices[0].finish_reason) == ("warm", "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_through_responses(gpt, agent, stream):
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": False}]
    ask, api = {"model": agent, "input": [*Q], "tools": tools, "store": True}, gpt.responses
    kinds = []
    for _ in range(2):
        reply = final(api.stream(**ask), "get_final_response") if stream else api.create(**ask)
        kinds.append([item.type for item in reply.output])
        ask["input"] += reply.output
        for call in (item for item in reply.output if item.type == "function_call"):
            result = {"call_id": call.call_id, "output": weather(**json.loads(call.arguments))}
            ask["input"].append({"type": "function_call_output", **result})
    assert kinds == [["reasoning", "message", "function_call"], ["message"]]
    assert (reply.output_text, reply.status) == ("warm", "completed")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (len(LAST_PROMPT), 3)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_through_messages(claude, agent, stream):
    ask = {"model": agent, "messages": [*Q], "max_tokens": 99, "metadata": {"user_id": "me"}}
    ask |= {"tools": [{"name": "weather", "input_schema": CITY}]}
    ask |= {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    api, turns = claude.messages, []
    for _ in range(2):
        reply = final(api.stream(**ask), "get_final_message") if stream else api.create(**ask)
        turns.append((reply.stop_reason, [block.type for block in reply.content]))
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        ask["messages"].append({"role": "assistant", "content": reply.content})
        ask["messages"].append({"role": "user", "content": results})
    assert turns == [("tool_use", ["thinking", "text", "tool_use"]), ("end_turn", ["text"])]
    assert reply.content[0].text == "warm"
    prompt_tokens = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
    assert (prompt_tokens, reply.usage.output_tokens) == (len(LAST_PROMPT), 3)


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_tool_runner_goes_on_without_a_thread(claude, agent, stream):
    ask = {"model": agent, "messages": Q, "max_tokens": 99, "thinking": {"type": "adaptive"}}
    tools = [anthropic.beta_tool(weather, description="Now.", input_schema=CITY)]
    runner = claude.beta.messages.tool_runner(**ask, tools=tools, stream=stream)
    assert runner.until_done().content[0].text == "warm"


def test_claude_codes_changing_first_line_does_not_spoil_the_prefix(claude):
    rules = {"type": "text", "text": "Be good. " * 20, "cache_control": {"type": "ephemeral"}}
    ask = {"model": "babbler", "messages": Q}
    for mark in ("1fdf3", "6d579"):
        line = {"type": "text", "text": f"x-anthropic-billing-header: cch={mark};"}
        stream = claude.messages.stream(**ask, system=[line, rules], max_tokens=1)
        usage = final(stream, "get_final_message").usage
    assert usage.cache_read_input_tokens >= len(rules["text"])
    whole = claude.messages.count_tokens(**ask, system=[rules]).input_tokens
    assert usage.input_tokens + usage.cache_read_input_tokens == whole


def test_anthropics_client_lists_the_models(server, babbler):
    with anthropic.Anthropic(base_url=server.url, api_key="none") as client:
        (model,) = (model for model in client.models.list() if model.id == "babbler")
    assert (model.type, model.display_name) == ("model", "babbler")
    assert model.created_at.timestamp() == model.created


def test_a_forced_tool_in_both_apis(gpt, claude, agent):
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": True}]
    choice = {"type": "function", "name": "weather"}
    (call,) = gpt.responses.create(model=agent, input="C", tools=tools, tool_choice=choice).output
    assert json.loads(call.arguments) == {"city": "Köln"}
    ask = {"model": agent, "messages": [{"role": "user", "content": "C"}], "max_tokens": 99}
    ask["tools"] = [{"name": "weather", "input_schema": CITY}]
    for choice in ({"type": "any"}, {"type": "tool", "name": "weather"}):
        assert claude.messages.create(**ask, tool_choice=choice).content[0].input == {
            "city": "Köln"
        }
    assert claude.messages.create(**ask, tool_choice={"type": "none"}).content[0].text == "warm"


def test_a_strict_tool_from_nested_classes(gpt, agent):
    class Review(pydantic.BaseModel):
        verdict: Verdict

    tools = [openai.pydantic_function_tool(Review)]
    (choice,) = gpt.chat.completions.parse(model=agent, messages=Q, tools=tools).choices
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Review)


def test_the_three_apis_give_one_answer(gpt, claude):
    system = [{"role": "system", "content": "Be brief."}]
    chat = gpt.chat.completions.create(model="babbler", messages=system + Q, max_tokens=12)
    text = chat.choices[0].message.content
    ask = {"model": "babbler", "instructions": "Be brief.", "input": "q", "max_output_tokens": 12}
    reply = gpt.responses.create(**ask, include=["message.output_text.logprobs"])
    assert (reply.output_text, reply.incomplete_details.reason) == (text, "max_output_tokens")
    assert "".join(entry.token for entry in reply.output[0].content[0].logprobs) == text
    events = list(gpt.responses.create(**ask, stream=True))
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == text
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == "response.incomplete"
    ask = {"model": "babbler", "system": [{"type": "text", "text": "Be brief."}], "messages": Q}
    message = claude.messages.create(**ask, max_tokens=12)
    assert (message.content[0].text, message.stop_reason) == (text, "max_tokens")
    stopped = claude.messages.create(**ask, max_tokens=12, stop_sequences=[text[5:9]])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", text[5:9])
    assert claude.messages.count_tokens(**ask).input_tokens == chat.usage.prompt_tokens


def test_tokens_are_counted_beyond_the_context(claude, agent):
    messages = [{"role": "user", "content": "q" * 5000}]
    assert claude.messages.count_tokens(model=agent, messages=messages).input_tokens == 5000


def test_structured_output(gpt, claude):
    parsed = gpt.responses.parse(model="babbler", input="q", text_format=Verdict).output_parsed
    ask = {"model": "babbler", "messages": Q, "max_tokens": 99}
    assert claude.messages.parse(**ask, output_format=Verdict).parsed_output == parsed
    assert isinstance(parsed, Verdict)


def test_a_failure_after_the_first_token_ends_the_stream(gpt, claude, agent):
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": False}]
    *_, last = gpt.responses.create(model=agent, input="b", tools=tools, stream=True)
    assert (last.type, "malformed" in last.response.error.message) == ("response.failed", True)
    ask = {"model": agent, "messages": [{"role": "user", "content": "b"}], "max_tokens": 9}
    with pytest.raises(anthropic.APIStatusError, match="malformed"):
        tools = [{"name": "weather", "input_schema": CITY}]
        list(claude.messages.create(**ask, tools=tools, stream=True))


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "stores nothing"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"background": True}, "background"),
        ({"text": {"verbosity": "low"}}, "verbosity"),
        ({"reasoning": {"effort": "lots"}}, "reasoning_effort"),
        ({"input": 7}, "input"),
        ({"input": said({"type": "input_file", "file_id": "1"})}, "input_file"),
        ({"input": said({"type": "input_image", "image_url": f"data:;base64,{PIXEL}"})}, "images"),
        ({"input": said({"type": "input_audio", "input_audio": {"data": "AAAA"}})}, "hear"),
        ({"input": [{"type": "function_call", "name": "f", "input": "{}"}]}, 'hold "input'),
        ({"input": [{"type": "function_call_output", "content": "21"}]}, 'hold "content'),
        ({"input": said({"type": "input_text", "text": "q", "image_url": "x"})}, 'hold "image'),
    ],
)
def test_what_responses_refuses(gpt, parameters, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        gpt.responses.create(
            **{"model": "babbler", "input": "q", "max_output_tokens": 1} | parameters
        )


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"messages": [*Q, {"role": "assistant", "content": "So"}]}, "cannot continue"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        ({"tool_choice": {"type": "any"}}, "there are no tools"),
        ({"container": "c"}, "container"),
        ({"thinking": {"type": "enabled"}}, "budget_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": said({"type": "document", "source": {}})}, "document"),
        ({"messages": said({"type": "image", "source": {"type": "base64", "data": PIXEL}})}, "see"),
        ({"messages": said({"type": "tool_result", "output": "21"})}, 'hold "output'),
        ({"messages": said({"type": "tool_use", "arguments": {"a": 1}})}, 'hold "arguments'),
    ],
)
def test_what_messages_refuses(claude, parameters, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause) as caught:
        claude.messages.create(**{"model": "babbler", "messages": Q, "max_tokens": 1} | parameters)
    body = caught.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
