"""mlxk-clone: an editable copy of a model."""

from argparse import Namespace
from collections.abc import Iterable

from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.operations.clone import CloneOptions, clone
from mlxk.operations.sources import Transferred
from mlxk.output.progress import Bar


def parser() -> Parser:
    parser = Parser(
        "clone",
        "Copy a model from the cache, a folder or the hub to a workspace that you can edit.",
        ["mlxk-clone openai/whisper-tiny ./mine", "mlxk-ls SmolLM | mlxk-clone"],
    )
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="default: those on stdin")
    add("folder", nargs="?", metavar="DIR", help="default: its name in the workspace home")
    add("--branch", metavar="REVISION", help="the same as MODEL@REVISION")
    add("--no-health-check", action="store_true", help="copy a damaged model too")
    add("--offline", action="store_true", help="never download a model that is not cached")
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    if "" in (args.model, args.folder, args.branch):
        raise Failure("usage", "an argument is empty; see mlxk-clone --help")
    options = CloneOptions(args.folder, args.branch, args.offline, not args.no_health_check)

    def handle(item: Item) -> list[Transferred]:
        with Bar("clone") as bar:
            return [clone(item.model(), options, bar)]

    return each(model_items([args.model] if args.model else []), handle)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("clone", parser, work), argv)
