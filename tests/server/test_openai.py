"""The chat and completion routes of mlxk-serve, through the official client."""

import base64
import io

import openai
import pytest
from PIL import Image, ImageDraw

from support import tiny
from support.real_models import BASE, CHAT, EMBEDDER, VISION

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # two routes are, at OpenAI

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
Q = [{"role": "user", "content": "q"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


@pytest.fixture
def client(server, babbler):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_chat(client, real_home):
    reply = client.chat.completions.create(model=CHAT, messages=FRANCE)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == (
        "The capital of France is Paris.",
        "stop",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (37, 8)
    assert reply.id.endswith(reply._request_id)


def test_streamed_chat_equals_unstreamed_and_ends_with_usage(client):
    ask = {"model": "babbler", "messages": Q, "max_completion_tokens": 9}
    client.chat.completions.create(**ask)  # Both requests then find the prompt cached.
    whole = client.chat.completions.create(**ask)
    usage = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**ask, **usage)
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(d.content or "" for d in deltas) == whole.choices[0].message.content
    assert (deltas[0].role, len(deltas) > 5) == ("assistant", True)
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert (last.choices, last.usage) == ([], whole.usage)


def test_seed_n_and_stop(client):
    def texts(**more):
        ask = {"model": "babbler", "messages": Q, "max_tokens": 12, "temperature": 2}
        return [c.message.content for c in client.chat.completions.create(**ask, **more).choices]

    first, second = texts(seed=1, n=2)
    assert first != second
    assert texts(seed=2) == [second]
    assert texts(seed=1, stop=first[6:9]) == [first[:6]]


@pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty"])
def test_penalties(client, name):
    ask = {"model": "babbler", "messages": Q, "max_tokens": 60}
    replies = [client.chat.completions.create(**ask, **{name: amount}) for amount in (-2, 2)]
    few, many = (set(reply.choices[0].message.content) for reply in replies)
    assert len(few) < len(many)


def test_reasoning_and_tool_calls(client, scripted):
    call = '{"name": "weather", "arguments": {"city": "Köln"}}'
    script = ["q", "<think>", "hmm", "</think>", "<tool_call>", call, "</tool_call>"]
    template = "{# <tool_call> tool_call.name #}" + tiny.ECHO
    model = scripted(script, ["°", "warm"], ["C", "warm"], template=template).name
    ask = {"model": model, "messages": Q, "tools": TOOLS}
    (whole,) = client.chat.completions.create(**ask).choices
    with client.chat.completions.stream(**ask) as stream:
        (streamed,) = stream.get_final_completion().choices
    for choice in (whole, streamed):
        (function,) = (call.function for call in choice.message.tool_calls)
        assert (function.name, function.arguments) == ("weather", '{"city":"Köln"}')
        assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", "hmm")
    result = {"role": "tool", "tool_call_id": whole.message.tool_calls[0].id, "content": "25 C"}
    ask["messages"] = [*Q, whole.message, result]
    assert client.chat.completions.create(**ask).choices[0].message.content == "warm"


def test_response_format(client):
    import pydantic

    class Verdict(pydantic.BaseModel):
        good: bool

    reply = client.chat.completions.parse(model="babbler", messages=Q, response_format=Verdict)
    assert isinstance(reply.choices[0].message.parsed, Verdict)
    ask = {"model": "babbler", "messages": Q, "max_tokens": 1}
    reply = client.chat.completions.create(**ask, response_format={"type": "json_object"})
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("{", "length")


def test_a_schema_beside_json_object_is_enforced(client, server):
    form = {"type": "json_object", "schema": {"enum": [3, 1], "minimum": 2, "maxx": 5}}
    reply = client.chat.completions.create(model="babbler", messages=Q, response_format=form)
    assert reply.choices[0].message.content == "3"
    assert "not enforced: ['maxx']" in server.log
    assert "value 1 is never given" in server.log


ARGS = {"type": "object", "properties": {"n": {"type": "integer"}}}
FUNCTION = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("chat/completions", {"response_format": {"type": "text", "schema": ARGS}}, "its type"),
        ("chat/completions", {"response_format": ARGS | {"type": "json_schema"}}, "no schema"),
        ("chat/completions", {"tools": [FUNCTION | {"strict": True}]}, "is not strict"),
        ("chat/completions", {"tools": [FUNCTION | {"parameters": ARGS}]}, "no arguments"),
        ("messages", {"tools": [{"name": "f", "parameters": ARGS}]}, "input_schema"),
        ("responses", {"tools": [{"type": "function", "name": "f", "schema": ARGS}]}, "parameters"),
    ],
)
def test_a_schema_in_the_wrong_place_is_refused(client, route, fields, cause):
    body = {"model": "babbler", "input" if route == "responses" else "messages": Q, **fields}
    with pytest.raises(openai.BadRequestError, match=cause):
        client.post(route, cast_to=object, body=body)


