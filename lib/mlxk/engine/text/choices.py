"""Constrained decoding for a list of choices, each in the tokens that the model knows it by.

A grammar would allow any fragment too, and then fragments decide: SmolLM2 prefers the token
"positive" to "negative" for a happy text, but "n" to "p" for every text.
"""

from collections.abc import Collection

from mlxk.core.errors import Failure
from mlxk.engine.text.vocabulary import Vocabulary

Spelling = tuple[int, ...]


class Choice:
    """One answer's place among the spellings: what is left of those that it can still become."""

    def __init__(self, spellings: Collection[Spelling], ends: Collection[int]) -> None:
        self._rests, self._ends = spellings, ends

    def allowed(self) -> list[int]:
        tokens = {rest[0] for rest in self._rests if rest}
        return sorted(tokens.union(self._ends) if () in self._rests else tokens)

    def take(self, token: int) -> tuple[list[int], bool]:
        """Once one choice alone is left, its remaining tokens cost no pass through the model."""
        self._rests = [rest[1:] for rest in self._rests if rest[:1] == (token,)]
        if len(self._rests) == 1:
            return [token, *self._rests[0]], True
        return [token], False


def spellings(vocabulary: Vocabulary, choices: tuple[str, ...], spaced: bool) -> set[Spelling]:
    """With `spaced`, as in the middle of a text, a choice may also follow a space."""
    found = set()
    for choice in choices:
        texts = [choice, f" {choice}"] if spaced else [choice]
        options = {"add_special_tokens": False, "split_special_tokens": True}
        encoded = (vocabulary.tokenizer.encode(text, **options) for text in texts)
        exact = {tuple(t) for t in encoded if vocabulary.decode(t).lstrip() == choice}
        if not exact:
            raise Failure("invalid_input", f"this model's tokenizer cannot write {choice!r:.80}")
        found |= exact
    return found
