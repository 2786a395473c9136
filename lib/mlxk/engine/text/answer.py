"""One answer in the making: tokens in, text out, and the decision to end it."""

import time
import zlib

from mlxk.core.errors import Failure
from mlxk.engine.text.detokenizer import Detokenizer
from mlxk.engine.text.messages import ToolCall
from mlxk.engine.text.output_parser import OutputParser
from mlxk.engine.text.request import Completion, Delta, Event, FinishReason, ImageInfo, Timing
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.vocabulary import Vocabulary


class Answer:
    """`limit` is the most tokens it may have. `first_section` is None where no marker counts."""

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
        self.continuation = continuation
        self.tokens: list[int] = []
        self.images: list[ImageInfo] = []
        self.done = False
        self.cached_tokens = 0
        self._hidden = 0
        self._vocabulary = vocabulary
        # A prompt may end inside a character's bytes, so its whole last character goes before.
        self._detokenizer = Detokenizer(vocabulary, prompt[-4:])
        edges = vocabulary.edges(tools=bool(settings.tools)) if first_section else {}
        trim = not continuation or settings.constrained
        self._parser = OutputParser(edges, first_section or "normal", settings.stop or (), trim)
        self._started = self._first_token = time.perf_counter()

    def start(self) -> None:
        """The engine takes it up now; time spent waiting does not count."""
        self._started = time.perf_counter()

    def add(self, tokens: list[int], *, complete: bool = False) -> list[Event]:
        """Take the next tokens. `complete` says that a grammar allows nothing after them."""
        if not self.tokens:
            self._first_token = time.perf_counter()
        sections, events = self._parser, list[Event]()
        for number, token in enumerate(tokens, 1):
            self.tokens.append(token)
            if token in self._vocabulary.ends:
                return events + self._finish("stop")
            if self._vocabulary.is_silent(token, sections.section, sections.edges):
                self._hidden += 1
            else:
                events += self._shown(sections.feed(self._detokenizer.add(token)))
            if sections.stopped or (complete and number == len(tokens)):
                return events + self._finish("stop")
            if len(self.tokens) >= self.limit:
                return events + self._finish("length")
        return events

    def _shown(self, delta: Delta) -> list[Event]:
        delta = Delta(delta.text) if self.settings.no_think else delta
        return [delta] if delta.text or delta.reasoning else []

    def _finish(self, reason: FinishReason) -> list[Event]:
        self.done = True
        sections = self._parser
        events = self._shown(sections.feed(self._detokenizer.rest(), final=True))
        reason = "stop" if sections.stopped else reason
        if reason == "length" and self.settings.choices:
            message = f"the choice was cut off at {sections.text!r}; raise max_tokens"
            return [Failure("invalid_input", message)]
        cut_off = reason == "length" and sections.section == "tool"
        try:
            calls = self._tool_calls(sections.calls[:-1] if cut_off else sections.calls)
        except Failure as failure:
            return [*events, failure]
        last = self.tokens[-1]
        completion = Completion(
            sections.text,
            "" if self.settings.no_think else sections.reasoning,
            calls,
            "tool_calls" if calls and reason == "stop" else reason,
            len(self.prompt),
            len(self.tokens),
            self._timing(),
            self.images,
            last in self._vocabulary.declared_ends or last not in self._vocabulary.ends,
            self._hidden,
            self.cached_tokens,
        )
        return [*events, completion]

    def _tool_calls(self, sections: list[tuple[str, str]]) -> list[ToolCall]:
        parse, tools = self._vocabulary.parse_call, self.settings.tools
        functions = [function for section in sections for function in parse(*section, tools)]
        return [
            {"id": _call_id(self.prompt, number), "type": "function", "function": function}
            for number, function in enumerate(functions)
        ]

    def _timing(self) -> Timing:
        now, later_tokens = time.perf_counter(), len(self.tokens) - 1
        rate = later_tokens / max(now - self._first_token, 1e-6)
        return {
            "seconds": round(now - self._started, 4),
            "first_token_seconds": round(self._first_token - self._started, 4),
            "tokens_per_second": round(rate, 2) if later_tokens else None,
        }


def _call_id(prompt: list[int], number: int) -> str:
    """Repeatable, different in each turn, and nine characters, as Mistral's template demands."""
    return f"c{zlib.crc32(repr((prompt, number)).encode()):08x}"
