"""OpenAI's chat and completion bodies as requests for the engine."""

import base64
from dataclasses import replace
from typing import Any

from mlxk.engine.text.messages import checked_messages
from mlxk.engine.text.request import GenerationRequest, ImageFile
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.server.errors import bad
from mlxk.server.parameters import one_of, refuse_others

_MOST_ANSWERS = 128
_LOW_DETAIL = 512
_SETTINGS = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "choices"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
_CHAT_SETTINGS = (*_SETTINGS, "tools", "no_think", "max_image_size", "no_tiling", "exif_context")
_BOTH = ("model", "n", "stream", "stream_options")
_CHAT = (
    *("messages", "max_completion_tokens", "response_format", "tool_choice"),
    *("parallel_tool_calls", "reasoning_effort", "chat_template_kwargs"),
)
_NEUTRAL = {"logit_bias": {}, "store": False, "service_tier": "auto", "modalities": ["text"]}


def chat_requests(body: dict[str, Any]) -> list[GenerationRequest]:
    neutral = _NEUTRAL | {"logprobs": False, "top_logprobs": 0}
    refuse_others(body, (*_BOTH, *_CHAT, *_CHAT_SETTINGS), neutral)
    fields = {name: body[name] for name in _CHAT_SETTINGS if name in body}
    fields["max_tokens"] = body.get("max_completion_tokens", body.get("max_tokens"))
    fields["schema"] = _schema(body.get("response_format", {"type": "text"}))
    if one_of(body, "tool_choice", "auto", "none") == "none":
        fields["tools"] = None
    thinking = one_of(body, "chat_template_kwargs", {}, *({"enable_thinking": b} for b in (1, 0)))
    if one_of(body, "reasoning_effort", None, "none") or thinking == {"enable_thinking": False}:
        fields["no_think"] = True
    settings = SamplingParams().updated(fields)
    if any(tool["function"].get("strict") for tool in settings.tools or ()):
        raise bad("tools", "cannot be strict on this server; use response_format for that")
    return _repeated([_conversation(body.get("messages"), settings)], body)


def completion_requests(body: dict[str, Any]) -> list[GenerationRequest]:
    neutral = _NEUTRAL | {"echo": False, "best_of": 1, "suffix": "", "logprobs": False}
    refuse_others(body, (*_BOTH, *_SETTINGS, "prompt"), neutral)
    settings = SamplingParams(raw=True).updated(body)
    prompts = [body["prompt"]] if isinstance(body.get("prompt"), str) else body.get("prompt")
    if not (prompts and isinstance(prompts, list) and all(isinstance(p, str) for p in prompts)):
        raise bad("prompt", "must be a string or a list of strings")
    return _repeated(
        [GenerationRequest([{"role": "user", "content": p}], settings) for p in prompts], body
    )


def _repeated(requests: list[GenerationRequest], body: dict[str, Any]) -> list[GenerationRequest]:
    """Each `n` times, with seeds that count up."""
    times = body.get("n", 1)
    if type(times) is not int or not 1 <= times * len(requests) <= _MOST_ANSWERS:
        raise bad("n", f"times the number of prompts must be from 1 to {_MOST_ANSWERS}")
    settings = requests[0].settings
    seeds = [None if settings.seed is None else settings.seed + n for n in range(times)]
    return [replace(r, settings=replace(settings, seed=seed)) for r in requests for seed in seeds]


def _schema(format: Any) -> Any:
    match format:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise bad("response_format", "must have the type text, json_object, or json_schema with one")


def _conversation(given: Any, settings: SamplingParams) -> GenerationRequest:
    if not isinstance(given, list) or not all(isinstance(message, dict) for message in given):
        raise bad("messages", "must be a list of {role, content}")
    pictures = [[part for part in _parts(message) if _is_image(part)] for message in given]
    texts = [
        message | {"content": [part for part in _parts(message) if not _is_image(part)]}
        if shown
        else message
        for message, shown in zip(given, pictures, strict=True)
    ]
    messages = [
        message | {"images": len(shown)} if shown else message
        for message, shown in zip(checked_messages(texts), pictures, strict=True)
    ]
    sources = [part.get("image_url") for shown in pictures for part in shown]
    images = tuple(_image(source, number) for number, source in enumerate(sources, 1))
    if sources and all(isinstance(s, dict) and s.get("detail") == "low" for s in sources):
        settings = replace(settings, max_image_size=settings.max_image_size or _LOW_DETAIL)
    return GenerationRequest(messages, settings, images)


def _parts(message: dict[str, Any]) -> list[Any]:
    return message["content"] if isinstance(message.get("content"), list) else []


def _is_image(part: Any) -> bool:
    kind = part.get("type", "text") if isinstance(part, dict) else None
    if kind not in ("text", "image_url"):
        raise bad("messages", "can hold text and image_url parts only; audio has its own route")
    return bool(kind == "image_url")


def _image(source: Any, number: int) -> ImageFile:
    url = source.get("url") if isinstance(source, dict) else source
    header, _, data = str(url).partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise bad(
            "image_url", "must be a data:…;base64, URL; this server fetches and opens nothing"
        )
    try:
        return ImageFile(f"image {number}", base64.b64decode(data))
    except ValueError as error:
        raise bad("image_url", f"is not base64: {error}") from None
