"""Converts HTML to Markdown, which keeps the headings, lists and tables."""

import re

from bs4 import BeautifulSoup, UnicodeDammit
from bs4.element import NavigableString, Tag
from markdownify import MarkdownConverter

from mlxk.core.progress import notices
from mlxk.operations.formats.formulas import EDGE, part_numbers, tidy
from mlxk.operations.formats.mathml import formula

# Unicode's noncharacters carry a tag's line number through the conversion to Markdown.
_LINE_MARK = re.compile("\ufdd0(\\d+)\ufdd1")
_END_MARK = "\ufdd3"
_BLOCKS = {
    *("title", "address", "details", "summary", "main", "nav", "aside", "header", "footer"),
    *("figure", "form", "fieldset", "legend", "center", "hgroup", "dialog", "menu", "search"),
    *("noscript", "option", "textarea", "text"),
}
"""A browser sets these apart, and markdownify would join them. The last is a label in SVG."""
_STYLE = re.compile(
    r"vertical-align:\s*(?:(?P<sup>super)|(?P<sub>sub))|(?P<del>line-through)"
    r"|display:\s*(?P<div>none|block|flex|grid|table|list-item)",
    re.IGNORECASE,
)
"""Each group is named for the tag that has the same effect."""
_SYMBOL = re.compile(r"font-family:\W*symbol\b", re.IGNORECASE)
_SIGNS = {"sup": "^", "sub": "~", "del": "~~", "s": "~~", "strike": "~~"}
_CODE = ["pre", "code", "kbd", "samp"]
_PARTS = ["p", "div", "li", "tr", "br"]
_HEADING = re.compile(r"h\d$")
_WIDEST_SPAN = 1000


def to_markdown(
    source: bytes, name: str, parser: str, *, mark_lines: bool
) -> tuple[str, list[int]]:
    """Return the Markdown and, if asked, the source's line for each of its lines."""
    markup = UnicodeDammit(source, is_html=True).unicode_markup or ""
    markup = re.sub(r"\A\s*<\?xml[^>\n]*>", "", re.sub("\r\n?", "\n", markup))
    if "http://www.w3.org/1999/xhtml" in markup:  # In HTML, <script/> would take in the rest.
        markup = re.sub(
            r"<(script|style|title|textarea|iframe)\b([^<>]*)/>", r"<\1\2></\1>", markup
        )
    soup = BeautifulSoup(markup + _END_MARK, parser)
    _warn_if_unclosed(soup, name)
    for tag in soup.find_all(["script", "style", "template", "datalist", "rp"]):
        tag.decompose()
    for tag in soup.find_all(True):
        _make_explicit(soup, tag)
    for foot in soup.find_all("tfoot"):  # It may stand before the body, and is shown last.
        if bodies := foot.find_next_siblings("tbody") or foot.find_previous_siblings("tbody")[:1]:
            bodies[-1].extend(foot.extract().find_all("tr"))
    if mark_lines:
        _mark_lines(soup)
    converter = MarkdownConverter(
        heading_style="atx",
        strip=["a"],
        escape_asterisks=False,
        escape_underscores=False,
        sup_symbol="^",
        sub_symbol="~",
    )
    lines = re.sub("\n{3,}", "\n\n", converter.convert_soup(soup)).strip("\n").split("\n")
    numbers, line = [], 1
    for text in reversed(lines) if mark_lines else ():  # A line without a mark takes the next.
        numbers.append(line := int(mark[1]) if (mark := _LINE_MARK.search(text)) else line)
    return part_numbers(_LINE_MARK.sub("", "\n".join(lines))), numbers[::-1]


def _warn_if_unclosed(soup: BeautifulSoup, name: str) -> None:
    """A tag, comment, script or style without its end takes in the rest, and our mark with it."""
    ends = [t for t in soup.strings if isinstance(t, NavigableString) and t.endswith(_END_MARK)]
    if not (ends or soup.frameset) or any(t.find_parent(["script", "style"]) for t in ends):
        notices.warning(f"{name} ends inside a tag, comment, script or style, which is left out")
    for text in ends:
        text.replace_with(text.removesuffix(_END_MARK))