def test_logprobs_streamed_and_not(client):
    ask = {"model": "babbler", "messages": Q, "max_tokens": 4, "logprobs": True, "top_logprobs": 2}
    (choice,) = client.chat.completions.create(**ask, store=True).choices
    entries = choice.logprobs.content
    assert bytes(byte for e in entries for byte in e.bytes).decode() == choice.message.content
    assert all(e.logprob == e.top_logprobs[0].logprob > e.top_logprobs[1].logprob for e in entries)
    *chunks, _ = client.chat.completions.create(**ask, stream=True)
    streamed = [e.logprob for chunk in chunks for e in chunk.choices[0].logprobs.content]
    assert streamed == pytest.approx([entry.logprob for entry in entries], abs=1e-3)
    (choice,) = client.completions.create(
        model="babbler", prompt="q", max_tokens=3, logprobs=2
    ).choices
    assert ("".join(choice.logprobs.tokens), choice.logprobs.text_offset) == (
        choice.text,
        [0, 1, 2],
    )
    assert [
        max(top.values()) for top in choice.logprobs.top_logprobs
    ] == choice.logprobs.token_logprobs


def test_an_embedding_model_is_refused(client, real_home):
    with pytest.raises(openai.BadRequestError, match="embedding") as caught:
        client.chat.completions.create(model=EMBEDDER, messages=Q)
    assert caught.value.code == "unsupported_model"


def test_an_image(client, real_home):
    picture = Image.new("RGB", (64, 64), "white")
    ImageDraw.Draw(picture).ellipse((8, 8, 56, 56), fill="green")
    picture.save(file := io.BytesIO(), "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "low"}}]
    parts.append({"type": "text", "text": "What colour is the circle?"})
    messages = [{"role": "user", "content": parts}]
    reply = client.chat.completions.create(model=VISION, messages=messages, max_tokens=10)
    assert "green" in reply.choices[0].message.content.lower()


def test_completions(client, real_home):
    ask = {"model": BASE, "prompt": ["The meaning of life is", "One, two,"], "max_tokens": 2}
    reply = client.completions.create(**ask)
    assert [choice.text for choice in reply.choices] == [" not the", " three,"]
    assert reply.usage.total_tokens == 5 + 4 + 2 * 2
    texts = ["", ""]
    for chunk in client.completions.create(**ask, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [" not the", " three,"]


@pytest.mark.parametrize(
    ("parameters", "status", "code"),
    [
        ({"model": "no/such-model"}, 404, "model_not_found"),
        ({"messages": [{"role": "user", "content": "q" * 5000}]}, 400, "context_overflow"),
        ({"messages": []}, 400, "invalid_input"),
        ({"temperature": -1}, 400, "invalid_input"),
        ({"top_logprobs": 2}, 400, "invalid_input"),
        ({"logprobs": True, "top_logprobs": 21}, 400, "invalid_input"),
        ({"logit_bias": {"1": 5}}, 400, "invalid_input"),
        ({"tool_choice": "required"}, 400, "invalid_input"),
        ({"tools": TOOLS, "tool_choice": "required"}, 400, "unsupported_model"),
        ({"extra_body": {"adapters": "/"}}, 400, "invalid_input"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_errors(client, parameters, status, code, stream):
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(
            **{"model": "babbler", "messages": Q} | parameters, stream=stream
        )
    assert (caught.value.status_code, caught.value.code) == (status, code)
