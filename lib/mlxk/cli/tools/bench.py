"""mlxk-bench: whether models work, and how well on this machine."""

from argparse import Namespace
from collections.abc import Iterator

from mlxk.cli import options
from mlxk.cli.input.items import Item, each, file_items, model_items
from mlxk.cli.parser import Parser, duration, size
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.output.progress import Bar

_EXAMPLES = ["mlxk-ls | mlxk-bench --save | mlxk-fmt", "mlxk-bench --import their-reports.jsonl"]
_TIMEOUT = 1800


def parser() -> Parser:
    parser = Parser("bench", "Probe whether models work, and measure them here.", _EXAMPLES)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="names or folders (default: from stdin)")
    add("--save", action="store_true", help="keep the reports, for mlxk-show to list")
    add("--import", dest="merge", metavar="FILE", help="keep the reports in FILE; run nothing")
    add("--timeout", type=duration, metavar="TIME", help="for each model (default: 30m)")
    add("--memory-limit", type=size, metavar="SIZE", help="skip models that need more than this")
    add("-f", "--force", action="store_true", help="try even a model that seems too large")
    options.add_remote_code(parser)
    return parser


def _imported(args: Namespace) -> Iterator[Outcome]:
    from mlxk.core.reports import checked
    from mlxk.operations.bench import import_reports

    settings = (args.timeout, args.memory_limit, args.force or args.trust_remote_code or None)
    if args.models or any(setting is not None for setting in settings):
        raise Failure("usage", "--import runs no model; drop the models and their options")
    items = model_items(()) if args.merge == "-" else file_items(args.merge)
    outcomes = list(each(items, lambda item: [checked(item.value)]))
    merged = iter(import_reports([outcome for outcome in outcomes if isinstance(outcome, dict)]))
    return (next(merged) if isinstance(outcome, dict) else outcome for outcome in outcomes)


def work(args: Namespace) -> Iterator[Outcome]:
    from mlxk.core.models.lookup import ModelResolver
    from mlxk.operations.bench import bench

    if args.merge is not None:
        yield from _imported(args)
        return
    if args.timeout == 0:
        raise Failure("usage", "--timeout 0 would fail every model; give a longer time")
    resolver, timeout = ModelResolver(), args.timeout or _TIMEOUT
    loading = options.engine_options(args)

    def handle(item: Item) -> list[Outcome]:
        return [bench(resolver.find(item.model()), loading, timeout=timeout, save=args.save)]

    with Bar("probed", " models") as bar:
        for outcome in each(model_items(args.models), handle):
            yield outcome
            bar.advance(1)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("bench", parser, work), argv)
