"""Constrained decoding for JSON Schemas and tool calls, by llguidance."""

import re
from functools import lru_cache
from typing import Protocol

import numpy as np
import orjson
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from mlxk.core.errors import Failure, shortened
from mlxk.engine.text.fragments import FragmentFilter
from mlxk.engine.text.output_parser import CallText, OutputParser
from mlxk.engine.text.sampling_params import Function, SamplingParams
from mlxk.engine.text.schema import Schema, inexact_integers, narrowed
from mlxk.engine.text.vocabulary import ANSWER_HEADERS, Vocabulary

# Free white space would let a model pad for ever. These separators are the ones models know best.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NO_ARGUMENTS = {"properties": {}, "additionalProperties": False}
_JSON_LEXEMES = r'\{|"\$?name"|: '
"""A call is cut at these. As one long lexeme, it would shut out an answer that begins alike."""


class Constraint(Protocol):
    def allowed(self) -> NDArray[np.uint32] | None:
        """The tokens that may come next, or None if any may."""

    def take(self, token: int) -> bool:
        """Accept a token, and return whether the answer must end with it."""


class GrammarConstraint:
    """Holds a whole answer to a grammar."""

    def __init__(self, matcher: LLMatcher, fragments: FragmentFilter) -> None:
        self._matcher, self._fragments = matcher, fragments

    def allowed(self) -> NDArray[np.uint32]:
        return self._fragments.allowed(self._matcher)

    def take(self, token: int) -> bool:
        if not self._matcher.consume_token(token):
            cause = self._matcher.get_error().partition("\n")[0]
            if "\ufffd[" in cause:  # This is how llguidance shows a special token.
                cause = "it asks for a text that is one of the model's special tokens"
            raise Failure("invalid_input", f"the schema cannot be followed: {cause}")
        return bool(self._matcher.is_stopped())


class StrictCallConstraint:
    """Leaves the model free until it opens a tool call, and holds each call to a grammar.

    With `ends_turn`, for a format that has no marker to end a call, the first call is the last.
    """

    def __init__(
        self, matcher: LLMatcher, fragments: FragmentFilter, parser: OutputParser, ends_turn: bool
    ) -> None:
        self._fresh, self._fragments = matcher, fragments
        self._parser, self._ends_turn = parser, ends_turn
        self._seen = set[CallText]()
        self._grammar: GrammarConstraint | None = None
        self._has_strayed = False

    def allowed(self) -> NDArray[np.uint32] | None:
        unseen = [call for call in self._parser.calls if call not in self._seen]
        if unseen and not self._grammar:
            self._seen.update(unseen)
            matcher = self._fresh.deep_copy()
            # The token that completed the marker may have begun the call too, or even ended it.
            fits = self._fragments.consume(matcher, unseen[0].text.encode())
            self._has_strayed = not fits or unseen != [self._parser.open_call]
            self._grammar = (
                None if self._has_strayed else GrammarConstraint(matcher, self._fragments)
            )
        return self._grammar.allowed() if self._grammar else None

    def take(self, token: int) -> bool:
        if self._has_strayed:
            raise Failure("unsupported_model", "the model began a malformed call of a strict tool")
        if self._grammar and self._grammar.take(token):
            self._grammar = None
            return self._ends_turn
        return False


