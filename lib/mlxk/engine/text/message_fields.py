"""Finds the fields of a message, or of a part of one, that the model would not get."""

from collections.abc import Mapping
from functools import lru_cache

from mlxk.core.errors import Failure
from mlxk.core.progress import notices

_FILES_GO = "a job lists its files beside its messages, and a request has them as content parts"
_REMEDIES = {
    **dict.fromkeys(("images", "image", "image_url", "audio"), _FILES_GO),
    **dict.fromkeys(("function_call", "functionCall", "tool_call", "toolCalls"), "use tool_calls"),
}
_REFUSED = {*_REMEDIES, "text", "prompt", "files", "file", "documents", "attachments"}
_REFUSED_IN_PARTS = {*_REFUSED, "content", "output", "result", "input", "arguments"}
"""Each API has another of these names for a tool's result or arguments."""
_LABELS = ("role", "type", "id", "status", "cache_control")


def check_fields(given: Mapping[str, object], kind: str, *read: str) -> None:
    """Refuse or warn of each field that is not `read`. The first of those holds the content."""
    for field, value in given.items():
        if not value or field in read or field in _LABELS or value == given.get(read[0]):
            continue
        if field not in (_REFUSED if kind == "message" else _REFUSED_IN_PARTS):
            _warn_of_unread(kind, field[:80], read[0])
        elif isinstance(value, list | str | dict):  # A number counts the files of a request.
            remedy = _REMEDIES.get(field, f'the model reads only its "{read[0]}"')
            raise Failure("invalid_input", f'a {kind} cannot hold "{field}"; {remedy}')


@lru_cache(maxsize=256)
def _warn_of_unread(kind: str, field: str, content: str) -> None:
    remedy = f'if it should, put it in "{content}"'
    notices.warning(f'the model does not get a {kind}\'s "{field}"; {remedy}')