def _make_explicit(soup: BeautifulSoup, tag: Tag) -> None:
    """Put into the text what a reader sees and markdownify would lose."""
    declared = "display:none" if tag.has_attr("hidden") else str(tag.get("style"))
    if tag.name == "span" and (style := _STYLE.search(declared)):
        tag.name = style.lastgroup or "span"
    if _SYMBOL.search(f"{tag.get('style')} font-family:{tag.get('face')}"):
        _translate_symbols(tag)
    match tag.name:
        case "img":
            tag.replace_with(str(tag.get("alt") or ""))
        case "math":
            tag.string = EDGE + tidy(formula(tag)) + EDGE
        case "input" if shown := _entry(tag):
            tag.replace_with(f" {shown} ")
        case "option" if tag.has_attr("selected"):
            tag.insert(0, "[x] ")
        case "progress" | "meter" if tag.has_attr("value") and not tag.get_text().strip():
            tag.string = f"{tag['value']}/{tag.get('max', '1')}"
        case "rt":
            tag.insert(0, "(")
            tag.append(")")
        case "button":
            tag.append(" ")
        case "sub":  # H2O is searched for as one word, but 10 to the base 2 is not 102.
            before = tag.find_previous(string=True) or ""
            tag.name = "sub" if before[-1:].isdigit() else "span"
        case "ol":
            _number_items(soup, tag)
        case "table" if tag.find("table"):  # Markdown's do not nest, and most such are for layout.
            parts = tag.find_all(["thead", "tbody", "tfoot", "tr", "td", "th"])
            for part in [tag, *(part for part in parts if part.find_parent("table") is tag)]:
                part.name = "div"
        case "table" | "thead" | "tbody" | "tfoot":
            _align_cells(soup, tag)
    if tag.name in _SIGNS and (tag.name == "strike" or tag.find_parent(_CODE) or tag.find(_PARTS)):
        _mark_each_text(tag)
    if tag.name in _BLOCKS or (_HEADING.match(tag.name) and tag.find_parent(["td", "th"])):
        tag.name = "div"


def _mark_each_text(tag: Tag) -> None:
    """markdownify writes no signs in code, and only one pair around several paragraphs."""
    sign, tag.name = _SIGNS[tag.name], "span"
    for text in list(tag.strings):
        if isinstance(text, NavigableString) and text.strip():
            text.replace_with(re.sub(r"(?s)\S(.*\S)?", rf"{sign}\g<0>{sign}", text))


def _translate_symbols(tag: Tag) -> None:
    """In the font Symbol a letter stands for another sign, as m does for the micro of a unit."""
    from mammoth.docx.dingbats import dingbats

    signs = {n: sign for (font, n), sign in dingbats.items() if font == "Symbol" and n < 128}
    for text in list(tag.children):
        if type(text) is NavigableString:
            text.replace_with(text.translate(signs))


def _entry(tag: Tag) -> str:
    kind = str(tag.get("type", "")).lower()
    if kind in ("checkbox", "radio"):
        return "[x]" if tag.has_attr("checked") else "[ ]"
    return "" if kind in ("hidden", "password") else str(tag.get("value", ""))


def _count(tag: Tag, attribute: str, default: int) -> int:
    value = str(tag.get(attribute, "")).strip()
    return int(value) if value.isdecimal() else default


def _number_items(soup: BeautifulSoup, tag: Tag) -> None:
    """markdownify only counts up from a list's start, so each item may need a list of its own."""
    items, is_reversed = tag.find_all("li", recursive=False), tag.has_attr("reversed")
    if is_reversed or any(item.has_attr("value") for item in items):
        number = _count(tag, "start", len(items) if is_reversed else 1)
        for item in items:
            number = _count(item, "value", number)
            item.wrap(soup.new_tag("ol", start=str(number)))
            number += -1 if is_reversed else 1
        tag.name = "div"


def _align_cells(soup: BeautifulSoup, group: Tag) -> None:
    """Keep each cell in its column, under cells that span rows and after a | in the text."""
    rows = group.find_all("tr", recursive=False)
    ends: dict[int, int] = {}
    for number, row in enumerate(rows):
        column = 0
        for cell in row.find_all(["td", "th"], recursive=False):
            while ends.get(column, 0) > number:
                cell.insert_before(soup.new_tag(cell.name))
                column += 1
            width = min(_count(cell, "colspan", 1) or 1, _WIDEST_SPAN)
            end = number + (_count(cell, "rowspan", 1) or len(rows))
            ends |= dict.fromkeys(range(column, column + width), end)
            column += width
            for text in list(cell.strings):
                if "|" in text and isinstance(text, NavigableString):
                    text.replace_with(text.replace("|", "\\|"))


def _mark_lines(soup: BeautifulSoup) -> None:
    line = 1
    for node in list(soup.descendants):
        line = getattr(node, "sourceline", None) or line
        if type(node) is NavigableString:
            parts = enumerate(node.split("\n"), line)
            marked = (re.sub(r"(?=\S)", f"\ufdd0{n}\ufdd1", part, count=1) for n, part in parts)
            line += node.count("\n")
            if node.strip():  # A replacement searches all siblings, and most are white space.
                node.replace_with("\n".join(marked))
