"""mlxk-health: whether models' files are all there and whole."""

import os
from argparse import Namespace
from collections.abc import Iterator

from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.cache.repository import cache_root
from mlxk.core.errors import Failure
from mlxk.core.models.lookup import ModelResolver, all_names
from mlxk.core.progress import notices
from mlxk.operations.health import Checked, check
from mlxk.output.progress import Bar


def parser() -> Parser:
    parser = Parser(
        "health",
        "Check that models' files are all there and whole, without the network.",
        [
            "mlxk-ls | jq | mlxk-health",
            """mlxk-health --all --deep | jq -c 'select(.data.health=="unhealthy")' | mlxk-pull""",
        ],
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="names or folders (default: from stdin)")
    add("--all", action="store_true", help="check every model")
    add("--deep", action="store_true", help="also hash every file")
    return parser


def work(args: Namespace) -> Iterator[Outcome]:
    if args.all and args.models:
        raise Failure("usage", "--all takes no model; drop one or the other")
    items = [*map(Item, all_names())] if args.all else model_items(args.models)
    if args.all and not items:
        notices.warning(f"there is no model to check, in {cache_root()} or as a workspace")
    resolver = ModelResolver()
    with Bar("hashing", wanted=args.deep) as bar:

        def handle(item: Item) -> list[Checked]:
            return [check(item.model(), resolver, bar, deep=args.deep)]

        if args.deep:  # most models are one large file, which keeps only one core busy
            from mlxk.cli.thread_pool import map_in_order

            yield from map_in_order(items, lambda i: each([i], handle), 2 * (os.cpu_count() or 1))
        else:
            yield from each(items, handle)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("health", parser, work), argv)
