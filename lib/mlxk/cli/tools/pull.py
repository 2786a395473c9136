"""mlxk-pull: download, update or repair models."""

from argparse import Namespace
from collections.abc import Iterable

from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.parser import Parser, duration
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.models.lookup import ModelResolver
from mlxk.hub.selection import Selection
from mlxk.operations.pull import Pulled, PullOptions, pull
from mlxk.output.progress import Bar
from mlxk.output.wording import one_line


def parser() -> Parser:
    parser = Parser(
        "pull",
        "Download models into the Hugging Face cache, and check what arrives.",
        [
            "mlxk-pull HuggingFaceTB/SmolLM2-135M-Instruct openai/whisper-tiny",
            "mlxk-ls | mlxk-pull --update --dry-run",
            "mlxk-pull < models.lock",
        ],
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="org/name[@revision] (default: from stdin)")
    add("--update", action="store_true", help="take the hub's latest, not a record's commit")
    add("--repair", action="store_true", help="hash the cached files and refetch damaged ones")
    add("--dry-run", action="store_true", help="say what would be downloaded, and if it fits")
    add("--timeout", type=duration, metavar="TIME", help="longest wait for a lock or a server")
    add = parser.add_argument_group("files").add_argument
    add("--include", action="append", default=[], metavar="GLOB", help="take these files too")
    add("--exclude", action="append", default=[], metavar="GLOB", help="leave these files out")
    add("--all-files", action="store_true", help="take every file, in every format")
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    if args.timeout == 0:
        raise Failure("usage", "--timeout must be more than 0")
    selection = Selection(tuple(args.include), tuple(args.exclude), args.all_files)
    options = PullOptions(selection, args.update, args.repair, args.dry_run, args.timeout)
    resolver = ModelResolver()

    def handle(item: Item) -> list[Pulled]:
        wanted = item.model()
        with Bar(one_line(wanted.name)) as bar:
            return [pull(wanted, options, resolver, bar)]

    return each(model_items(args.models), handle)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("pull", parser, work), argv)
