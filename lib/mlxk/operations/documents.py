"""Extracts the text of documents: plain text, Markdown, code, HTML, PDF and DOCX."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from mlxk.core.errors import Failure, as_failure
from mlxk.core.extras import require_extra

MAX_CHARACTERS = 64 * 2**20

_BLOCK_CHARACTERS = 2**17
_BLANK_BYTES = 4096
_MARKDOWN = (".md", ".markdown", ".mdx")
_HTML = (".html", ".htm", ".xhtml")
_HTML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)
_UNDECODED = re.compile("[\udc80-\udcff\0]")


@dataclass(frozen=True)
class Block:
    """A part of a document's text. A PDF has one for each page, and other blocks run on.

    `source_lines` gives the file's line for each line of the text, where the two differ.
    """

    text: str
    markdown: bool = False
    page: int | None = None
    source_lines: list[int] = field(default_factory=list)


def read_text(path: str) -> str:
    """Return the whole text of the document at `path`."""
    parts, size = [], 0
    try:
        with open(path, "rb") as file:
            for block in read_blocks(file, path):
                parts.append(block.text + "\n\n" if block.page else block.text)
                if (size := size + len(block.text)) > MAX_CHARACTERS:
                    message = f"{path} has more than 64 MiB of text; cut it up with mlxk-split"
                    raise Failure("invalid_input", message)
    except (OSError, Failure) as error:
        raise as_failure(error).about(file=path) from error
    return "".join(parts).strip("\n")


def is_blank(path: str) -> bool:
    """Tell from its first bytes that a file holds nothing but white space."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return not file.read(_BLANK_BYTES).removeprefix(codecs.BOM_UTF8).strip() and not file.read(
            1
        )


def read_blocks(file: io.BufferedReader, name: str) -> Iterator[Block]:
    """Yield a document's text in order. Its first bytes and its name tell its format."""
    head, suffix = file.peek(64), os.path.splitext(name)[1].lower()
    if head.startswith(b"%PDF-") or suffix == ".pdf":
        format, blocks = "PDF", _pdf(file, name)
    elif suffix == ".docx" or (not suffix and head.startswith(b"PK\3\4")):
        format, blocks = "DOCX", _docx(file, name)
    elif suffix in _HTML or (not suffix and _HTML_START.match(head)):
        # HTML may omit end tags, which needs html5lib. That would take XHTML's <script/> as open.
        parser = "html.parser" if suffix == ".xhtml" else "html5lib"
        format, blocks = "HTML", _html(file.read(), name, parser, mark_lines=True)
    elif head.startswith(b"{\\rtf"):
        raise Failure("invalid_input", f"{name} is RTF; save it as DOCX, PDF or plain text")
    else:
        yield from _plain(file, name, markdown=suffix in _MARKDOWN)
        return
    require_extra("documents")
    try:
        yield from blocks
    except (Failure, MemoryError):
        raise
    except Exception as error:  # Each parser has exceptions of its own for a damaged file.
        message = f"{name} cannot be read as {format}: {str(error)[:200] or type(error).__name__}"
        raise Failure("invalid_input", message) from error


def _plain(file: BinaryIO, name: str, *, markdown: bool) -> Iterator[Block]:
    text, line = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape"), 1
    while block := text.read(_BLOCK_CHARACTERS):
        if bad := _UNDECODED.search(block):
            line += block.count("\n", 0, bad.start())
            message = (
                f"{name} is not HTML, PDF, DOCX or UTF-8 text (line {line} has the byte "
                f"0x{ord(bad[0]) & 255:02x}); if it is text, save it as UTF-8 "
                "(an image or a recording is known by its extension)"
            )
            raise Failure("invalid_input", message)
        line += block.count("\n")
        yield Block(block, markdown)


def _seekable(file: BinaryIO) -> BinaryIO:
    return file if file.seekable() else io.BytesIO(file.read())


def _pdf(file: BinaryIO, name: str) -> Iterator[Block]:
    from mlxk.operations.formats.pdf import page_texts

    for number, text in page_texts(_seekable(file), name):
        yield Block(text, page=number)


def _docx(file: BinaryIO, name: str) -> Iterator[Block]:
    from mlxk.operations.formats.docx import to_html

    source = codecs.BOM_UTF8 + to_html(_seekable(file), name).encode()
    yield from _html(source, name, "html.parser", mark_lines=False)


def _html(source: bytes, name: str, parser: str, *, mark_lines: bool) -> Iterator[Block]:
    from mlxk.operations.formats.html import to_markdown

    text, lines = to_markdown(source, name, parser, mark_lines=mark_lines)
    yield Block(text, True, source_lines=lines)
