"""Parses lines into values: JSON as jq writes it, compact or pretty, and plain lines."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from mlxk.cli.input.lines import MAX_BYTES, Line, decode, too_large
from mlxk.core.errors import Failure
from mlxk.output.envelope import parse_json

MAX_DEPTH = 128
MAX_VALUES = 5_000_000
"""Parsed, a value takes up to 100 bytes however short it is written."""

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}"]')
# What no printer puts inside a value: an unindented bracket, whole string or plain word.
_OPENS_VALUE = re.compile(rb'[\[{]|"(?:[^"\\]++|\\.)*+"\s*$|[^\s"\[\]{},][^"\[\]{},]*$')
_SCALAR = re.compile(rb"(?:null|true|false|-?[\d.]+(?:[eE][+-]?\d+)?)\s*$")


class Value(NamedTuple):
    """`plain` marks a line that was not JSON."""

    content: object
    line: int
    plain: bool = False


class _Unfinished:
    """A value whose brackets are still open. Each byte is scanned once and parsed once."""

    def __init__(self, line: int) -> None:
        self.line, self.size, self.depth = line, 0, 0
        self.parts: list[bytes] = []

    def feed(self, text: bytes, start: int) -> int | None:
        """Take `text` from `start`. Returns where the value ends, if it does."""
        end = None
        for token in _TOKEN.finditer(text, start):
            if token.end() - token.start() == 1:
                if token[0] == b'"':
                    raise _not_json(self.line, "a string is not closed on its line")
                self.depth += 1 if token[0] in b"[{" else -1
            if self.depth > MAX_DEPTH:
                raise _not_json(self.line, f"it is nested more than {MAX_DEPTH} deep")
            if self.depth <= 0:
                end = token.end()
                break
        self.parts.append(text[start:end])
        self.size += len(self.parts[-1])
        if self.size > MAX_BYTES:
            raise too_large(f"the record at line {self.line}", line=self.line)
        return end

    def is_cut_off_by(self, text: bytes) -> bool:
        """Whether `text` starts the next item, because this one was never closed."""
        if text.startswith(b'"') or _SCALAR.match(text) or not _OPENS_VALUE.match(text):
            return False
        in_array = self.depth == 1 and self.parts[0].lstrip().startswith(b"[")
        return not (in_array and self.parts[-1].rstrip().endswith((b"[", b",")))

    def parse(self) -> Value:
        data = b"\n".join(self.parts)
        _require_few_values(data, self.line)
        text = decode(data, f"line {self.line}", line=self.line)
        try:
            return Value(parse_json(text), self.line)
        except orjson.JSONDecodeError as error:
            raise _not_json(self.line + error.lineno - 1, error.msg) from None


class _Decoder:
    def __init__(self) -> None:
        self.open: _Unfinished | None = None
        self._lost = False

    def take(self, number: int, text: bytes) -> Iterator[Value | Failure]:
        if self.open and self.open.is_cut_off_by(text):
            yield self.abandon()
        if self._lost and not _OPENS_VALUE.match(text):
            return
        self._lost = False
        try:
            yield from self._values(number, text)
        except Failure as failure:
            self.open, self._lost = None, True
            yield failure

    def abandon(self) -> Failure:
        assert self.open
        line, self.open = self.open.line, None
        return _not_json(line, "it ends before its brackets close")

    def _values(self, number: int, text: bytes) -> Iterator[Value]:
        if len(text) > MAX_BYTES:
            raise too_large(f"line {number}", line=number)
        _require_few_values(text, number)
        if not self.open and (whole := _whole_line(number, text)):
            yield whole
            return
        start: int | None = 0
        while start is not None and start < len(text):
            self.open = self.open or _Unfinished(number)
            if (start := self.open.feed(text, start)) is not None:
                value, self.open = self.open.parse(), None
                if text[start : start + 64].lstrip()[:1] not in b'{["':
                    raise _not_json(number, "something follows the end of the value")
                yield value


def _whole_line(number: int, text: bytes) -> Value | None:
    """The usual cases, without scanning: a plain line, or one value on one line."""
    text = text.lstrip()
    if not text.startswith((b"{", b"[", b'"', b"}", b"]")):
        # Not a job for the JSON parser, which reads the start of `7b-model` as a number.
        word = decode(text, f"line {number}", line=number).strip()
        return Value(None, number) if word == "null" else Value(word, number, plain=True)
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH:
        return None
    try:
        return Value(parse_json(text), number)
    except orjson.JSONDecodeError:
        return None


def _require_few_values(text: bytes, line: int) -> None:
    def count(data: bytes) -> int:
        return sum(map(data.count, (b",", b"[", b"{")))

    if (
        len(text) > MAX_VALUES
        and count(text) > MAX_VALUES
        and count(_STRING.sub(b"", text)) > MAX_VALUES
    ):
        message = f"the record at line {line} holds more than {MAX_VALUES:,} values; split it"
        raise Failure("invalid_input", message, line=line)


def _not_json(line: int, cause: str) -> Failure:
    return Failure("invalid_input", f"line {line} is not JSON: {cause}", line=line)


def read_values(lines: Iterable[Line]) -> Iterator[Value | Failure]:
    """Each value as soon as it is whole. After broken JSON, nothing nested in it is a value."""
    decoder = _Decoder()
    for number, text in lines:
        if text := text.rstrip():
            yield from decoder.take(number, text)
    if decoder.open:
        yield decoder.abandon()
