"""mlxk-pack: models as one tar stream."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing

from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.operations.pack import Packer
from mlxk.output.progress import Bar


def parser() -> Parser:
    parser = Parser(
        "pack",
        "Write models as one tar stream, which mlxk-unpack installs on another machine.",
        ["mlxk-ls | mlxk-pack | ssh offline-box mlxk-unpack", "mlxk-pack whisper-tiny -o w.tar"],
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: those on stdin")
    parser.add_argument("-o", "--output", metavar="FILE", help="write FILE, and records to stdout")
    return parser


def _to_stdout(args: Namespace) -> bool:
    return args.output in (None, "-")


def work(args: Namespace) -> Iterator[Outcome]:
    if _to_stdout(args) and (args.json or args.text):
        raise Failure("usage", "stdout carries the pack; --json and --text need -o FILE")
    if _to_stdout(args) and args.stdout.isatty():
        raise Failure("usage", "a pack is not for a terminal; pipe it on, or give -o FILE")
    if (args.output or "").endswith((".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip")):
        raise Failure("usage", "a pack is plain tar; to compress it, pipe it through zstd or gzip")
    with Bar("pack") as bar, closing(Packer(bar)) as packer:

        def add(item: Item) -> list[Outcome]:
            packer.add(item.model())
            return []

        yield from each(model_items(args.models), add)
        if _to_stdout(args):
            packer.send(args.stdout.write)
        else:
            yield from packer.save(args.output)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("pack", parser, work, raw=_to_stdout), argv)