class Grammars:
    """Compiles the grammars for one model, and keeps the latest ones."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        backend = getattr(vocabulary.tokenizer, "backend_tokenizer", None)
        if backend is None:
            message = "a schema or an enforced tool call needs a model with a tokenizer.json"
            raise Failure("unsupported_model", message)
        self._vocabulary = vocabulary
        self._tokenizer = LLTokenizer(backend.to_str(), eos_token=sorted(vocabulary.ends) or None)
        self._fragments = FragmentFilter(self._tokenizer)
        self._matcher = lru_cache(maxsize=16)(self._compile)

    def for_schema(self, schema: Schema) -> Constraint:
        return GrammarConstraint(self._matcher(_json_grammar(schema)).deep_copy(), self._fragments)

    def for_tools(self, settings: SamplingParams, parser: OutputParser) -> Constraint:
        """A forced call is the whole answer. With a schema, that is one call or else the JSON."""
        form = self._vocabulary.tool_format
        assert form
        layout = form.body + form.end
        if settings.is_enforced:
            layout = form.lead + form.start + layout
        rules, calls = [], []
        for number, tool in enumerate(settings.callable_tools):
            rules.append(f"arguments{number}: %json {_arguments_schema(tool['function'])}")
            calls.append(self._rule(layout, tool["function"]["name"], f"arguments{number}"))
        if settings.schema is not None and not settings.forces_call:
            rules.append(f"answer: %json {_embedded(settings.schema)}")
            header = ANSWER_HEADERS.get(parser.section, "")
            calls.append(self._rule(f"{header}$arguments", "", "answer"))
        matcher = self._matcher("\n".join([f"start: {' | '.join(calls)}", *rules]))
        if settings.is_enforced:
            return GrammarConstraint(matcher.deep_copy(), self._fragments)
        return StrictCallConstraint(matcher, self._fragments, parser, ends_turn=not form.end)

    def _rule(self, layout: str, name: str, arguments: str) -> str:
        """A call's layout in Lark. A grammar can name a special token only by its number."""
        known = {"$arguments": arguments, "$index": "/[0-9]{1,3}/"}
        for text, token in self._vocabulary.added.items():
            if text in layout and self._tokenizer.is_special_token(token):
                known[text] = f"<[{token}]>"
        pattern = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
        return " ".join(
            known.get(part) or orjson.dumps(part.replace("$name", name)).decode()
            for part in re.split(f"({pattern}|{_JSON_LEXEMES})", layout)
            if part
        )

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise _unusable(matcher.get_error())
        return matcher


def _enforced(schema: Schema) -> str:
    """The schema as llguidance is given it."""
    if number := next(inexact_integers(schema), None):
        raise _unusable(f"{number} is too large to be written exactly; use a string")
    return orjson.dumps(narrowed(schema)).decode()


def _json_grammar(schema: Schema) -> str:
    try:
        return str(LLMatcher.grammar_from_json_schema(_enforced(schema), _JSON_STYLE))
    except (ValueError, orjson.JSONEncodeError) as error:
        raise _unusable(str(error)) from error


def _embedded(schema: Schema) -> str:
    """A schema as it stands in a Lark grammar."""
    if cause := LLMatcher.validate_grammar(_json_grammar(schema)):
        raise _unusable(cause)
    return _enforced(schema | {"x-guidance": _JSON_STYLE})


def _arguments_schema(function: Function) -> str:
    """A tool that is not strict takes any object if its schema cannot be enforced."""
    schema = function.get("parameters") or _NO_ARGUMENTS
    try:
        if "object" not in str(schema.get("type", "object")):
            raise _unusable("the parameters of a tool must have the type object")
        return _embedded(schema | {"type": "object"})
    except Failure:
        if function.get("strict"):
            raise
        return _embedded({"type": "object"})


def _unusable(cause: str) -> Failure:
    if "coerce_one_of" in cause:  # llguidance advises an option of its own.
        cause = "the cases of a oneOf may overlap; write anyOf instead"
    elif "must be an object or boolean" in cause:
        cause = 'a part of it is no schema; see that "required" is not inside "properties", and '
        cause += 'that each property is an object such as {"type": "string"}'
    elif found := re.search(r"Unknown format: .*", cause):
        cause = f"{found[0]:.80}; write a pattern instead"
    elif found := re.search(r"regex parse error:.*\nerror: (.*)", cause, re.DOTALL):
        cause = f"in a pattern, {found[1]}"
    cause = shortened(cause.splitlines()[0], 160)
    return Failure("invalid_input", f"the schema cannot be enforced: {cause}")
