"""Reads the pages of a PDF, with what was filled in or typed onto them."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import BinaryIO

import pypdfium2
from pypdfium2 import raw

from mlxk.core.errors import Failure
from mlxk.core.progress import notices


def page_texts(file: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each page that has text."""
    scanned, has_text = [], False
    with closing(pypdfium2.PdfDocument(file)) as document:
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            message = f"{name} is an XFA form, whose pages only Acrobat draws; print it to a PDF"
            raise Failure("invalid_input", message)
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
