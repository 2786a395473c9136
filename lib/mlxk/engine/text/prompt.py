"""Turns messages into the prompt that the model continues."""

import json
from collections.abc import Mapping
from functools import lru_cache, partial

from mlxk.core.errors import Failure
from mlxk.engine.text.answer import Answer
from mlxk.engine.text.messages import Message, with_results_in_order, with_text_arguments
from mlxk.engine.text.rendering import Template, render
from mlxk.engine.text.sampling_params import SamplingParams, Tool
from mlxk.engine.text.tool_schemas import shown_whole
from mlxk.engine.text.vocabulary import Vocabulary

_LONGEST_TOKEN = 256
_NEAREST_EFFORT = {"minimal": "low", "xhigh": "high", "max": "high"}


class PromptBuilder:
    """`kv_tokens` is the most that memory allows; `context`, the most the model was built for."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        template: Template | None,
        context: int | None,
        kv_tokens: int | None,
    ) -> None:
        self._vocabulary, self._template = vocabulary, template
        self._context, self._kv_tokens = context, kv_tokens
        self._tools_shown = lru_cache(maxsize=8)(self._shown_whole)

    def is_raw(self, settings: SamplingParams) -> bool:
        return settings.raw or self._template is None

    def text(self, messages: list[Message], settings: SamplingParams) -> str:
        messages = with_results_in_order(messages)
        if settings.callable_tools and not self._vocabulary.tool_format:
            message = (
                "this model's chat template offers no tools, or has no tool calls in a known form"
            )
            raise Failure("unsupported_model", message)
        size = sum(len(message["content"]) for message in messages)
        if self._context and size > self._context * _LONGEST_TOKEN:
            raise self._overflow(f"{size:,} characters")  # too long even to tokenize
        if settings.raw or self._template is None:
            return _raw_text(messages, settings)
        variables = _variables(self._vocabulary, settings)
        if settings.callable_tools:
            variables["tools"] = self._tools_shown(json.dumps(settings.tools))
        if self._vocabulary.has_channels:
            messages = list(map(_with_thinking, messages))
        names = [tool["function"]["name"] for tool in settings.callable_tools]
        prompt = render(partial(_apply, partial(self._template, **variables)), messages, names)
        if variables.get("enable_thinking") is False:
            to_call = bool(settings.callable_tools)
            return self._vocabulary.past_reasoning(prompt, to_call=to_call)
        return prompt

    def _shown_whole(self, tools_json: str) -> list[Tool]:
        def prompt_with(tools: list[Tool]) -> str:
            assert self._template
            template = partial(_apply, partial(self._template, tools=tools))
            return render(template, [{"role": "user", "content": "?"}], names)

        tools: list[Tool] = json.loads(tools_json)
        names = [tool["function"]["name"] for tool in tools]
        if self._vocabulary.has_channels:  # gpt-oss's template raises without a description
            tools = [{**t, "function": {"description": "", **t["function"]}} for t in tools]
        return shown_whole(tools, prompt_with)

    def encode(self, prompt: str, settings: SamplingParams) -> list[int]:
        """The prompt's tokens. A start token is added only if no template has written its own."""
        tokenizer = self._vocabulary.tokenizer
        started = tokenizer.bos_token and prompt.startswith(tokenizer.bos_token)
        add = self.is_raw(settings) and not started
        return list(tokenizer.encode(prompt, add_special_tokens=add))

    def answer(self, prompt: str, tokens: list[int], settings: SamplingParams) -> Answer:
        """An empty answer, limited to the room that the prompt leaves.

        With `max_tokens` 0 the prompt is only counted, and so it may have any length.
        """
        if not settings.max_tokens:
            return Answer(self._vocabulary, settings, tokens, None, limit=0, continuation=False)
        if not tokens:
            raise Failure("invalid_input", "the prompt is empty")
        if self._context and len(tokens) >= self._context:
            raise self._overflow(f"{len(tokens):,} tokens")
        if self._kv_tokens and len(tokens) >= self._kv_tokens:
            message = (
                f"the prompt has {len(tokens):,} tokens and there is memory for "
                f"{self._kv_tokens:,}; shorten it, free some memory, or pass --force"
            )
            raise Failure("insufficient_memory", message)
        room = [total - len(tokens) for total in (self._context, self._kv_tokens) if total]
        has_markers = settings.callable_tools or not settings.constrained
        return Answer(
            self._vocabulary,
            settings,
            tokens,
            self._vocabulary.first_section(prompt) if has_markers else None,
            limit=min([settings.max_tokens, *room]),
            continuation=self.is_raw(settings),
        )

    def _overflow(self, size: str) -> Failure:
        message = (
            f"the prompt has {size}, and the model's context holds {self._context:,} tokens, "
            "answer included; split the text or use a model with a longer context"
        )
        return Failure("context_overflow", message)


def _raw_text(messages: list[Message], settings: SamplingParams) -> str:
    if [message["role"] for message in messages] not in (["user"], ["system", "user"]):
        if settings.raw:
            raise Failure("invalid_input", "raw takes one prompt, not a conversation")
        problem = "a conversation needs a chat template, and this model has none"
        raise Failure("unsupported_model", f"{problem}; use its instruct version")
    return "\n\n".join(message["content"] for message in messages)


def _variables(vocabulary: Vocabulary, settings: SamplingParams) -> dict[str, object]:
    """The variables of the chat template that concern reasoning."""
    variables: dict[str, object] = {}
    effort, is_enforced = settings.reasoning_effort, settings.is_enforced
    if is_enforced and vocabulary.can_reason and effort not in (None, "none", "minimal"):
        message = "a schema, choices or a forced tool call skip reasoning; drop reasoning_effort"
        raise Failure("invalid_input", message, param="reasoning_effort")
    if settings.hides_reasoning or is_enforced:
        return {"enable_thinking": False}
    if effort:
        variables["enable_thinking"] = True
        # A template that is written in Python raises on a variable that it does not know.
        if "reasoning_effort" in str(vocabulary.tokenizer.chat_template):
            variables["reasoning_effort"] = _NEAREST_EFFORT.get(effort, effort)
    return variables


def _with_thinking(message: Message) -> Message:
    """gpt-oss's template has its own name for reasoning, and refuses it beside a call with text."""
    if "reasoning_content" not in message or (message["content"] and "tool_calls" in message):
        return message
    return {**message, "thinking": message["reasoning_content"]}


def _apply(template: Template, messages: list[Message], **variables: object) -> object:
    try:
        return template(messages, **variables)
    except TypeError:
        # DeepSeek's templates take a call's arguments as JSON text, and all others as an object.
        return template(list(map(_with_text_arguments, messages)), **variables)


def _with_text_arguments(message: Message) -> Mapping[str, object]:
    calls = [with_text_arguments(call) for call in message.get("tool_calls", ())]
    return {**message, "tool_calls": calls} if calls else message
