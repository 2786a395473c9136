"""Reads the tool calls whose arguments stand between tags, where no quotes tell their types.

mlx-lm's parsers for these round large integers, turn strings into numbers, strip indentation, and
pass over an argument or a call that they cannot match.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mlxk.engine.text.call_types import TYPES, Slot
from mlxk.engine.text.call_values import JSON, Number, literal, unique
from mlxk.engine.text.sampling_params import Tool


@dataclass(frozen=True)
class Notation:
    """A call and an argument each have an opening and an ending, which are regular expressions.

    An opening has the group `name`. An argument's has `string` too, if it can say that it is one.
    `padding` matches what the template puts around a value. A notation that `guesses` reads a
    value without a type as JSON; the others do so only for an array or an object. `whole` matches
    a call's arguments where they may be given as one JSON object.
    """

    call: tuple[str, str]
    argument: tuple[str, str]
    padding: str = r"(.*)"
    guesses: bool = False
    whole: str = r"(\{.*\})"

    @property
    def marks_strings(self) -> bool:
        """Then a value that is not marked as a string is JSON, and a string in it has quotes."""
        return "string" in re.compile(self.argument[0]).groupindex

    def parse(self, text: str, tools: list[Tool] | None) -> list[dict[str, object]]:
        calls = ((tag["name"].strip(), body) for tag, body in _parts(text, *self.call))
        return [
            {"name": name, "arguments": self._arguments(body, Slot.of_arguments(tools, name))}
            for name, body in calls
        ]

    def _arguments(self, body: str, slot: Slot) -> object:
        if whole := re.fullmatch(self.whole, body.strip(), re.DOTALL):
            return JSON.decode(whole[1])
        pairs = []
        for tag, text in _parts(body, *self.argument):
            key = tag["name"].strip()
            if self._ends_early(text):
                raise ValueError(f"the tag after {key} cannot be read")
            is_string = tag.groupdict().get("string")
            pairs.append((key, text if is_string else self._value(text, slot.member(key))))
        return unique(pairs)

    def _ends_early(self, text: str) -> bool:
        """A value may hold the closing tag, but only after its own opening or inside a sentence."""
        opening = self.argument[1].replace("</", "<").removesuffix(">")
        before, *after = re.split(self.argument[1], text, maxsplit=1)
        if not after or re.search(opening, before):
            return False
        return bool(re.match(r"[ \t]*(<|\n|$)", after[0]) or re.search(opening, after[0]))

    def _value(self, text: str, slot: Slot) -> object:
        """A value that does not fit its type stays as it was written."""
        if padded := re.fullmatch(self.padding, text, re.DOTALL):
            text = padded[padded.lastindex or 0]
        if text in slot.values():
            return text
        word, types = text.strip(), slot.types()
        try:
            value = literal(word.lower() if word.isalpha() and word != "None" else word)
        except (ValueError, SyntaxError, TypeError):
            return text
        fitting = TYPES[int] if isinstance(value, Number) else TYPES.get(type(value))
        if isinstance(value, str):
            return value if self.marks_strings else text
        if not fitting or ("string" in types and types.isdisjoint(fitting)):
            return text
        return value if types or self.guesses or isinstance(value, list | dict) else text


def _parts(text: str, opening: str, ending: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yield the opening and content of each part. Together they must make up the whole text."""
    tags = list(re.finditer(opening, text))
    starts = [*(tag.start() for tag in tags), len(text)]
    if head := text[: starts[0]].strip():
        raise ValueError(f"{head!r:.40} is no part of a call")
    for tag, end in zip(tags, starts[1:], strict=True):
        if not (content := re.fullmatch(f"(.*){ending}", text[tag.end() : end].rstrip(), re.S)):
            raise ValueError(f"{tag['name']} does not end with its closing tag")
        yield tag, content[1]


def _keyed(prefix: str) -> Notation:
    key = rf"<{prefix}arg_key>(?P<name>[^<>]+)</{prefix}arg_key>"
    argument = (rf"{key}(?:\\n|\s)*<{prefix}arg_value>", f"</{prefix}arg_value>")
    return Notation((r"\A\s*(?P<name>[^\s<>{]+)", ""), argument, guesses=True)


def _element(tag: str, more: str = "") -> tuple[str, str]:
    return rf"""<{tag}\s+name\s*=\s*["']?(?P<name>[^"'<>]+)["']?{more}\s*>""", f"</{tag}>"


def _assigned(tag: str) -> tuple[str, str]:
    return rf"""<{tag}=\s*"?(?P<name>[^\s"<>]+)"?>?""", f"</{tag}>"


def _xtml(tag: str, attributes: str) -> tuple[str, str]:
    return rf"<\|open\|>{tag}{attributes}[^<>]*<\|sep\|>", rf"<\|close\|>{tag}<\|sep\|>"


_NO_OTHER_TYPE = r'(?![^<>]* type="(?!string"))'
DSML = Notation(
    _element("｜DSML｜invoke"),
    _element("｜DSML｜parameter", r'(?: string="(?:(?P<string>true)|false)")?'),
    guesses=True,
)
NOTATIONS: Mapping[str, Notation] = {
    "qwen3_coder": Notation(_assigned("function"), _assigned("parameter"), padding=r"\n?(.*?)\n?"),
    "minimax_m2": Notation(_element("invoke"), _element("parameter"), padding=r"\n(.*)\n"),
    "glm47": _keyed(""),
    "longcat": _keyed("longcat_"),
    "muse_spark": Notation(
        _element("atem:invoke"), _element("atem:parameter", "[^<>]*"), guesses=True
    ),
    "minicpm5": Notation(
        (r"""\A\s*["']?(?P<name>[^\s"'<>]+)["']?\s*>""", ""),
        _element("param"),
        padding=r"\s*<!\[CDATA\[(.*)\]\]>\s*|\n(.*)\n",
    ),
    "kimi_k3": Notation(
        _xtml("call", r'[^<>]* tool="(?P<name>[^"]+)"'),
        _xtml("argument", rf'(?P<string>{_NO_OTHER_TYPE} )?[^<>]*?key="(?P<name>[^"]+)"'),
        guesses=True,
        whole="(.*)".join(_xtml("json", "")),
    ),
}
"""By the name of mlx-lm's parser."""
