"""The flags of the tools that delete models: --force, --dry-run and --keep."""

import os
from argparse import Namespace

from mlxk.cli.parser import Parser
from mlxk.core.errors import Failure
from mlxk.core.models.keep_list import KeepList
from mlxk.output.wording import one_line


def add_consent(parser: Parser) -> None:
    parser.add_argument("-f", "--force", action="store_true", help="delete without asking")
    parser.add_argument("--dry-run", action="store_true", help="say what would be deleted")


def must_ask(args: Namespace) -> bool:
    return not (args.force or args.dry_run)


def require_consent(what: str) -> None:
    """Ask before deleting. Without a terminal nobody can answer, so this refuses."""
    if not (os.isatty(0) and os.isatty(2)):
        message = f"not deleting {what} without --force; --dry-run shows what it would do"
        raise Failure("confirmation_required", message)
    os.write(2, f"delete {one_line(what)}? [y/N] ".encode(errors="replace"))
    if os.read(0, 1024).strip().lower() not in (b"y", b"yes"):
        raise Failure("confirmation_required", f"not deleting {what}: the answer was not yes")


def add_keep(parser: Parser) -> None:
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="FILE",
        help="spare the models that FILE names, as names or records",
    )


def read_keep(args: Namespace) -> KeepList:
    if not args.keep:
        return KeepList()
    from mlxk.cli.keep_file import read_keep_files

    return read_keep_files(args.keep)
