"""What a model's tokens mean: which end a turn, and which mark reasoning or tool calls."""

from collections.abc import Iterator
from functools import cached_property

from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import notices
from mlxk.engine.text.output_parser import CALL_SECTIONS, Transitions
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.tool_formats import HARMONY, LLAMA_TAG, ToolFormat, tool_format

# Published models have forgotten to declare each of these. They count if the template has them.
_TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<turn|>", "<|tool_response>"),
    *("<start_function_response>", "<end_of_utterance>", "<|end|>", "<|observation|>", "<|eot|>"),
    *("<|end_of_msg|>", "<｜end▁of▁sentence｜>"),
)
# GLM stops by opening the user's turn, and Llama ends a tool call with a token of its own.
_IMPLIED_ENDS = {"[gMASK]": "<|user|>", "<|start_header_id|>": "<|eom_id|>"}
_MORE_THINK_TOKENS = (("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>"))
_NAME_FIRST = [
    f'{{{space}{kind}"name":'
    for space in ("", " ", "\n", "\n  ", "\n    ", "\n\t")
    for kind in ("", f'"type": "function",{space or " "}', '"type":"function",')
]
_HARMONY: Transitions = {
    "channel": {"<|message|>": "addressed", HARMONY.start: "tool"},
    **{section: {"<|end|>": "channel"} for section in ("normal", "reasoning", "tool")},
}
ANSWER_HEADERS = {"channel": "<|channel|>final<|message|>", "header": " to=user<|message|>"}
"""What leads from a turn's open header to its answer."""


def _warn_of_foreign_tokenizer(model: ModelFolder, size: int) -> None:
    """Padding and added tokens make the two sizes differ, but by far less than a third."""
    rows = traits.dimension(model, "vocab_size") or size
    if 3 * min(rows, size) < 2 * max(rows, size):
        cause = f"its tokenizer has {size:,} tokens and its config says {rows:,}"
        notices.warning(f"{model.name}: {cause}, so the tokenizer may be another model's")


class Vocabulary:
    """`tokenizer` is mlx-lm's wrapper, for vision models too."""

    def __init__(self, tokenizer: TokenizerWrapper, model: ModelFolder) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self.added: dict[str, int] = {token.content: number for number, token in added.items()}
        self._added_tokens = frozenset(added)
        self.tool_format = tool_format(tokenizer, self.added)
        self.has_channels = self.tool_format is HARMONY
        pairs = [(tokenizer.think_start, tokenizer.think_end)] if tokenizer.has_thinking else []
        pairs += [pair for pair in _MORE_THINK_TOKENS if pair[0] in self.added]
        self._has_think_tokens = bool(pairs)
        self.think: tuple[str, str] = pairs[0] if pairs else ("<think>", "</think>")
        self.declared_ends: set[int] = {*tokenizer.eos_token_ids, *_declared_ends(model)}
        ends = self.declared_ends | {self.added[e] for e in self._turn_ends() if e in self.added}
        self._special = {number: t.content for number, t in added.items() if t.special}
        self._size: int = max(len(tokenizer), max(added, default=0) + 1)
        self.ends = {token for token in ends if token in range(self._size)}
        self.first_end = min(self.ends, default=None)
        _warn_of_foreign_tokenizer(model, self._size)

    def _turn_ends(self) -> list[str]:
        if self.has_channels:
            return ["<|return|>", "<|call|>"]
        template = str(self.tokenizer.chat_template)
        ends = [end for end in _TURN_ENDS if end in template]
        return ends + [end for mark, end in _IMPLIED_ENDS.items() if mark in template]

    @property
    def can_reason(self) -> bool:
        has_headers = self.has_channels or bool(self.tokenizer.response_initial_state)
        return has_headers or self._has_think_tokens

    def is_silent(self, token: int, section: str, transitions: Transitions) -> bool:
        """Whether a token has no text: padding, or a special one that opens or closes nothing."""
        content = self._special.get(token)
        if content is None or section in (*CALL_SECTIONS, "channel"):
            return token >= self._size
        return not any(content in marker for marker in transitions.get(section, ()))

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def token_text(self, token: int) -> str:
        """One token's text. It is decoded after another, or it could lose its leading space."""
        if token >= self._size:
            return ""
        return self.decode([*self._word, token])[len(self.decode(self._word)) :]

    def is_in_text(self, token: int) -> bool:
        """Whether a space may follow a prompt's last token, as it does after "Assistant:"."""
        return token not in self._added_tokens and not self.token_text(token)[-1:].isspace()

    @cached_property
    def _word(self) -> list[int]:
        return list(self.tokenizer.encode("a", add_special_tokens=False))

    def transitions(self, settings: SamplingParams) -> Transitions:
        """The markers of the model's output. Those of tool calls count only with tools."""
        if self.has_channels:
            return _HARMONY
        start, end = self.think
        normal = dict.fromkeys(self.tokenizer.structural_markers, "normal")
        if self._has_think_tokens:
            normal |= {start: "reasoning", end: "normal"}
        table = {"normal": normal, "reasoning": {end: "normal"}, "opening": {}}
        if settings.callable_tools and (calls := self.tool_format):
            _add_calls(table, calls, settings)
        for section, transitions in self.tokenizer.response_transitions.items():
            table.setdefault(section, {}).update(transitions)
        # Where think tags are no tokens, they count only at the start, not quoted in an answer.
        table["opening"] |= normal | {start: "reasoning"}
        return table

    def first_section(self, prompt: str) -> str:
        if self.has_channels:
            return "channel" if prompt.endswith("assistant") else "normal"
        if prompt.rstrip().endswith(self.think[0]):
            return "reasoning"
        if self.tokenizer.response_initial_state and prompt.endswith("<|message|>"):
            return "normal"
        return str(self.tokenizer.response_initial_state or "opening")

    def past_reasoning(self, prompt: str, *, to_call: bool) -> str:
        """Continue a prompt up to the answer, for a template that insists on thinking.

        A tool call has a header of its own, so `to_call` leaves a header open.
        """
        skips = {"reasoning": f"\n{self.think[1]}\n\n"} | ({} if to_call else ANSWER_HEADERS)
        return prompt + skips.get(self.first_section(prompt), "")


def _add_calls(
    table: dict[str, dict[str, str]], calls: ToolFormat, settings: SamplingParams
) -> None:
    normal = table["normal"]
    if calls.is_unmarked:
        normal[LLAMA_TAG] = "opening"
        # A grammar takes over at the marker, so that must not fit every JSON answer.
        starts = _NAME_FIRST if settings.constrains_calls else ["{"]
        table["opening"] = dict.fromkeys(starts, "tool_in_answer")
    else:
        normal[calls.start] = "tool"
        table["tool"] = {calls.end: "normal"} if calls.end else {calls.start: "tool"}
        table["reasoning"][calls.start] = "tool_in_reasoning"
        closing = {calls.end: "reasoning"} if calls.end else {}
        table["tool_in_reasoning"] = table["reasoning"] | closing
        bare = calls.bare_starts(settings.callable_tools)
        normal |= dict.fromkeys(bare, "tool" if settings.constrains_calls else "bare_tool")
        table["bare_tool"] = table["tool"] | {calls.start: "tool"}


def _declared_ends(model: ModelFolder) -> Iterator[int]:
    configs = (
        model.config,
        model.config.get("text_config"),
        model.settings("generation_config.json"),
    )
    for config in configs:
        declared = config.get("eos_token_id") if isinstance(config, dict) else None
        tokens = declared if isinstance(declared, list) else [declared]
        yield from (token for token in tokens if isinstance(token, int))
