"""Reads the pages of a PDF, with what was filled in or typed onto them."""

import ctypes
import io
import mmap
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import BinaryIO

import pypdfium2
from pypdfium2 import raw

from mlxk.core.errors import Failure
from mlxk.core.progress import notices

_STREAM = re.compile(rb"stream(?<!endstream)\r?\n")
_DEFLATED = re.compile(rb"/Filter\s*\[?\s*/FlateDecode")
_PICTURE = re.compile(rb"/Subtype\s*/Image")
_JOINT = re.compile(rb"%%EOF\s*%PDF-")
_STEP = 2**14


def page_texts(file: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each page that has text."""
    scanned, has_text = [], False
    with closing(pypdfium2.PdfDocument(file)) as document:
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            message = f"{name} is an XFA form, whose pages only Acrobat draws; print it to a PDF"
            raise Failure("invalid_input", message)
        _warn_of_damage(file, name, is_encrypted=raw.FPDF_GetSecurityHandlerRevision(document) >= 0)
        document.init_forms()
        for number, page in enumerate(document, 1):
            with closing(page):
                # PDFium ends lines with CRLF, and marks where a word was broken at a line's end.
                text = page.get_textpage().get_text_range()
                if not text.strip() and next(page.get_objects(), None) is not None:
                    scanned.append(number)
                text = "\n".join([text, *dict.fromkeys(filter(None, _entries(page)))])
                text = re.sub("[\x02\ufffe]", "", re.sub("\r\n?", "\n", text))
            if text.strip():
                has_text = True
                yield number, text.replace("\0", "\ufffd")
    remedy = "if it is a scan, add its text with an OCR program such as ocrmypdf"
    if not has_text:
        raise Failure("invalid_input", f"{name} has no text; {remedy}")
    if scanned:
        pages = ", ".join(map(str, scanned[:20])) + ", ..." * (len(scanned) > 20)
        notices.warning(f"{name} has pages with only pictures ({pages}); {remedy}")


def _warn_of_damage(file: BinaryIO, name: str, *, is_encrypted: bool) -> None:
    """PDFium reads what it can of a damaged page, and has no way to say that it was damaged."""
    content: bytes | mmap.mmap
    if isinstance(file, io.BytesIO):
        content = file.getvalue()
    else:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if _JOINT.search(content):
        notices.warning(f"{name} is several PDFs in a row, and only one is read; give each alone")
    for stream in () if is_encrypted else _STREAM.finditer(content):
        head = content[max(0, stream.start() - _STEP) : stream.start()].rpartition(b"obj")[2]
        if (
            _DEFLATED.search(head)
            and not _PICTURE.search(head)
            and not _inflates(content, stream.end())
        ):
            effect = "so text may be missing or wrong; get another copy"
            notices.warning(f"{name} is damaged after byte {stream.end():,}, {effect}")
            return


def _inflates(content: bytes | mmap.mmap, start: int) -> bool:
    """Tell whether a compressed stream ends with the right checksum, or is empty."""
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        for position in range(start, len(content), _STEP):
            inflater.decompress(content[position : position + _STEP])
            if inflater.eof:
                return True
    return content[start : start + 12].lstrip().startswith(b"endstream")


def _entries(page: pypdfium2.PdfPage) -> Iterator[str]:
    """Yield the form's values and the text boxes, which are no part of the page's own text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            kind = raw.FPDFAnnot_GetSubtype(annotation)
            if kind == raw.FPDF_ANNOT_FREETEXT:
                yield _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
            elif kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
                field = page.formenv, annotation
                label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, *field)
                if value := _string(raw.FPDFAnnot_GetFormFieldValue, *field):
                    yield f"{label or _string(raw.FPDFAnnot_GetFormFieldName, *field)}: {value}"
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _string(function: Callable[..., int], *arguments: object) -> str:
    """PDFium first says how many bytes a string needs, and then fills them."""
    buffer = ctypes.create_string_buffer(size := function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace").strip()
