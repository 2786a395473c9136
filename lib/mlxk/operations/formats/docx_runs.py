"""Restates the formatting of a run of DOCX text, where it changes what the text says."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement

_SYMBOL_FONTS = ("Symbol", "Webdings", "Wingdings", "Wingdings 2", "Wingdings 3")
_RAISED = 4  # This is in half points.


def restate(run: Element, styles: Mapping[str, Element], word: str) -> None:
    """Use the forms that mammoth knows. `word` is Word's namespace, and `styles` are by id."""
    # A footnote's mark has no text, and mammoth raises it whatever its style.
    if (properties := run.find(f"{word}rPr")) is None or run.find(f"{word}t") is None:
        return

    def value(element: Element, name: str, attribute: str = "val") -> str:
        found = element.find(word + name)
        return "" if found is None else found.get(word + attribute, "")

    name, seen = value(properties, "rStyle"), set()
    while name and name in styles and name not in seen:  # The first of equal properties counts.
        seen.add(name)
        properties.extend(styles[name].findall(f"{word}rPr/*"))
        name = value(styles[name], "basedOn")
    for struck in properties.findall(f"{word}dstrike"):
        if struck.get(f"{word}val") not in ("0", "false"):
            properties.insert(0, Element(f"{word}strike"))
    height, text = value(properties, "position"), "".join(run.itertext()).strip()
    if height.isdecimal() and int(height) >= _RAISED and text.lstrip("-−").isdecimal():
        SubElement(properties, f"{word}vertAlign", {f"{word}val": "superscript"})
    if (font := value(properties, "rFonts", "ascii")) in _SYMBOL_FONTS:
        run[:] = [new for child in run for new in _as_symbols(child, font, word)]


def _as_symbols(element: Element, font: str, word: str) -> list[Element]:
    """In these fonts a code stands for another sign, as m does for the micro of a unit."""
    codes = [ord(sign) for sign in element.text or ""]
    if element.tag != f"{word}t" or any(code >> 8 not in (0, 0xF0) for code in codes):
        return [element]
    return [Element(f"{word}sym", {f"{word}font": font, f"{word}char": f"{c:04X}"}) for c in codes]
