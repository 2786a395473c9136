"""Recognises Whisper's typical faults in what it wrote: replays, loops and skipped openings."""

import re
from difflib import SequenceMatcher

_REPLAY_TOKENS = 16
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+")
"""In the scripts that write no spaces, each character counts as a word."""
_WORD_LETTERS = 4


def replays(tokens: list[int], context: list[int], timestamp_begin: int) -> bool:
    """Tell whether the tokens repeat a long run of the earlier text."""

    def runs(tokens: list[int]) -> set[tuple[int, ...]]:
        text = [token for token in tokens if token < timestamp_begin]
        return {tuple(text[n : n + _REPLAY_TOKENS]) for n in range(len(text) - _REPLAY_TOKENS + 1)}

    return not runs(tokens).isdisjoint(runs(context))


def without_loop(tokens: list[int], timestamp_begin: int) -> list[int]:
    """Cut off the repetitions of a phrase that repeats up to the very end."""
    places = [place for place, token in enumerate(tokens) if token < timestamp_begin]
    text = [tokens[place] for place in places]
    keep = len(text)
    for period in range(1, len(text) // 3 + 1):
        start = len(text) - period
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        if len(text) - start >= 3 * period:
            keep = min(keep, start + period)
    return tokens if keep == len(text) else tokens[: places[keep - 1] + 1]


def skips_opening(text: str, heard: str) -> bool | None:
    """Tell whether `text` starts well into `heard`. None means that they share too little to tell.

    A name may be heard as several words, so letters are counted, and the text's own count double.
    """
    ours, theirs = (_WORD.findall(one.casefold()) for one in (text, heard))
    for here, there, size in SequenceMatcher(None, ours, theirs, False).get_matching_blocks():
        if size >= 2 or 0 < size == len(theirs):
            return len("".join(theirs[:there])) - 2 * len("".join(ours[:here])) >= _WORD_LETTERS
    return None
