"""Constrained decoding for schemas and choices, by llguidance."""

from functools import cached_property, lru_cache
from typing import Any

import llguidance
import orjson

from mlxk.core.errors import Failure
from mlxk.core.generation.settings import Settings
from mlxk.core.generation.vocabulary import Vocabulary

# Free white space would let a model pad for ever. These separators are the ones models know best.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Constraint:
    """One answer's place in its grammar."""

    def __init__(self, matcher: Any, choices: list[str] | None) -> None:
        self._matcher, self._choices = matcher, choices

    def allowed(self) -> bytes:
        """A bit for each token, lowest first."""
        return bytes(self._matcher.compute_bitmask())

    def take(self, token: int) -> tuple[list[int], bool]:
        """Accept a token. Returns it with any that must follow, and whether that is the end.

        Once one choice alone is left, its remaining tokens cost no pass through the model.
        """
        if not self._matcher.consume_token(token):
            cause = self._matcher.get_error().partition("\n")[0]
            raise Failure("invalid_input", f"the schema or choices cannot be followed: {cause}")
        if self._matcher.is_stopped():
            return [token], True
        if self._choices and (forced := self._matcher.compute_ff_tokens()):
            trial = self._matcher.deep_copy()
            if trial.consume_tokens(forced) and trial.is_stopped():
                return [token, *forced], True
        return [token], False


class Grammars:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._matcher = lru_cache(maxsize=16)(self._compile)

    def constraint(self, settings: Settings) -> Constraint:
        if settings.choices:
            options = " | ".join(orjson.dumps(choice).decode() for choice in settings.choices)
            grammar = llguidance.LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {options}")
        else:
            try:
                grammar = llguidance.LLMatcher.grammar_from_json_schema(
                    orjson.dumps(settings.schema).decode(), defaults=_JSON_STYLE
                )
            except ValueError as error:
                raise _unusable(str(error)) from error
        return Constraint(self._matcher(grammar).deep_copy(), settings.choices)

    def _compile(self, grammar: str) -> Any:
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise _unusable(matcher.get_error())
        return matcher

    @cached_property
    def _tokenizer(self) -> Any:
        backend = getattr(self._vocabulary.tokenizer, "backend_tokenizer", None)
        if backend is None:
            message = "schemas and choices need a model with a tokenizer.json"
            raise Failure("unsupported_model", message)
        size = len(self._vocabulary.tokenizer)
        ends = sorted(token for token in self._vocabulary.ends if 0 <= token < size)
        return llguidance.LLTokenizer(backend.to_str(), eos_token=ends or None)


def _unusable(cause: str) -> Failure:
    return Failure("invalid_input", f"the schema cannot be enforced: {cause.splitlines()[0]}")
