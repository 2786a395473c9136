"""Converts DOCX to HTML, after rewriting the elements whose text mammoth would skip."""

import html
import io
import re
import zipfile
from collections import Counter
from typing import BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import mammoth

from mlxk.core.progress import notices
from mlxk.operations.formats.docx_runs import restate
from mlxk.operations.formats.formulas import EDGE, tidy, written

_TEXT_PART = re.compile(r"word/(?:document|footnotes|endnotes)\d*\.xml")
_RENAMED = {
    **dict.fromkeys(("fldSimple", "dir", "bdo", "ruby", "rubyBase"), "smartTag"),
    "cr": "br",
    "ptab": "tab",
}
"""A smart tag is read as its content."""
_EMBEDDED = {"altChunk", "OLEObject", "chart", "relIds"}
"""These refer to another document, an object of another program, a chart and SmartArt."""
_UNSEEN = {"del", "moveFrom", "rt", "checkbox"}


def to_html(file: BinaryIO, name: str) -> str:
    rewritten, letters, has_embedded = io.BytesIO(), Counter[str](), False
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(rewritten, "w") as copy:
        styles = _styles(source)
        for part in filter(lambda part: part.endswith((".xml", ".rels")), source.namelist()):
            content = source.read(part)
            if _TEXT_PART.fullmatch(part):
                root = ElementTree.fromstring(content)
                has_embedded |= any(_name(element) in _EMBEDDED for element in root.iter())
                word = root.tag.partition("}")[0] + "}"
                for run in root.iter(f"{word}r"):
                    restate(run, styles, word)
                letters.update(filter(str.isalnum, _rewrite(root, word)))
                content = ElementTree.tostring(root)
            copy.writestr(part, content)
    no_pictures = mammoth.images.img_element(lambda image: {})
    result: str = mammoth.convert_to_html(
        rewritten, convert_image=no_pictures, include_embedded_style_map=False
    ).value
    remedy = "to get it, save the document as PDF"
    if has_embedded:
        cause = "embeds a document, object, chart or diagram, whose text is left out"
        notices.warning(f"{name} {cause}; {remedy}")
    elif letters - Counter(html.unescape(re.sub("<[^>]*>", "", result))):
        notices.warning(f"{name} has text that cannot be read, as in a drawn shape; {remedy}")
    return result


def _styles(source: zipfile.ZipFile) -> dict[str, Element]:
    if "word/styles.xml" not in source.namelist():
        return {}
    styles = ElementTree.fromstring(source.read("word/styles.xml")).findall("{*}style")
    return {style.get(f"{style.tag}Id", ""): style for style in styles}


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _rewrite(element: Element, word: str) -> str:
    """Rewrite in place, and return the text that a reader sees. `word` is Word's namespace."""
    name = _name(element)
    if name in ("oMath", "oMathPara"):
        text = EDGE + tidy(_formula(element)) + EDGE
        element.clear()
        element.tag = f"{word}r"
        SubElement(element, f"{word}t").text = text
        return text
    if name in _RENAMED:
        element.tag = word + _RENAMED[name]
    if name in ("br", "cr"):  # A break of the page or column also parts two words.
        element.attrib.clear()
    if name == "tr":
        for _ in range(min(int(_setting(element, "gridBefore", "0")), 63)):  # Word's most columns.
            element.insert(0, Element(f"{word}tc"))
    if name in _UNSEEN:
        return ""
    if element.tag == f"{word}t":
        return element.text or ""
    texts = [_rewrite(child, word) for child in element]
    return "".join(texts[-1:] if name == "AlternateContent" else texts)


def _setting(element: Element, name: str, default: str) -> str:
    """Read one of the properties that an element keeps in a child, as a row does in trPr."""
    found = element.find(f"{{*}}{_name(element)}Pr/{{*}}{name}")
    return default if found is None else next(iter(found.attrib.values()), default)


def _formula(element: Element) -> str:
    name = _name(element)
    if name == "t":
        return element.text or ""
    children = (child for child in element if not _name(child).endswith("Pr"))
    parts = [_formula(child) for child in children if _name(child) not in _UNSEEN]
    match name:
        case "d":
            inner = _setting(element, "sepChr", "|").join(parts)
            return _setting(element, "begChr", "(") + inner + _setting(element, "endChr", ")")
        case "f" if _setting(element, "type", "") == "noBar":
            return "; ".join(parts)
        case "nary":
            sign = _setting(element, "chr", "∫")
            limits = written("sSubSup", [sign, *parts[:-1]]) if any(parts[:-1]) else sign
            return limits + "".join(parts[-1:])
        case "acc" | "bar":
            hat_or_bar = "\u0302" if name == "acc" else "\u0305"
            return "".join(parts) + _setting(element, "chr", hat_or_bar)
    return written(name, parts)
