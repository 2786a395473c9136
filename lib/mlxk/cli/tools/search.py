"""mlxk-search: find models on the hub, and say which of them would run here."""

from argparse import Namespace
from collections.abc import Iterable

from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome

_EXAMPLES = ["mlxk-search qwen3 4bit --fits", "mlxk-search whisper --fits --top 1 | mlxk-pull"]


def parser() -> Parser:
    parser = Parser("search", "Find models on the hub, and say which would run here.", _EXAMPLES)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="parts of the name (default: MLX models)")
    add("--fits", action="store_true", help="only models that would run and fit in memory")
    add("--top", type=whole_number(1), default=10, metavar="N", help="how many (default: 10)")
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    from mlxk.operations.search import search

    return search(" ".join(args.words).strip(), top=args.top, only_fitting=args.fits)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("search", parser, work), argv)
