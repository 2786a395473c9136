"""Turns an answer's tokens into text as they arrive."""

from mlxk.engine.text.vocabulary import Vocabulary


class Detokenizer:
    """Decodes token by token, and holds text back while it ends inside a character.

    Each token is decoded after its predecessor, since some tokenizers drop a leading space.
    mlx-lm's detokenizers drop the answer's own, which a base model's continuation needs.
    """

    def __init__(self, vocabulary: Vocabulary, before: list[int]) -> None:
        self._decode = vocabulary.decode
        self._before = before
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._pending_text()
        if not text or text.endswith("\ufffd"):
            return ""
        self._before, self._pending = self._pending, []
        return text

    def rest(self) -> str:
        return self._pending_text().rstrip("\ufffd")

    def _pending_text(self) -> str:
        return self._decode(self._before + self._pending)[len(self._decode(self._before)) :]
