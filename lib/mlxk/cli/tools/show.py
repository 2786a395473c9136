"""mlxk-show: a model's files, dimensions and need for memory."""

from argparse import Namespace
from collections.abc import Iterable

from mlxk.cli.input.items import each, model_items
from mlxk.cli.parser import Parser, size
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.models.lookup import ModelResolver
from mlxk.operations.show import show


def parser() -> Parser:
    parser = Parser(
        "show",
        "Show a model's files, dimensions and revisions, and whether it fits in memory.",
        ["mlxk-show whisper-tiny", "mlxk-ls | mlxk-show | jq -r 'select(.data.fits).data.name'"],
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="names or folders (default: from stdin)")
    add("--memory-limit", type=size, metavar="SIZE", help="judge the fit by this much memory")
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    resolver = ModelResolver()
    items = model_items(args.models)
    return each(items, lambda item: [show(item.model(), resolver, args.memory_limit)])


def main(argv: list[str] | None = None) -> int:
    return run(Tool("show", parser, work), argv)
