"""--keep, which ls, rm and prune share."""

from argparse import Namespace

from mlxk.cli.parser import Parser
from mlxk.core.models.keep_list import Keep


def add_keep(parser: Parser) -> None:
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="FILE",
        help="spare the models that FILE names, as names or records",
    )


def read_keep(args: Namespace) -> Keep:
    if not args.keep:
        return Keep()
    from mlxk.cli.keep_file import kept_names

    return Keep([name for path in args.keep for name in kept_names(path)])
