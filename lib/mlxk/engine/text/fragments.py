"""Keeps a grammar from deciding between words by their fragments.

Where a schema allows "positive" or "negative", its grammar also allows the tokens "p" and "n". A
model that would write neither word likes short fragments best, whatever the prompt says. So where
only a list of words can follow, each must be spelled as the tokenizer spells it.
"""

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

# Past any of these limits, the grammar is taken to allow free text and not a list of words.
_MOST_TOKENS = 8192
_MOST_NEXT_BYTES = 90
_MOST_BRANCHES_IN_A_WORD = 12
_MOST_PREFIXES = 2048

_WORD_BYTES = frozenset(byte for byte in range(256) if byte > 127 or chr(byte).isalnum())


class FragmentFilter:
    def __init__(self, tokenizer: LLTokenizer) -> None:
        self._tokenizer = tokenizer
        spelled = {byte: tokenizer.tokenize_bytes(bytes([byte])) for byte in range(255)}
        self._byte_tokens: dict[int, int] = {
            byte: tokens[0]
            for byte, tokens in spelled.items()
            if len(tokens) == 1 and tokenizer.decode_bytes(tokens) == bytes([byte])
        }
        self._bytes = np.array(list(self._byte_tokens))
        self._tokens = np.array(list(self._byte_tokens.values()))

    def allowed(self, matcher: LLMatcher) -> NDArray[np.uint32]:
        """The tokens that the grammar allows next, without the fragments of words."""
        mask = _mask(matcher)
        tokens = np.flatnonzero(mask)
        has_long_tokens = len(tokens) > max(1, int(mask[self._tokens].sum()))
        if has_long_tokens and len(tokens) <= _MOST_TOKENS and (words := self._words(matcher)):
            firsts = {word: self._tokenizer.tokenize_bytes(word)[0] for word in words}
            # A word whose own first token is not allowed here can only be written in fragments.
            needed = _prefixes([word for word, token in firsts.items() if not mask[token]])
            fragments = _prefixes(words) - needed
            for token in set(tokens.tolist()) - set(firsts.values()):
                mask[token] = self._tokenizer.decode_bytes([token]) not in fragments
            tokens = np.flatnonzero(mask)
        return tokens.astype(np.uint32)

    def consume(self, matcher: LLMatcher, text: bytes) -> bool:
        """Advance a matcher over text, and return whether its grammar allows that."""
        tokens = [self._byte_tokens[byte] for byte in text if byte in self._byte_tokens]
        return bool(matcher.try_consume_tokens(tokens) == len(text))

    def _words(self, start: LLMatcher) -> list[bytes]:
        """Every word that can come next, with the one sign or space that may stand before it.

        The list is empty if there are too many.
        """
        words: list[bytes] = []
        unexplored = [(start, b"", b"", 0)]
        for _ in range(_MOST_PREFIXES):
            if not unexplored:
                return [word for word in words if _has_letters(word)]
            parent, word, more, branches = unexplored.pop()
            matcher = parent.deep_copy()
            if not self.consume(matcher, more):
                break
            word += more
            following = list(matcher.compute_ff_bytes()[:1])
            following = following or self._bytes[_mask(matcher)[self._tokens]].tolist()
            inside = [byte for byte in following if byte in _WORD_BYTES or not word]
            branches += len(inside) > 1
            if len(following) > _MOST_NEXT_BYTES or branches > _MOST_BRANCHES_IN_A_WORD:
                break
            if len(inside) < len(following) or matcher.is_accepting() or not following:
                words.append(word)
            # The byte 255 is how llguidance announces a special token.
            unexplored += [(matcher, word, bytes([b]), branches) for b in inside if b != 255]
        return []


def _mask(matcher: LLMatcher) -> NDArray[np.bool_]:
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    return np.unpackbits(bits, bitorder="little").view(np.bool_)


def _has_letters(text: bytes) -> bool:
    return not _WORD_BYTES.isdisjoint(text)


def _prefixes(words: list[bytes]) -> set[bytes]:
    prefixes = {word[:length] for word in words for length in range(1, len(word) + 1)}
    return set(filter(_has_letters, prefixes))
