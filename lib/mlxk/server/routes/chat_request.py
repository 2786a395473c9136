"""Reads OpenAI's chat and completion bodies as requests for the engine.

The Responses and Messages APIs are first rewritten as chat bodies, and then come through here.
"""

import base64
from collections.abc import Mapping

from mlxk.engine.text.message_fields import check_fields
from mlxk.engine.text.messages import Message, checked_messages
from mlxk.engine.text.request import AudioFile, GenerationRequest, ImageFile
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.server.errors import bad
from mlxk.server.parameters import one_of, refuse_others
from mlxk.server.routes.schemas import log_idle_keywords, refuse_misplaced, response_schema

_MOST_ANSWERS = 128
_LOW_DETAIL = 512
_SETTINGS = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "choices"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
_CHAT_SETTINGS = (
    *(*_SETTINGS, "tools", "tool_choice", "reasoning_effort", "no_think"),
    *("max_image_size", "no_tiling", "exif_context"),
)
_BOTH = ("model", "n", "stream", "stream_options", "logprobs")
_CHAT = (
    *("messages", "max_completion_tokens", "response_format", "parallel_tool_calls"),
    *("top_logprobs", "chat_template_kwargs", "prediction"),
)
_NEUTRAL: dict[str, object] = {"logit_bias": {}, "modalities": ["text"], "verbosity": "medium"}


def chat_requests(body: Mapping[str, object]) -> list[GenerationRequest]:
    refuse_others(body, (*_BOTH, *_CHAT, *_CHAT_SETTINGS), _NEUTRAL)
    fields = {name: body[name] for name in _CHAT_SETTINGS if name in body}
    fields["max_tokens"] = body.get("max_completion_tokens", body.get("max_tokens"))
    fields["schema"] = response_schema(body.get("response_format", {"type": "text"}))
    if body.get("tool_choice") == "none":
        fields["tools"] = None
    if one_of(body, "logprobs", False, True):
        fields["logprobs"] = body.get("top_logprobs", 0)
    elif body.get("top_logprobs"):
        raise bad("top_logprobs", "needs logprobs to be true")
    switches = ({"enable_thinking": is_on} for is_on in (True, False))
    if one_of(body, "chat_template_kwargs", {}, *switches) == {"enable_thinking": False}:
        fields["no_think"] = True
    settings = SamplingParams().updated(fields)
    for tool in settings.tools or ():
        refuse_misplaced(tool, '"parameters" and "strict" go inside "function"')
    log_idle_keywords(settings)
    return _repeated([_conversation(body.get("messages"), settings)], body)


def completion_requests(body: Mapping[str, object]) -> list[GenerationRequest]:
    neutral = _NEUTRAL | {"echo": False, "best_of": 1, "suffix": ""}
    refuse_others(body, (*_BOTH, *_SETTINGS, "prompt"), neutral)
    fields = {**body, "logprobs": None} if body.get("logprobs") is False else body
    settings = SamplingParams(raw=True).updated(fields)
    prompts = [body["prompt"]] if isinstance(body.get("prompt"), str) else body.get("prompt")
    if not (prompts and isinstance(prompts, list) and all(isinstance(p, str) for p in prompts)):
        raise bad("prompt", "must be a string or a list of strings")
    return _repeated(
        [GenerationRequest([{"role": "user", "content": p}], settings) for p in prompts], body
    )


def answers_per_prompt(body: Mapping[str, object], prompts: int = 1) -> int:
    times = body.get("n", 1)
    if type(times) is not int or not 1 <= times * prompts <= _MOST_ANSWERS:
        raise bad("n", f"times the number of prompts must be from 1 to {_MOST_ANSWERS}")
    return times


def _repeated(
    requests: list[GenerationRequest], body: Mapping[str, object]
) -> list[GenerationRequest]:
    """Repeat each request `n` times, with seeds that count up."""
    settings, times = requests[0].settings, answers_per_prompt(body, len(requests))
    seeds = [None if settings.seed is None else settings.seed + n for n in range(times)]
    return [r._replace(settings=settings._replace(seed=seed)) for r in requests for seed in seeds]


def objects(value: object, name: str) -> list[dict[str, object]]:
    """The parameter `name`, which must be a list of objects."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise bad(name, "must be a list of objects")
    return value


def present(**fields: object) -> dict[str, object]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def option_group(
    body: Mapping[str, object], name: str, known: tuple[str, ...], neutral: Mapping[str, object]
) -> dict[str, object]:
    """The parameter `name`, an object of further parameters, without its nulls."""
    if not isinstance(given := body.get(name, {}), dict):
        raise bad(name, "must be an object")
    refuse_others(options := present(**given), known, neutral)
    return options


def _conversation(given: object, settings: SamplingParams) -> GenerationRequest:
    messages: list[Message] = []
    sources: list[object] = []
    sounds: list[object] = []
    for turn in objects(given, "messages"):
        parts = turn["content"] if isinstance(turn.get("content"), list) else []
        texts, shown, heard = _sorted_parts(objects(parts, "content"))
        (message,) = checked_messages([turn | {"content": texts} if parts else turn])
        if shown:
            message["images"] = len(shown)
        if heard:
            message["audio"] = len(heard)
        messages.append(message)
        sources += shown
        sounds += heard
    if not messages:
        raise bad("messages", "must not be empty")
    images = tuple(_image(source, number) for number, source in enumerate(sources, 1))
    audio = tuple(_audio(source, number) for number, source in enumerate(sounds, 1))
    if sources and all(isinstance(s, dict) and s.get("detail") == "low" for s in sources):
        settings = settings._replace(max_image_size=settings.max_image_size or _LOW_DETAIL)
    return GenerationRequest(messages, settings, images, audio)


def _sorted_parts(parts: list[dict[str, object]]) -> list[list[object]]:
    """A message's text parts, the sources of its images, and those of its audio."""
    kinds: dict[str, list[object]] = {"text": [], "image_url": [], "input_audio": []}
    for part in parts:
        if (kind := str(part.get("type", "text"))) not in kinds:
            raise bad("messages", f"can hold text, images and audio only, not {kind:.40}")
        check_fields(part, "content part", kind)
        kinds[kind].append({"text": part.get(kind)} if kind == "text" else part.get(kind))
    return list(kinds.values())


def _image(source: object, number: int) -> ImageFile:
    url = source.get("url") if isinstance(source, dict) else source
    header, _, data = str(url).partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        problem = "must be a data:…;base64, URL; this server fetches and opens nothing"
        raise bad("image_url", problem)
    return ImageFile(f"image {number}", _decoded(data, "image_url"))


def _audio(source: object, number: int) -> AudioFile:
    if not isinstance(source, dict) or not isinstance(data := source.get("data"), str):
        raise bad("input_audio", "must hold the recording under data, in base64")
    return AudioFile(f"audio {number}", _decoded(data, "input_audio"))


def _decoded(data: str, name: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError as error:
        raise bad(name, f"is not base64: {error}") from None
