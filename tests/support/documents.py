"""Small PDF and DOCX files, written without a library."""

import io
import zipfile
import zlib
from xml.sax.saxutils import escape

_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_MATH = "http://schemas.openxmlformats.org/officeDocument/2006/math"
_NOTE = '<w:footnote w:id="1" w:type="normal"><w:p/></w:footnote>'
_STYLES = (
    '<w:style w:type="character" w:styleId="Power"><w:basedOn w:val="Raised"/></w:style>'
    '<w:style w:type="character" w:styleId="Raised">'
    '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr></w:style>'
)
_PICTURE = "q 99 0 0 99 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"


def pdf(*pages, annotations=(), compressed=False):
    """A PDF with the lines of each text on a page. None gives a page with only a picture."""
    marks = " ".join(f"{4 + 2 * len(pages) + n} 0 R" for n in range(len(annotations)))
    form = f"/AcroForm << /Fields [{marks}] >>" * bool(marks)
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {form} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 595 842] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for text in pages:
        lines = " ".join(f"({line}) '" for line in (text or "").splitlines())
        content = _PICTURE if text is None else f"BT /F 10 Tf 12 TL 40 800 Td {lines} ET"
        resources = f"/Resources << /Font << /F 3 0 R >> >> /Annots [{marks}]"
        objects.append(
            f"<< /Type /Page /Parent 2 0 R {resources} /Contents {len(objects) + 2} 0 R >>"
        )
        content = zlib.compress(content.encode()).decode("latin-1") if compressed else content
        method = "/Filter /FlateDecode" * compressed
        objects.append(f"<< /Length {len(content)} {method} >>\nstream\n{content}\nendstream")
    objects += [f"<< /Type /Annot /Rect [0 0 99 20] {entries} >>" for entries in annotations]
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer << /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{table}{trailer}".encode("latin-1")


def docx(*paragraphs, table=()):
    """A DOCX with these paragraphs, and then a table of one row."""

    def paragraph(text):
        return f"<w:p><w:r><w:t>{escape(text)}</w:t></w:r></w:p>"

    cells = "".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in table)
    body = "".join(map(paragraph, paragraphs)) + f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>" * bool(
        cells
    )
    return docx_of(body)


def docx_of(body):
    """A DOCX with this XML as its body."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        spaces = f'xmlns:w="{_WORD}" xmlns:m="{_MATH}"'
        document = f"<w:document {spaces}><w:body>{body}</w:body></w:document>"
        archive.writestr("word/document.xml", document)
        archive.writestr("word/footnotes.xml", f"<w:footnotes {spaces}>{_NOTE}</w:footnotes>")
        archive.writestr("word/styles.xml", f"<w:styles {spaces}>{_STYLES}</w:styles>")
    return file.getvalue()
