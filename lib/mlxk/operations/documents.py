"""Extracts the text of documents: plain text, Markdown, code, HTML, PDF and DOCX."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import BinaryIO

from mlxk.core.errors import Failure, as_failure
from mlxk.core.extras import require_extra
from mlxk.core.progress import notices

MAX_CHARACTERS = 64 * 2**20

_BLOCK_CHARACTERS = 2**17
_MARKDOWN = (".md", ".markdown", ".mdx")
_HTML = (".html", ".htm", ".xhtml")
_HTML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)
_UNDECODED = re.compile("[\udc80-\udcff\0]")
# Unicode's noncharacters carry a tag's line number through the conversion to Markdown.
_LINE_MARK = re.compile("\ufdd0(\\d+)\ufdd1")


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


def read_blocks(file: io.BufferedReader, name: str) -> Iterator[Block]:
    """Yield a document's text in order. Its first bytes and its name tell its format."""
    head, suffix = file.peek(64), os.path.splitext(name)[1].lower()
    if head.startswith(b"%PDF-") or suffix == ".pdf":
        format, blocks = "PDF", _pdf(file, name)
    elif suffix == ".docx" or (not suffix and head.startswith(b"PK\3\4")):
        format, blocks = "DOCX", _docx(file)
    elif suffix in _HTML or (not suffix and _HTML_START.match(head)):
        # HTML may omit end tags, which needs html5lib. That would take XHTML's <script/> as open.
        parser = "html.parser" if suffix == ".xhtml" else "html5lib"
        format, blocks = "HTML", _html(file.read(), parser, mark_lines=True)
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
                f"0x{ord(bad[0]) & 255:02x}); if it is text, save it as UTF-8"
            )
            raise Failure("invalid_input", message)
        line += block.count("\n")
        yield Block(block, markdown)


def _seekable(file: BinaryIO) -> BinaryIO:
    return file if file.seekable() else io.BytesIO(file.read())


def _pdf(file: BinaryIO, name: str) -> Iterator[Block]:
    import pypdfium2

    scanned, has_text = [], False
    with closing(pypdfium2.PdfDocument(_seekable(file))) as document:
        for number, page in enumerate(document, 1):
            with closing(page):
                # PDFium ends lines with CRLF, and marks where a word was broken at a line's end.
                text = page.get_textpage().get_text_range().replace("\r\n", "\n")
                text = re.sub("[\x02\ufffe]", "", text).replace("\0", "\ufffd")
                if not text.strip() and next(page.get_objects(), None) is not None:
                    scanned.append(number)
            if text.strip():
                has_text = True
                yield Block(text, page=number)
    remedy = "if it is a scan, add its text with an OCR program such as ocrmypdf"
    if not has_text:
        raise Failure("invalid_input", f"{name} has no text; {remedy}")
    if scanned:
        pages = ", ".join(map(str, scanned[:20])) + ", ..." * (len(scanned) > 20)
        notices.warning(f"{name} has pages with only pictures ({pages}); {remedy}")


def _docx(file: BinaryIO) -> Iterator[Block]:
    import mammoth

    no_pictures = mammoth.images.img_element(lambda image: {})
    html = mammoth.convert_to_html(_seekable(file), convert_image=no_pictures).value
    yield from _html(codecs.BOM_UTF8 + html.encode(), "html.parser", mark_lines=False)


def _html(source: bytes, parser: str, *, mark_lines: bool) -> Iterator[Block]:
    """Convert HTML to Markdown, which keeps the headings, lists and tables."""
    from bs4 import BeautifulSoup, UnicodeDammit
    from bs4.element import NavigableString
    from markdownify import MarkdownConverter

    markup = UnicodeDammit(source, is_html=True).unicode_markup or ""
    soup = BeautifulSoup(re.sub("\r\n?", "\n", markup), parser)
    for tag in soup.find_all(["script", "style", "template"]):
        tag.decompose()
    for tag in soup.find_all("img"):
        tag.replace_with(str(tag.get("alt") or ""))
    for tag in soup.find_all("title"):
        tag.name = "p"
    line = 1
    for node in list(soup.descendants) if mark_lines else ():
        line = getattr(node, "sourceline", None) or line
        if type(node) is NavigableString:
            parts = enumerate(node.split("\n"), line)
            marked = (re.sub(r"(?=\S)", f"\ufdd0{n}\ufdd1", part, count=1) for n, part in parts)
            line += node.count("\n")
            if node.strip():  # A replacement searches all siblings, and most are white space.
                node.replace_with("\n".join(marked))
    converter = MarkdownConverter(
        heading_style="atx",
        strip=["a"],
        escape_asterisks=False,
        escape_underscores=False,
        sup_symbol="^",
    )
    lines = re.sub("\n{3,}", "\n\n", converter.convert_soup(soup)).strip("\n").split("\n")
    numbers, line = [], 1
    for text in reversed(lines) if mark_lines else ():  # A line without a mark takes the next.
        numbers.append(line := int(mark[1]) if (mark := _LINE_MARK.search(text)) else line)
    yield Block(_LINE_MARK.sub("", "\n".join(lines)), True, source_lines=numbers[::-1])
