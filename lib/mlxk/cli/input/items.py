"""Reads operands or stdin as items, and handles them so that each item fails alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from mlxk.cli.input.lines import Line, numbered_lines, open_stdin
from mlxk.cli.input.values import read_values
from mlxk.core.errors import Failure, as_failure
from mlxk.core.models.names import ModelName
from mlxk.core.progress import notices
from mlxk.output.envelope import Relayed, is_envelope

_ENVELOPE = frozenset({"status", "command", "data", "error", "api_version"})
"""The last key is MLX-Knife's."""


class Item(NamedTuple):
    """One input, out of its envelope. `command` names the tool that wrote it, if one did."""

    value: Any
    line: int | None = None
    command: str | None = None
    plain: bool = False
    is_row: bool = False

    def model(self) -> ModelName:
        wanted = ModelName.of(self.value)
        for field, value in self.overridden_revisions(wanted).items():
            cause = f'the @{wanted.revision} in the name counts, and not "{field}": {value}'
            notices.warning_once(f"{wanted.name}: {cause}; give only one")
        return wanted

    def overridden_revisions(self, wanted: ModelName) -> dict[str, str]:
        """The fields that may name another revision than the @ in an object's name does."""
        if not (isinstance(self.value, dict) and wanted.revision and "@" in self.value["name"]):
            return {}
        given = {"revision": self.value.get("revision")}
        if wanted.scope != "model" and wanted.revision not in wanted.refs:
            given["hash"] = wanted.hash  # That of a whole model only describes it.
        return {
            field: value
            for field, value in given.items()
            if isinstance(value, str) and value != wanted.revision
            if field != "hash" or not value.startswith(wanted.revision)
        }

    def blame(self, error: Exception) -> Failure:
        name = self.value.get("name") if isinstance(self.value, dict) else self.value
        return as_failure(error).about(name=name if isinstance(name, str) else None, line=self.line)


Input = Item | Failure | Relayed
Result = TypeVar("Result")


def read_items(lines: Iterable[Line]) -> Iterator[Input]:
    for value in read_values(lines):
        if isinstance(value, Failure):
            yield value
        elif value.plain:
            yield Item(value.content, value.line, plain=True)
        else:
            yield from _unwrap(value.content, value.line)


def _unwrap(value: object, line: int, command: str | None = None) -> Iterator[Input]:
    if isinstance(value, list):
        for element in value:
            yield from _unwrap(element, line, command)
    elif value is None:
        cause = "jq gives null for a field that is not there, and for the data of an error record"
        yield Failure("invalid_input", f"line {line} is null; {cause}", line=line)
    elif command == "rank" or not is_envelope(value):  # A ranked row may have any columns.
        yield Item(value, line, command)
    elif value["status"] == "error":
        yield Relayed(value)
    else:
        for name in value.keys() - _ENVELOPE:
            _warn_of_outer_field(name)
        yield from _unwrap(value.get("data"), line, str(value["command"]))


@lru_cache(maxsize=256)
def _warn_of_outer_field(name: str) -> None:
    notices.warning(f"a record's .{name} is left out, since only its .data is read; put it there")


def warn_of_incomplete(items: Iterable[Input]) -> Iterator[Input]:
    """Pass the items on, and count the results whose text alone would seem to be whole."""
    count, first = 0, ""
    for item in items:
        data = item.value if isinstance(item, Item) and isinstance(item.value, dict) else {}
        if _is_half_corrected(data):
            effect = 'subtitles are made from those, and all else from "text"'
            notices.warning_once(f'a transcript\'s "text" differs from "segments"; {effect}')
        if doubt := incompleteness(data):
            count, first = count + 1, first or doubt
        yield item
    if count:
        notices.warning(f"results that may be incomplete: {count}; the first is {first}")


def incompleteness(data: Mapping[str, object]) -> str | None:
    """Name a result that may be incomplete, and the cause."""
    causes = data.get("warnings") if "segments" in data else None
    if data.get("finish_reason") == "length":
        causes = ["the answer was cut off at the token limit"]
    if causes and isinstance(causes, list):
        return f"{data.get('file') or data.get('id')}: {causes[0]}"
    return None


def _is_half_corrected(data: Mapping[str, object]) -> bool:
    if not isinstance(parts := data.get("segments"), list) or "text" not in data:
        return False
    spoken = "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
    return bool(spoken) and "".join(spoken.split()) != "".join(str(data["text"]).split())


def model_items(operands: Sequence[str]) -> Iterable[Input]:
    """Take the operands, or without any, stdin as it arrives."""
    if operands:
        return [Item(operand) for operand in operands]
    return read_items(numbered_lines(open_stdin("name a model, or pipe in names or mlxk-ls")))


def file_items(path: str) -> list[Input]:
    """Read the items in a file that a flag names."""
    with open(path, "rb") as file:
        return list(read_items(numbered_lines(file)))


def each(
    inputs: Iterable[Input], handle: Callable[[Item], Iterable[Result]]
) -> Iterator[Result | Failure | Relayed]:
    """Handle each item. Errors, from upstream or from `handle`, keep their place in the stream."""
    for item in inputs:
        if not isinstance(item, Item):
            yield item
            continue
        try:
            yield from handle(item)
        except Exception as error:
            yield item.blame(error)
