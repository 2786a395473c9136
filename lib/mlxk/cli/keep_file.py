"""The file that --keep names. One that cannot be read in full protects too little: an error."""

import re

from mlxk.cli.input.items import Item, file_items
from mlxk.core.errors import Failure
from mlxk.core.models.names import ModelName

_COMMENT = re.compile(r"#[^\r]*")
_NOT_IN_A_NAME = re.compile(r"[^\w./@+#-]")
"""A glob, an address or a list would match no model, and so protect none without a word."""


def kept_names(path: str) -> list[ModelName]:
    names = []
    for item in file_items(path):
        try:
            if isinstance(item, Failure):
                raise item
            if not isinstance(item, Item):
                raise Failure("invalid_input", "it holds an error record")
            if not (item.plain and _COMMENT.fullmatch(item.value)):
                names.append(_name(item))
        except Failure as failure:
            line = item.line if isinstance(item, Item) else failure.details.get("line")
            message = f"--keep {path} cannot be trusted: {failure.message}"
            raise Failure("invalid_input", message, file=path, line=line) from None
    return names


def _name(item: Item) -> ModelName:
    if item.plain and (odd := _NOT_IN_A_NAME.search(item.value)):
        remedy = "write one name a line, or a JSON string if a name holds that"
        raise Failure("invalid_input", f"a line holds {odd[0]!r}; {remedy}")
    wanted = item.model()
    if wanted.name.startswith("models--") or (wanted.is_full and not wanted.is_well_formed):
        raise Failure("invalid_input", f"{wanted.name} is no model's name; write org/name")
    return wanted
