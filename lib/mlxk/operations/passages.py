"""Cuts a document's text into passages that end at natural boundaries."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.models import sentence_modules, traits
from mlxk.core.models.folder import ModelFolder
from mlxk.operations.documents import Block

ESTIMATED_TOKENS = 176
"""The size without a model. It suits one that reads 256 tokens, even with an English vocabulary,
which takes a third more than the estimate for Dutch, Polish or Indonesian."""

_GENERATION_TOKENS = 4096
_QUERY_TOKENS = 64
_MOST_CHARACTERS_PER_TOKEN = 32
_HEADINGS = re.compile(r"(?:#{1,6} .*+\s*+)+")
_ESTIMATED_TOKEN = re.compile(r"[A-Z]?[a-z]{1,4}|[A-Z]{1,2}|[0-9]{1,2}|\S")


@dataclass(frozen=True)
class Chunk:
    """A passage's text, and either the line or the page on which it starts."""

    text: str
    line: int | None
    page: int | None


class Splitter:
    """Makes chunks of at most `tokens`, as `model` counts them, or else by an estimate."""

    def __init__(self, model: ModelFolder | None, tokens: int | None, overlap: int) -> None:
        require_extra("documents")
        from semantic_text_splitter import MarkdownSplitter, TextSplitter

        self._count = _token_counter(model) if model else _estimate
        self._tokens = _size(model, tokens, self._count) if model else tokens or ESTIMATED_TOKENS
        if overlap >= self._tokens:
            raise Failure("usage", f"--overlap must be less than a passage's {self._tokens} tokens")
        self._plain = TextSplitter.from_callback(self._measure, self._tokens, overlap)
        self._markdown = MarkdownSplitter.from_callback(self._measure, self._tokens, overlap)

    def split(self, blocks: Iterable[Block]) -> Iterator[Chunk]:
        """Yield the chunks in order. None of them crosses from one page to the next."""
        rest, line = Block(""), 1
        for block in blocks:
            block = replace(block, text=rest.text + block.text)
            spans = self._spans(block)
            # The last chunk may go on in the next block, so it is cut again with that one.
            end = spans.pop()[0] if spans and not block.page else len(block.text)
            yield from _chunks(block, spans, line)
            line += block.text.count("\n", 0, end)
            rest = replace(block, text=block.text[end:])
        yield from _chunks(rest, self._spans(rest), line)

    def _spans(self, block: Block) -> list[tuple[int, str]]:
        """Each chunk with its offset. Headings stay with the text below them if both fit."""
        if not block.markdown:
            return self._plain.chunk_indices(block.text)
        spans: list[tuple[int, str]] = []
        for start, text in self._markdown.chunk_indices(block.text):
            if spans and _HEADINGS.fullmatch(spans[-1][1]):
                joined = block.text[spans[-1][0] : start + len(text)]
                if self._measure(joined) <= self._tokens:
                    start, text = spans.pop()[0], joined
            spans.append((start, text))
        return spans

    def _measure(self, text: str) -> int:
        """Count tokens, except in a text whose length alone shows that it is too long."""
        least = len(text) // _MOST_CHARACTERS_PER_TOKEN
        return least if least > self._tokens else max(least, self._count(text))


def _chunks(block: Block, spans: list[tuple[int, str]], line: int) -> Iterator[Chunk]:
    position = 0
    for start, text in spans:
        line += block.text.count("\n", position, start)
        position = start
        source_line = block.source_lines[line - 1] if block.source_lines else line
        yield Chunk(text, None if block.page else source_line, block.page)


def _estimate(text: str) -> int:
    """Count short runs of Latin letters, and every other character, with Hangul taken apart."""
    return len(_ESTIMATED_TOKEN.findall(unicodedata.normalize("NFD", text)))


def _token_counter(model: ModelFolder) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_buffer(model.read("tokenizer.json"))
    except Exception as error:  # The library raises a plain Exception.
        message = f"{model.name} has no usable tokenizer.json; give --tokens without --model"
        raise Failure("unsupported_model", message, name=model.name) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0])


def _size(model: ModelFolder, wanted: int | None, count: Callable[[str], int]) -> int:
    """The tokens of a passage, leaving room for whatever else the model reads or writes."""
    kind = traits.kind(model)
    if kind in ("embedding", "reranker"):
        markers = 2 if kind == "embedding" else 4
        prompt = count(sentence_modules.prompt(model, query=False))
        most = sentence_modules.max_tokens(model) - markers - prompt
        usual = most if kind == "embedding" else most - _QUERY_TOKENS
    else:
        most = traits.context_length(model) or max(wanted or 0, _GENERATION_TOKENS)
        usual = min(most // 2, _GENERATION_TOKENS)
    if wanted and wanted > most:
        raise Failure("usage", f"--tokens {wanted} is more than the {most} that {model.name} reads")
    return wanted or max(1, usual)
