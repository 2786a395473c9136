"""Reads a formula of MathML, whose attributes may say as much as its tags."""

import re

from bs4.element import Tag

from mlxk.operations.formats.formulas import written


def formula(tag: Tag) -> str:
    if tag.name in ("annotation", "annotation-xml", "mphantom"):
        return ""
    parts = [formula(child) for child in tag.find_all(True, recursive=False)] or [tag.get_text()]
    notation = str(tag.get("notation"))
    if "strike" in notation:
        return written("struck", ["".join(parts)])
    if "radical" in notation:
        return written("msqrt", parts)
    if notation == "top":
        return "".join(parts) + "\u0305"
    if tag.name == "mfenced":
        separator = str(tag.get("separators", ",")).strip()[:1] + " "
        return f"{tag.get('open', '(')}{separator.join(parts)}{tag.get('close', ')')}"
    is_stack = re.fullmatch(r"0\D*", str(tag.get("linethickness")))  # As a binomial coefficient is.
    return written("mtable" if is_stack else tag.name, parts)
