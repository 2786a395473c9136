"""What a model's tokens mean: which end a turn, and which mark reasoning or tool calls."""

import re
from collections.abc import Iterator

import orjson
from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.text.messages import FunctionCall
from mlxk.engine.text.output_parser import HARMONY, Edges
from mlxk.engine.text.sampling_params import Tool

# Published models have forgotten to declare each of these.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<end_of_utterance>", "<|end|>")
_FINAL_CHANNEL = "<|channel|>final<|message|>"


class Vocabulary:
    """`tokenizer` is mlx-lm's wrapper, for vision models too."""

    def __init__(self, tokenizer: TokenizerWrapper, model: ModelFolder) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        ids = {token.content: number for number, token in added.items()}
        self._harmony = {"<|channel|>", "<|message|>"} <= ids.keys()
        self._think = (tokenizer.think_start or "<think>", tokenizer.think_end or "</think>")
        self.declared_ends = {*tokenizer.eos_token_ids, *_declared_ends(model)}
        if self._harmony:
            turn_ends = ["<|return|>", "<|call|>"]
        else:
            turn_ends = [end for end in _TURN_ENDS if end in str(tokenizer.chat_template)]
        ends = self.declared_ends | {ids[end] for end in turn_ends if end in ids}
        self._special = {number: t.content for number, t in added.items() if t.special}
        self._size = max(len(tokenizer), max(added, default=0) + 1)
        self.ends = {token for token in ends if token in range(self._size)}

    def is_silent(self, token: int, section: str, edges: Edges) -> bool:
        """Whether a token has no text: padding, or a special one that opens or closes nothing."""
        if (content := self._special.get(token)) is None or section in ("tool", "channel"):
            return token >= self._size
        return not any(content in marker for marker in edges.get(section, ()))

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    @property
    def calls_tools(self) -> bool:
        return bool(self._harmony or self.tokenizer.has_tool_calling)

    def edges(self, *, tools: bool) -> Edges:
        if self._harmony:
            return HARMONY
        tokenizer, (start, end) = self.tokenizer, self._think
        normal = dict.fromkeys(tokenizer.structural_markers, "normal")
        edges = {"normal": normal, "reasoning": {end: "normal"}}
        if tokenizer.has_thinking:
            normal |= {start: "reasoning", end: "normal"}
        if tools:
            normal[tokenizer.tool_call_start] = "tool"
            closing = tokenizer.tool_call_end
            edges["tool"] = {closing: "normal"} if closing else {tokenizer.tool_call_start: "tool"}
        for section, transitions in tokenizer.response_transitions.items():
            edges.setdefault(section, {}).update(transitions)
        # Where think tags are no tokens, they count only at the start, not quoted in an answer.
        return edges | {"opening": normal | {start: "reasoning"}}

    def first_section(self, prompt: str) -> str:
        if self._harmony:
            return "channel" if prompt.endswith("assistant") else "normal"
        if prompt.rstrip().endswith(self._think[0]):
            return "reasoning"
        return str(self.tokenizer.response_initial_state or "opening")

    def past_reasoning(self, prompt: str) -> str:
        """The prompt, continued to the answer if its template insists on thinking."""
        skip = {"channel": _FINAL_CHANNEL, "reasoning": f"\n{self._think[1]}\n\n"}
        return prompt + skip.get(self.first_section(prompt), "")

    def parse_call(self, header: str, text: str, tools: list[Tool] | None) -> list[FunctionCall]:
        """`name` and `arguments` of the calls in one tool section."""
        try:
            if addressee := re.search(r"to=(?:functions\.)?([\w.-]+)", header):
                return [{"name": addressee[1], "arguments": orjson.loads(text)}]
            parsed = self.tokenizer.tool_parser(text, tools)
            calls = parsed if isinstance(parsed, list) else [parsed]
            return [
                {"name": call["name"], "arguments": call.get("arguments", {})} for call in calls
            ]
        except (ValueError, SyntaxError, KeyError, TypeError) as error:
            message = f"the model wrote a malformed tool call, {text!r:.200}; try a larger model"
            raise Failure("unsupported_model", message) from error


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
