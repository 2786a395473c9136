"""Sorts decoded text into answer, reasoning and tool calls, however it is cut into tokens.

mlx-lm's TextStateMachine does part of this. It is not used because it takes the marker that ends
first and not the one that starts first, which is wrong for overlapping stop strings, and because
it cannot take back a section that turns out to be a quoted marker and no tool call.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from mlxk.engine.text.request import Delta

Transitions = Mapping[str, Mapping[str, str]]
"""For each section, the markers that end it and the section that each one opens.

`normal` is the answer, and `opening` is the answer before its first character. The text of an
unknown section is a header and is dropped. After a header, `addressed` stands for the section that
the header names. `bare_tool` is a call that lacks its opening marker, and is known by its start.
"""

CALL_SECTIONS = ("tool", "bare_tool", "tool_in_reasoning", "tool_in_answer")
"""The last two may prove to be no call, and their text then returns to where it stood."""
_BEFORE_QUOTE = (" ", "`", '"', "'", "(")


def scan(text: str, needles: Collection[str], *, final: bool) -> tuple[int, str | None]:
    """Return how much of `text` holds no needle, and the needle that follows, if a whole one does.

    A needle that has only begun holds text back, even if a later one is already whole.
    """
    found = [(at, -len(needle), needle) for needle in needles if (at := text.find(needle)) >= 0]
    clear, _, needle = min(found, default=(len(text), 0, None))
    if not final and needles:
        for start in range(max(0, len(text) - max(map(len, needles)) + 1), clear):
            if any(other.startswith(text[start:]) for other in needles):
                return start, None
    return clear, needle


def _is_text(marker: str, said: str, think: tuple[str, str]) -> bool:
    """An answer may speak of the tags around reasoning, and an unpaired end must show."""
    if marker == think[1]:
        return bool(said.strip())
    line = said.rpartition("\n")[2].lstrip()
    return marker == think[0] and (line.endswith(_BEFORE_QUOTE) or marker in line)


@dataclass(eq=False)
class CallText:
    """The text of one tool section, with the markers that opened and closed it."""

    section: str
    marker: str
    text: str = ""
    closing: str = ""

    @property
    def written(self) -> str:
        """The call itself, of which the marker is a part if it is only the call's start."""
        is_start = self.section in ("bare_tool", "tool_in_answer")
        return self.marker + self.text if is_start else self.text


@dataclass
class OutputParser:
    """`lead` matches the blanks that are dropped from the start of the answer.

    `is_call` decides the sections that may be no call. `rejected` is the last one that it refused.
    """

    transitions: Transitions
    section: str
    stop: Collection[str]
    lead: re.Pattern[str] | None
    is_call: Callable[[str], bool]
    think: tuple[str, str]
    text: str = ""
    reasoning: str = ""
    calls: list[CallText] = field(default_factory=list)
    rejected: CallText | None = None
    stop_string: str | None = None
    _unsorted: str = ""
    _held: str = ""
    _header: str = ""
    _gap: str = ""
    """What parts the next text from that before a call, or from an earlier message of the turn."""

    @property
    def open_call(self) -> CallText | None:
        return self.calls[-1] if self.section in CALL_SECTIONS else None

    def feed(self, piece: str, *, final: bool = False) -> Delta:
        before = len(self.text), len(self.reasoning)
        self._unsorted += piece
        while not self.stop_string:
            markers = self.transitions.get(self.section, {})
            clear, marker = scan(self._unsorted, markers, final=final)
            text, self._unsorted = self._unsorted[:clear], self._unsorted[clear:]
            self._take(text)
            if self.section == "opening" and text.strip():
                self.section = "normal"
            elif marker and not self.stop_string:
                self._unsorted = self._unsorted[len(marker) :]
                if self.section == "normal" and _is_text(
                    marker, self.text + self._held, self.think
                ):
                    self._take(marker)
                else:
                    self._open(markers[marker], marker)
            else:
                break
        if final and not self.stop_string:
            self._take_back_false_call("")
            self._answer("", final=True)
        return Delta(self.text[before[0] :], self.reasoning[before[1] :])

    def _take(self, text: str) -> None:
        if text and self.section in ("normal", "reasoning"):
            text, self._gap = self._gap * (not text[0].isspace()) + text, ""
        if self.section in ("opening", "normal"):
            self._answer(text, final=False)
        elif self.section == "reasoning":
            self.reasoning += text if self.reasoning else text.lstrip()
        elif call := self.open_call:
            call.text += text
        else:
            self._header += text

    def _open(self, section: str, marker: str) -> None:
        if self.section == "normal" and section != "tool_in_answer":
            self._answer("", final=True)  # No stop string reaches across a marker.
        if call := self.open_call:
            call.closing = marker
        self._take_back_false_call(marker if section == "reasoning" else "")
        header, self._header = self._header, ""
        if section == "addressed" or self.open_call:
            gap = "\n" if section == "addressed" else " "
            if section == "addressed":
                section = "reasoning" if "analysis" in header else "normal"
            earlier = self.reasoning if section == "reasoning" else self.text + self._held
            self._gap = gap if earlier[-1:].strip() else ""
        if section in CALL_SECTIONS:
            self.calls.append(CallText(section, marker))
        self.section = section

    def _take_back_false_call(self, closing: str) -> None:
        call = self.open_call
        if call and call.section not in ("tool", "bare_tool") and not self.is_call(call.written):
            self.rejected = self.calls.pop()
            self.section = "reasoning" if call.section == "tool_in_reasoning" else "normal"
            self._take(call.marker + call.text + closing)

    def _answer(self, text: str, *, final: bool) -> None:
        self._held += text
        if self.lead:
            if not self._held.strip():
                return
            self._held, self.lead = self.lead.sub("", self._held, count=1), None
        clear, stop = scan(self._held, self.stop, final=final)
        self.text += self._held[:clear]
        self._held = self._held[clear:]
        self.stop_string = self.stop_string or stop
