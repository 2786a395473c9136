"""Sorts decoded text into answer, reasoning and tool calls, however it is cut into tokens.

mlx-lm's TextStateMachine does part of this. It is not used because it takes the marker that ends
first and not the one that starts first, which is wrong for overlapping stop strings, and because
it cannot tell a think tag at the start of an answer from one that the answer quotes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from mlxk.engine.text.request import Delta

Edges = Mapping[str, Mapping[str, str]]
"""From a section, each marker and the section it opens. `opening` is `normal` before any text."""

HARMONY: Edges = {
    "channel": {"<|message|>": "addressed"},
    **{section: {"<|end|>": "channel"} for section in ("normal", "reasoning", "tool")},
}
"""gpt-oss: a header names the channel, which decides what `addressed` stands for."""


def scan(text: str, needles: Collection[str], *, final: bool) -> tuple[int, str | None]:
    """How much of `text` is clear, and the needle that follows it, if a whole one does.

    A needle that has only begun holds text back, also from a later one that is already whole.
    """
    found = [(at, -len(needle), needle) for needle in needles if (at := text.find(needle)) >= 0]
    clear, _, needle = min(found, default=(len(text), 0, None))
    if not final and needles:
        for start in range(max(0, len(text) - max(map(len, needles)) + 1), clear):
            if any(other.startswith(text[start:]) for other in needles):
                return start, None
    return clear, needle


@dataclass
class OutputParser:
    """With `trim`, the answer starts at its first character that is not blank."""

    edges: Edges
    section: str
    stop: Collection[str] = ()
    trim: bool = True
    text: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    """Each tool call's channel header, if it has one, and its text."""
    stopped: bool = False
    _unsorted: str = ""
    _held: str = ""
    _header: str = ""

    def feed(self, piece: str, *, final: bool = False) -> Delta:
        before = len(self.text), len(self.reasoning)
        self._unsorted += piece
        while not self.stopped:
            markers = self.edges.get(self.section, {})
            clear, marker = scan(self._unsorted, markers, final=final)
            text, self._unsorted = self._unsorted[:clear], self._unsorted[clear:]
            self._take(text)
            if self.section == "opening" and text.strip():
                self.section = "normal"
            elif marker:
                self._unsorted = self._unsorted[len(marker) :]
                self._open(markers[marker])
            else:
                break
        if final and not self.stopped:
            self._answer("", final=True)
        return Delta(self.text[before[0] :], self.reasoning[before[1] :])

    def _take(self, text: str) -> None:
        if self.section in ("opening", "normal"):
            self._answer(text, final=False)
        elif self.section == "reasoning":
            self.reasoning += text if self.reasoning else text.lstrip()
        elif self.section == "tool":
            self.calls[-1] = (self.calls[-1][0], self.calls[-1][1] + text)
        else:
            self._header += text

    def _open(self, section: str) -> None:
        header, self._header = self._header, ""
        if section == "addressed":
            section = "reasoning" if "analysis" in header else "normal"
            section = "tool" if "to=" in header else section
        if section == "tool":
            self.calls.append((header, ""))
        self.section = section

    def _answer(self, text: str, *, final: bool) -> None:
        self._held += text
        if self.trim and not self.text:
            self._held = self._held.lstrip()
        clear, stop = scan(self._held, self.stop, final=final)
        self.text += self._held[:clear]
        self._held = self._held[clear:]
        self.stopped = stop is not None
