"""mlxk-fmt: the human view of records."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from mlxk.cli.input.items import Item, each, read_items
from mlxk.cli.input.lines import numbered_lines, open_stdin
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Relayed
from mlxk.output import envelope

# A field that only one command's data has, for when jq has taken the envelope off.
_TELLTALES = {
    "probes": "bench",
    "problems": "health",
    "freed_bytes": "rm",
    "download_bytes": "pull",
    "source": "convert",
    "files": "show",
    "embedding": "embed",
    "finish_reason": "gen",
    "segments": "transcribe",
    "size_bytes": "list",
}


def parser() -> Parser:
    parser = Parser(
        "fmt",
        "Show records from stdin as the tools show them on a terminal.",
        ["mlxk-ls | jq -c 'select(.data.size_bytes > 1e9)' | mlxk-fmt", "mlxk-fmt < models.lock"],
        records=False,
    )
    parser.set_defaults(text=True)
    return parser


def _record(item: Item) -> list[Relayed]:
    fields = item.value if isinstance(item.value, dict) else ()
    guess = next((command for field, command in _TELLTALES.items() if field in fields), "fmt")
    return [Relayed(envelope.success(item.command or guess, item.value))]


def work(args: Namespace) -> Iterable[Any]:
    stdin = open_stdin("pipe records in, as in: mlxk-ls | mlxk-fmt")
    return each(read_items(numbered_lines(stdin)), _record)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("fmt", parser, work), argv)
