"""Warns where Whisper may have taken speech for the wrong language."""

from collections.abc import Mapping

from mlx_whisper.tokenizer import LANGUAGES

_SURE = 0.5
"""A window counts as spoken in another language if that is likelier than all others together."""
_GUESS = 2 / 3
"""Under this chance for the language, Whisper may write a stock phrase and seem sure of it."""


class LanguageCheck:
    """Is shown each window with words, and tells of each doubt once."""

    def __init__(self) -> None:
        self._others: set[str] = set()
        self._is_first = True

    def warnings(self, taken: str, chances: Mapping[str, float], start: float) -> list[str]:
        is_first, self._is_first = self._is_first, False
        heard, name = max(chances, key=chances.__getitem__), LANGUAGES[taken].title()
        if heard != taken and chances[heard] > _SURE and heard not in self._others:
            self._others.add(heard)
            return [
                f"it sounds {LANGUAGES[heard].title()} from {start:.1f} s, but was taken for "
                f"{name}, so words may be translated or wrong; transcribe that part with "
                f"--language {heard}"
            ]
        if is_first and chances[taken] < _GUESS:
            return [
                f"that it is {name} is only a guess ({chances[taken]:.0%}), so words may be wrong "
                "or invented; name the --language, and see that any --raw-rate is right"
            ]
        return []
