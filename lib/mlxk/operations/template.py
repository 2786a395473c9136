"""Fills a --template with a job's fields."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.output.envelope import encode

_BRACES = re.compile(r"\{(\{\w[\w .-]*\})\}|\{([^{}\n]+)\}")
_NAME = re.compile(r"\w[\w .-]*")


def template_fields(template: str, known: Collection[str] = ()) -> set[str]:
    """Find the names in braces. One with signs, as in `{Why?}`, counts only if it is `known`."""
    names = (name for _, name in _BRACES.findall(template))
    return {name for name in names if name in known or _NAME.fullmatch(name)}


@lru_cache(maxsize=256)
def _warn_of_slip(name: str, fields: tuple[str, ...]) -> None:
    """Other braces, as in an example of JSON, are text. These begin as a field's name does."""
    for field in fields if (word := _first_word(name)) else ():
        if _first_word(field) == word:
            notices.warning(f"the template's {{{name}}} is not filled in; the field is {{{field}}}")
            return


def _first_word(text: str) -> str:
    return re.split(r"\W", text.lstrip(" .$").casefold())[0]


def fill_template(template: str, fields: Mapping[str, object]) -> str:
    """Substitute in one pass, so that a value is never read as a template."""

    def value(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return escaped
        if not (name in fields or _NAME.fullmatch(name)):
            _warn_of_slip(name, tuple(fields))
            return match[0]
        found: object = fields
        for step in [name] if name in fields else name.split("."):
            found = found.get(step) if isinstance(found, dict) else None
        if found is None:
            has = ", ".join(name for name in fields if fields[name] is not None) or "none"
            message = f"the template's {match[0]} is missing or null in this job (it has: {has})"
            raise Failure("invalid_input", message)
        return found if isinstance(found, str) else encode(found).decode().rstrip()

    if not (filled := _BRACES.sub(value, template)).strip():
        raise Failure("invalid_input", "the job's text is empty")
    return filled
