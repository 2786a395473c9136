"""Messages to the text that the model continues."""

from collections.abc import Callable

from mlxk.core.errors import Failure
from mlxk.engine.text.answer import Answer
from mlxk.engine.text.messages import Message
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.vocabulary import Vocabulary

Template = Callable[..., object]
"""Takes messages and the template's variables, and returns the prompt."""

_LONGEST_TOKEN = 256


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

    def is_raw(self, settings: SamplingParams) -> bool:
        return settings.raw or self._template is None

    def text(self, messages: list[Message], settings: SamplingParams) -> str:
        if settings.tools and not self._vocabulary.calls_tools:
            raise Failure("unsupported_model", "this model's chat template has no tool calls")
        size = sum(len(message["content"]) for message in messages)
        if self._context and size > self._context * _LONGEST_TOKEN:
            raise self._overflow(f"{size:,} characters")  # too long even to tokenize
        if self.is_raw(settings):
            if [message["role"] for message in messages] not in (["user"], ["system", "user"]):
                problem = "a conversation needs a chat template, and this model has none"
                if settings.raw:
                    raise Failure("invalid_input", "raw takes one prompt, not a conversation")
                raise Failure("unsupported_model", f"{problem}; use its instruct version")
            return "\n\n".join(message["content"] for message in messages)
        variables: dict[str, object] = {"tools": settings.tools} if settings.tools else {}
        if not (settings.no_think or settings.constrained):
            return self._templated(messages, variables)
        prompt = self._templated(messages, variables | {"enable_thinking": False})
        return self._vocabulary.past_reasoning(prompt)

    def _templated(self, messages: list[Message], variables: dict[str, object]) -> str:
        """Where a template rejects or drops the system message, it opens the user's instead."""
        assert self._template
        system = messages[0]["content"] if messages[0]["role"] == "system" else None
        movable = system is not None and len(messages) > 1 and messages[1]["role"] == "user"
        try:
            prompt = str(self._template(messages, **variables))
            if not (movable and system and system.strip() not in prompt):
                return prompt
        except Exception as error:  # a template is a program, and can raise anything
            if not movable:
                message = f"the model's chat template rejects these messages: {error}"
                raise Failure("invalid_input", message) from error
        first: Message = {**messages[1], "content": f"{system}\n\n{messages[1]['content']}"}
        return self._templated([first, *messages[2:]], variables)

    def encode(self, prompt: str, settings: SamplingParams) -> list[int]:
        """With one start token at most: a template writes its own."""
        tokenizer = self._vocabulary.tokenizer
        started = tokenizer.bos_token and prompt.startswith(tokenizer.bos_token)
        add = self.is_raw(settings) and not started
        return list(tokenizer.encode(prompt, add_special_tokens=add))

    def answer(self, prompt: str, tokens: list[int], settings: SamplingParams) -> Answer:
        """An answer to come, limited to the room that the prompt leaves."""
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
        return Answer(
            self._vocabulary,
            settings,
            tokens,
            None if settings.constrained else self._vocabulary.first_section(prompt),
            limit=min([settings.max_tokens, *room]),
            continuation=self.is_raw(settings),
        )

    def _overflow(self, size: str) -> Failure:
        message = (
            f"the prompt has {size}, and the model's context holds {self._context:,} tokens, "
            "answer included; split the text or use a model with a longer context"
        )
        return Failure("context_overflow", message)
