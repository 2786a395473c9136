"""Writes a formula of MathML or Word on one line, where its bare text would make 12 of a half."""

import re
from itertools import pairwise

EDGE = "\ufdd2"
"""This noncharacter stands around a formula until `part_numbers` has seen its neighbours."""
_FORMS = {
    **dict.fromkeys(("mfrac", "f"), "{}/{}"),
    **dict.fromkeys(("msup", "mover", "sSup", "limUpp"), "{}^{}"),
    **dict.fromkeys(("msub", "munder", "sSub", "limLow"), "{}_{}"),
    **dict.fromkeys(("msubsup", "munderover", "sSubSup"), "{}_{}^{}"),
    "struck": "~~{}~~",
    "sPre": "_{}^{} {}",
    "mroot": "{}^(1/{})",
    "rad": "{1}^(1/{0})",
}
_SEPARATORS = {
    **dict.fromkeys(("mtable", "m", "eqArr", "oMathPara"), "; "),
    **dict.fromkeys(("mtr", "mlabeledtr", "mr"), ", "),
    **dict.fromkeys(("func", "mmultiscripts"), " "),
}


def written(name: str, parts: list[str]) -> str:
    """Write the element `name`, given what is written for each of its children."""
    if name == "msqrt" or (name == "rad" and not any(parts[:-1])):
        return f" √{_grouped(''.join(parts))} "
    form = _FORMS.get(name)
    if form and form.count("{") == len(parts):
        return f" {form.format(*map(_grouped, parts))} "
    # A fraction, which is written between spaces, stays whole as a divisor.
    parts = [
        f"({tidy(part)})" if before.endswith(("÷", "/")) and re.fullmatch(" .+/.+ ", part) else part
        for before, part in pairwise(["", *parts])
    ]
    return _SEPARATORS.get(name, " " if form else "").join(parts)


def tidy(formula: str) -> str:
    """Drop the spare spaces, and the invisible signs for a product or a function's argument."""
    return " ".join(re.sub("[\u2061-\u2064]", " ", formula).split())


def part_numbers(text: str) -> str:
    """Keep 3 and a half from becoming 31/2, where only the half is a formula."""
    return re.sub(rf"(?<=\d){EDGE}+(?=\d)", " ", text).replace(EDGE, "")


def _grouped(text: str) -> str:
    text = tidy(text)
    return text if re.fullmatch(r"[\d.]+|[^\W\d]+|.?|\([^()]*\)", text) else f"({text})"
