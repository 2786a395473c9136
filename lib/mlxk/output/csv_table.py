"""Writes records as a CSV table that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from typing import IO

import orjson

from mlxk.output.envelope import Record, added_fields, encode, is_result
from mlxk.output.wording import printable

# The parts of the table, in the order of their columns. Those of a chain's earlier results lie
# between the input and the result.
_ID, _INPUT, _RESULT, _JSON, _ERROR = ("0", "1", "3", "4", "5")
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|\t")
_NUMBER = re.compile(r"[-+]\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?|-")
_SIGNS_OF_ANSWERS = {"finish_reason", "segments", "start"}
_BOOKKEEPING = ("id", "input", "fingerprint")


class CsvTable:
    """Keeps its rows in `spool`, since the last record may add a column to the header."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        # A key is a part and a name, so that an answer's column never replaces an input's.
        self._keys: dict[str, None] = {}

    def add(self, record: Record) -> None:
        cells = {
            f"{part}:{name}": _cell(value)
            for part, fields in _parts(record).items()
            for name, value in fields.items()
        }
        self._keys.update(dict.fromkeys(cells))
        self._spool.write(orjson.dumps(cells, option=orjson.OPT_APPEND_NEWLINE))

    def render(self) -> Iterator[bytes]:
        """Yield the table in pieces. Without records there is not even a header."""
        if not self._keys:
            return
        keys = sorted(self._keys | {f"{_ERROR}:error": None}, key=_part)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        # A key of the model's JSON must not take the name under which scripts look for failures.
        ranked = sorted(keys, key=lambda key: _part(key) == _JSON)
        titles = dict(zip(ranked, _titles([key.partition(":")[2] for key in ranked]), strict=True))
        writer.writerow(_cell(titles[key]) for key in keys)
        self._spool.seek(0)
        for cells in map(orjson.loads, self._spool):
            writer.writerow([cells.get(key, "") for key in keys])
            if text.tell() > 2**16:
                yield text.getvalue().encode()
                text.seek(0)
                text.truncate()
        yield text.getvalue().encode()


def _part(key: str) -> str:
    return key.partition(":")[0]


def _parts(record: Record) -> dict[str, Mapping[str, object]]:
    failed = record["status"] == "error"
    data = record.get("error" if failed else "data")
    if not isinstance(data, dict):
        return {_ERROR: {"error": data}} if failed else {_RESULT: {"text": data}}
    parts: dict[str, Mapping[str, object]] = {_ID: {"id": data["id"]} if "id" in data else {}}
    if isinstance(data.get("input"), dict):
        parts |= _input_parts(data["input"])
    if failed:
        return parts | {_ERROR: {"error": data.get("message") or "failed"}}
    if record["command"] in ("gen", "transcribe", "fmt") and is_result(data):
        return parts | {_RESULT: _answer_columns(data), _JSON: _json_columns(data)}
    hidden = _BOOKKEEPING if _INPUT in parts else ("id",)
    return parts | {_RESULT: {name: data[name] for name in data if name not in hidden}}


def _answer_columns(data: Mapping[str, object]) -> dict[str, object]:
    names = ("file", "start", "end", "text", "probability", "tool_calls")
    cells = {name: data[name] for name in names if name in data} | added_fields(data)
    if isinstance(data.get("json"), str):
        cells["text"] = data["json"]  # Its quotes are no part of the answer.
    # The text of mlxk-embed is its input. mlxk-rank takes the vector out of such a result.
    is_input = data.keys() & {"embedding", "rank"} and _SIGNS_OF_ANSWERS.isdisjoint(data)
    titles = _titles(["answer" if name == "text" and not is_input else name for name in cells])
    return dict(zip(titles, cells.values(), strict=True))


def _json_columns(data: Mapping[str, object]) -> Mapping[str, object]:
    return value if isinstance(value := data.get("json"), dict) else {}


def _input_parts(fields: Mapping[str, object]) -> dict[str, Mapping[str, object]]:
    """In a chain the input is an earlier result, which gives its own input and then its answer."""
    is_earlier = is_result({"text": "", **fields})  # mlxk-embed takes the text out of its input.
    if not (is_earlier and isinstance(inner := fields["input"], dict)):
        return {_INPUT: fields}
    parts = _input_parts(inner)
    for columns in (_answer_columns(fields), _json_columns(fields)):
        parts[f"2.{len(parts):04}"] = columns
    return parts


def _titles(names: list[str]) -> list[str]:
    """Number the later columns of a repeated name: answer, answer_2."""
    titles: list[str] = []
    for name in names:
        title, number = name, 1
        while title in titles or (number > 1 and title in names):
            title = f"{name}_{(number := number + 1)}"
        titles.append(title)
    return titles


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else printable(encode(value).decode().rstrip())
    text = printable(value)
    # Spreadsheets show a cell that starts with an apostrophe as text.
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
