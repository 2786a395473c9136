"""One answer while it is being written: it takes tokens, gives text, and decides when to end."""

import re
import time
import zlib
from functools import partial

from mlxk.core.errors import Failure
from mlxk.engine.text.detokenizer import Detokenizer
from mlxk.engine.text.messages import ToolCall
from mlxk.engine.text.output_parser import OutputParser
from mlxk.engine.text.request import (
    Completion,
    Delta,
    Event,
    FinishReason,
    ImageInfo,
    Timing,
    TokenLogprob,
    cut_off_remedy,
)
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.tool_formats import LLAMA_TAG, ToolFormat, malformed
from mlxk.engine.text.validation import validate
from mlxk.engine.text.vocabulary import Vocabulary

_BLANKS = re.compile(r"\A\s+")
_NO_INDENT = re.compile(r"\A(?:\s*[\r\n]| {1,2}(?=\S))")
"""Many tokenizers start an answer with a space, and Llama 2 with two. More is an indent."""


class Answer:
    """`limit` is the most tokens that it may have, and `first_section` is None if no marker counts.

    A `continuation` goes on from a raw prompt, and so keeps its leading space.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        settings: SamplingParams,
        prompt: list[int],
        first_section: str | None,
        *,
        limit: int,
        continuation: bool,
    ) -> None:
        self.prompt, self.settings, self.limit = prompt, settings, limit
        self.continuation, self.vocabulary = continuation, vocabulary
        self.tokens: list[int] = []
        self.images: list[ImageInfo] = []
        self.logprobs: list[TokenLogprob] = []
        self.probabilities: dict[str, float] | None = None
        self.done = False
        self.cached_tokens = self._hidden_tokens = self._reasoning_tokens = 0
        # A prompt may end inside a character's bytes, so its whole last character goes before.
        self._detokenizer = Detokenizer(vocabulary, prompt[-4:])
        self.parser = _parser(vocabulary, settings, first_section, continuation)
        self._started = self._first_token = time.perf_counter()

    def start(self) -> None:
        """Start the clock. The time that the job spent waiting does not count."""
        self._started = time.perf_counter()

    def add(self, token: int, logprob: TokenLogprob | None, *, complete: bool) -> list[Event]:
        """Take the next token. `complete` says that a constraint allows nothing after it."""
        if not self.tokens:
            self._first_token = time.perf_counter()
        self.tokens.append(token)
        if token in self.vocabulary.ends:
            return self._finish("stop")
        parser, delta = self.parser, Delta()
        self._reasoning_tokens += parser.section == "reasoning"
        if self.vocabulary.is_silent(token, parser.section, parser.transitions):
            self._hidden_tokens += 1
        else:
            delta = parser.feed(self._detokenizer.add(token))
        events = self._shown(delta, logprob)
        if parser.stop_string or complete:
            return events + self._finish("stop")
        return events + self._finish("length") if len(self.tokens) >= self.limit else events

    def _shown(self, delta: Delta, logprob: TokenLogprob | None = None) -> list[Event]:
        reasoning = "" if self.settings.hides_reasoning else delta.reasoning
        if logprob:
            self.logprobs.append(logprob)
            return [Delta(delta.text, reasoning, [logprob])]
        return [Delta(delta.text, reasoning)] if delta.text or reasoning else []

    def _finish(self, reason: FinishReason) -> list[Event]:
        self.done = True
        parser, calls = self.parser, list[ToolCall]()
        events = self._shown(parser.feed(self._detokenizer.rest(), final=True))
        reason = "stop" if parser.stop_string else reason
        if reason == "length" and self.settings.choices:
            remedy = cut_off_remedy(self.settings, len(self.tokens))
            message = f"the choice was cut off at {parser.text!r}; {remedy}"
            return [Failure("invalid_input", message)]
        try:
            if tool_format := self.vocabulary.tool_format:
                calls = _tool_calls(self, tool_format, cut_off=reason == "length")
            if reason == "stop":
                validate(self.settings, parser.text, calls)
        except Failure as failure:
            return [*events, failure]
        reason = "tool_calls" if calls and reason == "stop" else reason
        return [*events, self.completion(reason, calls)]

    def completion(self, reason: FinishReason, calls: list[ToolCall]) -> Completion:
        undeclared_ends = self.vocabulary.ends - self.vocabulary.declared_ends
        return Completion(
            self.parser.text,
            "" if self.settings.hides_reasoning else self.parser.reasoning,
            calls,
            reason,
            len(self.prompt),
            len(self.tokens),
            _timing(self._started, self._first_token, len(self.tokens)),
            self.images,
            undeclared_ends.isdisjoint(self.tokens[-1:]),
            self._hidden_tokens,
            self.cached_tokens,
            self._reasoning_tokens,
            self.parser.stop_string,
            self.probabilities,
            None if self.settings.logprobs is None else self.logprobs,
        )


def _parser(
    vocabulary: Vocabulary, settings: SamplingParams, section: str | None, continuation: bool
) -> OutputParser:
    tools, tool_format = settings.callable_tools, vocabulary.tool_format
    transitions = vocabulary.transitions(settings) if section else {}
    return OutputParser(
        # Once JSON has begun, a marker can only be text in one of its strings.
        {**transitions, "normal": {}} if settings.constrained else transitions,
        section or "normal",
        settings.stop or (),
        lead=_BLANKS if settings.constrained else None if continuation else _NO_INDENT,
        is_call=partial(tool_format.is_call, tools) if tool_format else lambda _: False,
        think=vocabulary.think,
    )


def _tool_calls(answer: Answer, tool_format: ToolFormat, *, cut_off: bool) -> list[ToolCall]:
    parser = answer.parser
    _refuse_unopened_call(answer, tool_format)
    sections = [call for call in parser.calls if not (cut_off and call is parser.open_call)]
    if parser.rejected and not (cut_off or sections or parser.text):
        sections = [parser.rejected]  # it was all that the model had to say, so report its fault
    parsed = [
        (section.section == "tool_in_reasoning", call)
        for section in sections
        for call in tool_format.parse(
            section.written, answer.settings.tools, is_closed=section.closing == tool_format.end
        )
    ]
    parsed.sort(key=lambda pair: pair[0])  # A client that takes one call must get the answer's.
    # A call in the reasoning is only a draft if the answer goes on to call the same tool.
    final = {call["function"]["name"] for is_thought, call in parsed if not is_thought}
    calls = [c for is_thought, c in parsed if not (is_thought and c["function"]["name"] in final)]
    is_tagged = tool_format.is_unmarked and answer.vocabulary.added.get(LLAMA_TAG) in answer.tokens
    if is_tagged and answer.settings.callable_tools and not (calls or cut_off):
        raise malformed(parser.text, f"no call of a given tool follows {LLAMA_TAG}")
    for number, call in enumerate(calls):
        if call.get("id") in (earlier.get("id") for earlier in calls[:number]):
            call.pop("id", None)
    return [{"id": _call_id(answer, number), **call} for number, call in enumerate(calls)]


def _refuse_unopened_call(answer: Answer, form: ToolFormat) -> None:
    """Text that names a tool, and ends in the marker that ends a call, is no answer."""
    parser, tools = answer.parser, answer.settings.callable_tools
    named = [name for tool in tools if (name := tool["function"]["name"]) in parser.text]
    if not (named and form.end) or form.end in parser.reasoning or answer.settings.constrained:
        return
    markers = {form.start, *(call.marker for call in parser.calls)}
    for part in answer.vocabulary.decode(answer.tokens).split(form.end)[:-1]:
        if any(name in part for name in named) and not any(start in part for start in markers):
            cause = f"it does not begin with {form.start}, or a value in it holds {form.end}"
            raise malformed(part[-150:], cause)


def _call_id(answer: Answer, number: int) -> str:
    """The id is repeatable, new for each call, and nine characters long, as Mistral demands."""
    return f"c{zlib.crc32(repr((answer.prompt, answer.tokens, number)).encode()):08x}"


def _timing(started: float, first_token: float, tokens: int) -> Timing:
    now = time.perf_counter()
    rate = (tokens - 1) / max(now - first_token, 1e-6)
    return {
        "seconds": round(now - started, 4),
        "first_token_seconds": round(first_token - started, 4),
        "tokens_per_second": round(rate, 2) if tokens > 1 else None,
    }
