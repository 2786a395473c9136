"""mlxk-ls: the models on this machine."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable

from mlxk.cli.deletion_options import add_keep, read_keep
from mlxk.cli.parser import Parser, duration, size
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.models.names import without_url
from mlxk.core.progress import notices
from mlxk.operations.ls import ORDERS, Query, list_models


# These selections feed rm, where a forgotten unit would take every model.
def _age(text: str) -> float:
    if (seconds := duration(text)) and text[-1].isdecimal():
        raise ArgumentTypeError(f"{text} needs a unit, as in {text}d")
    return seconds


def _budget(text: str) -> int:
    if 0 < (count := size(text)) < 1000 and text[-1].isdecimal():
        raise ArgumentTypeError(f"{text} needs a unit, as in {text}G")
    return count


def parser() -> Parser:
    parser = Parser(
        "ls",
        "List the models in the Hugging Face cache and the workspace home.",
        [
            "mlxk-ls whisper",
            "mlxk-ls > models.lock",
            "mlxk-ls --over-budget 200G --keep models.lock | mlxk-rm --force",
        ],
    )
    add = parser.add_argument
    add("pattern", nargs="?", metavar="PATTERN", help="part of a name, or a glob")
    add("--revisions", action="store_true", help="list each cached revision")
    add("--sort", choices=list(ORDERS), help="by name, or the largest or latest first")
    add("--unused", type=_age, metavar="AGE", help="only those not used for AGE, such as 30d")
    add(
        "--over-budget",
        type=_budget,
        metavar="SIZE",
        help="only the least recently used, enough to get the cache under SIZE",
    )
    add_keep(parser)
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    keep = read_keep(args)
    if "@" in (pattern := without_url(args.pattern or "")):
        notices.warning("PATTERN is matched against names alone; for revisions, say --revisions")
    return list_models(
        Query(pattern, args.revisions, args.sort, args.unused, args.over_budget, keep)
    )


def main(argv: list[str] | None = None) -> int:
    return run(Tool("list", parser, work), argv)
