"""mlxk-unpack: install the models of a pack."""

from argparse import Namespace
from collections.abc import Iterator

from mlxk.cli.input.lines import open_stdin
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import as_failure
from mlxk.operations.unpack import unpack
from mlxk.output.progress import Bar


def parser() -> Parser:
    parser = Parser(
        "unpack",
        "Verify the models in a pack, and put them into the cache or the workspace home.",
        ["mlxk-unpack models.tar", "ssh other-box mlxk-pack whisper-tiny | mlxk-unpack"],
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="a pack (default: stdin)")
    return parser


def work(args: Namespace) -> Iterator[Outcome]:
    for file in args.files or ["-"]:
        try:
            with Bar("unpack") as bar:
                if file == "-":
                    yield from unpack(open_stdin("name a pack, or pipe in mlxk-pack"), file, bar)
                else:
                    with open(file, "rb") as stream:
                        yield from unpack(stream, file, bar)
        except Exception as error:
            yield as_failure(error).about(file=None if file == "-" else file)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("unpack", parser, work), argv)
