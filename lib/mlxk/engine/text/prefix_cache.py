"""Keeps the KV caches of earlier prompts, for prompts that begin the same way.

mlx-lm's LRUPromptCache is not used, for three reasons: a hit does not protect an entry from
eviction, it trims caches that cannot be trimmed that far, and its search takes time quadratic in
the length of a conversation.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlxk.engine.text import kv_cache
from mlxk.engine.text.kv_cache import Cache

_MAX_CONVERSATIONS = 64
_MAX_PREFIXES = 4


@dataclass(frozen=True, eq=False)
class _Entry:
    tokens: NDArray[np.int64]
    cache: Cache
    nbytes: int
    can_trim: bool

    def serves(self, tokens: NDArray[np.int64]) -> int:
        """How many of these tokens the entry spares reading."""
        length = min(len(tokens), len(self.tokens))
        differing = np.flatnonzero(tokens[:length] != self.tokens[:length])
        common = int(differing[0]) if differing.size else length
        return common if self.can_trim or common == len(self.tokens) else 0


class PrefixCache:
    """Holds at most `max_bytes`, and evicts the entry that was used longest ago.

    Without `conversations`, jobs are not expected to come back, and only a few entries are kept.
    """

    def __init__(self, max_bytes: int, *, conversations: bool) -> None:
        self.max_bytes, self.conversations = max_bytes, conversations
        self._entries: list[_Entry] = []

    def add(self, tokens: list[int], cache: Cache) -> None:
        """Keep a cache that holds exactly these tokens. The caller must not write to it again."""
        nbytes = sum(layer.nbytes for layer in cache)
        if not tokens or nbytes > self.max_bytes:
            return
        new = _Entry(np.array(tokens), cache, nbytes, kv_cache.can_trim(cache))
        useful = [old for old in self._entries if new.serves(old.tokens) < len(old.tokens)]
        most = _MAX_CONVERSATIONS if self.conversations else _MAX_PREFIXES
        self._entries = [*useful[1 - most :], new]
        while sum(entry.nbytes for entry in self._entries) > self.max_bytes:
            del self._entries[0]

    def cached_length(self, tokens: list[int]) -> int:
        return self._best(tokens)[1]

    def fetch(self, tokens: list[int]) -> tuple[Cache | None, int]:
        """A copy of the cache for the longest known prefix of `tokens`, and that length."""
        entry, length = self._best(tokens)
        if entry is None:
            return None, 0
        self._entries.remove(entry)
        self._entries.append(entry)
        return kv_cache.copied(entry.cache, without=len(entry.tokens) - length), length

    def clear(self) -> None:
        self._entries = []

    def _best(self, tokens: list[int]) -> tuple[_Entry | None, int]:
        best, length, wanted = None, 0, np.array(tokens, np.int64)
        for entry in reversed(self._entries):
            if (served := entry.serves(wanted)) > length:
                best, length = entry, served
        return best, length
