"""Constrained decoding for JSON Schemas, by llguidance."""

from functools import lru_cache

import llguidance
import numpy as np
import orjson
from numpy.typing import NDArray

from mlxk.core.errors import Failure
from mlxk.engine.text.vocabulary import Vocabulary

# Free white space would let a model pad for ever. These separators are the ones models know best.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Match:
    """One answer's place in its grammar."""

    def __init__(self, matcher: llguidance.LLMatcher) -> None:
        self._matcher = matcher

    def allowed(self) -> NDArray[np.intp]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        return np.flatnonzero(np.unpackbits(bits, bitorder="little"))

    def take(self, token: int) -> tuple[list[int], bool]:
        if not self._matcher.consume_token(token):
            cause = self._matcher.get_error().partition("\n")[0]
            raise Failure("invalid_input", f"the schema cannot be followed: {cause}")
        return [token], self._matcher.is_stopped()


class Grammars:
    def __init__(self, vocabulary: Vocabulary) -> None:
        backend = getattr(vocabulary.tokenizer, "backend_tokenizer", None)
        if backend is None:
            raise Failure("unsupported_model", "a schema needs a model with a tokenizer.json")
        ends = sorted(vocabulary.ends) or None
        self._tokenizer = llguidance.LLTokenizer(backend.to_str(), eos_token=ends)
        self._matcher = lru_cache(maxsize=16)(self._compile)

    def match(self, schema: dict[str, object]) -> Match:
        return Match(self._matcher(orjson.dumps(schema).decode()).deep_copy())

    def _compile(self, schema: str) -> llguidance.LLMatcher:
        try:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_JSON_STYLE)
        except ValueError as error:
            raise _unusable(str(error)) from error
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise _unusable(matcher.get_error())
        return matcher


def _unusable(cause: str) -> Failure:
    return Failure("invalid_input", f"the schema cannot be enforced: {cause.splitlines()[0]}")
