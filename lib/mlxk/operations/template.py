"""Fills a --template with a job's fields."""

import re
from collections.abc import Collection, Mapping

from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.output.envelope import encode, first_input

_NAME = re.compile(r"\w[\w .-]*")
_BRACES = re.compile(
    r"\{(?P<escaped>\{\w[\w .-]*\})\}"
    r"|(?P<wrapped>\{\{(?=\{\w[\w .-]*\}\}\}))?\{(?P<name>[^{}\n]+)\}(?(wrapped)\}\})"
)
_UNCLOSED = re.compile(r"\{(\w+)(?=[^{}]*(?:\{\w+\}|\Z))(?![\w:])")
_SUBSCRIPT = re.compile(r"""\s*(?:\w+|\.)\[["'](.+)["']\]\s*""")
_PLACEHOLDER = re.compile(r"""(?<!": )(?<!["']:)(?<!\{)\{\}""")
"""xargs, parallel and Python fill empty braces. After a JSON key they are an example."""
_EXAMPLE = re.compile(r'["|]')
"""Braces that hold JSON or alternatives show the model what to write."""


def template_fields(template: str, known: Collection[str] = ()) -> set[str]:
    """Find the names in braces. One with signs, as in `{Why?}`, counts only if it is `known`."""
    names = _in_braces(template)
    return {name for name in names if name in known or _NAME.fullmatch(name)}


def may_name_a_field(template: str) -> bool:
    return not all(map(_EXAMPLE.search, _in_braces(template)))


def _in_braces(template: str) -> list[str]:
    return [match["name"] for match in _BRACES.finditer(template) if match["name"]]


def _warn_of_unfilled(name: str, fields: Collection[str]) -> None:
    """Braces that name no field are text, but they may be a slip, or a field of other jobs."""
    word = _first_word(name)
    if field := next((field for field in fields if word and _first_word(field) == word), None):
        if path := re.search(rf"{re.escape(field)}(\.\w+)+", name):
            field = path[0]
        hint = f"the field is {{{field}}}"
        if f"{field}[" in name:
            hint = "a template cannot pick a part of a field, so pick it with jq"
        notices.warning_once(f"the template's {{{name}}} is not filled in; {hint}")
    elif (key := _SUBSCRIPT.fullmatch(name)) and key[1] in fields:
        notices.warning_once(f"the template's {{{name}}} is not filled in; write {{{key[1]}}}")
    elif name.strip() and not _EXAMPLE.search(name):
        notices.warning_once(f"the template's {{{name}}} is not filled in where a job lacks it")


def _first_word(text: str) -> str:
    return re.split(r"\W", text.lstrip(" .$").casefold())[0]


def fill_template(template: str, fields: Mapping[str, object]) -> str:
    """Substitute in one pass, so that a value is never read as a template."""
    names = template_fields(template, fields)
    if (first := first_input(fields)) is not fields:
        for name in sorted(names & first.keys() & fields.keys() - {"text"}):
            if first[name] != fields[name]:
                cause = f"the template's {{{name}}} is the earlier tool's, not the job's own field"
                notices.warning_once(f"{cause}; that one is under input, as in {{input.{name}}}")

    def value(match: re.Match[str]) -> str:
        escaped, wrapped, name = match.groups()
        if escaped:
            return escaped
        # A template that got no field at all would give every job the same text.
        if name not in names and (names or _EXAMPLE.search(name)):
            _warn_of_unfilled(name, sorted(fields, key=lambda f: (f not in name, f in names)))
            return match[0]
        found: object = fields
        for step in [name] if name in fields else name.split("."):
            if isinstance(found, list):
                cause = f"the template's {{{name}}} reaches into a list, which it cannot do"
                raise Failure("invalid_input", f"{cause}; pick the item with jq")
            found = found.get(step) if isinstance(found, dict) else None
        if found is None:
            has = ", ".join(name + " as null" * (fields[name] is None) for name in fields) or "none"
            message = f"the template's {{{name}}} is missing or null in this job (it has: {has})"
            if isinstance(earlier := fields.get("input"), dict) and name in earlier:
                message += f"; for the earlier job's field, write {{input.{name}}}"
            elif name in re.split("[,;\t]", str(fields.get("text")).partition("\n")[0].strip()):
                message += "; if stdin is a table, add --input csv"
            elif (bare := name.strip(" .$")) != name and bare in fields:
                message = f"the template's {{{name}}} names no field; write it as {{{bare}}}"
            raise Failure("invalid_input", message)
        text = found if isinstance(found, str) else encode(found).decode().rstrip()
        return f"{{{text}}}" if wrapped else text

    for name in _UNCLOSED.findall(template):
        if name in fields:
            notices.warning_once(f"the template's {{{name} lacks its }}, so it is not filled in")
    if _PLACEHOLDER.search(template):
        notices.warning_once("the template's {} is not filled in; name a field, as in {text}")
    if not (filled := _BRACES.sub(value, template)).strip():
        raise Failure("invalid_input", "the job's text is empty")
    return filled
