"""mlxk-push: upload a model to the hub."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import redirect_stderr

from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.models.names import without_url
from mlxk.operations.push import Pushed, PushOptions, push
from mlxk.output.progress import Bar


def parser() -> Parser:
    parser = Parser(
        "push",
        "Check a model, and upload what the hub lacks of it as one commit.",
        [
            "mlxk-push ./fixed me/fixed --create --dry-run",
            "mlxk-convert ./mine -q 4 | mlxk-push me/mine-4bit --create",
        ],
    )
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="default: the one on stdin")
    add("repository", metavar="REPO", help="org/name on the hub")
    add("--create", action="store_true", help="create REPO if it is missing; private by default")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--private", action="store_true", help="REPO is, or is to be, private")
    kind("--public", action="store_true", help="REPO is, or is to be, public")
    add("--branch", default=PushOptions.branch, metavar="NAME", help="made if missing")
    add("-m", "--message", "--commit", default=PushOptions.message, help="the commit message")
    add("--dry-run", action="store_true", help="list the added and changed files; send nothing")
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    private = not args.public if args.public or args.private or args.create else None
    options = PushOptions(
        without_url(args.repository), args.branch, args.message, args.create, private, args.dry_run
    )
    inputs = list(model_items([] if args.model is None else [args.model]))
    if (count := sum(isinstance(item, Item) for item in inputs)) > 1:
        raise Failure("invalid_input", f"{count} models were piped in; a repository takes one")

    def handle(item: Item) -> list[Pushed]:
        # huggingface_hub tells how far an upload is only by drawing bars of its own.
        terminal = sys.__stderr__ if os.isatty(2) else sys.stderr
        with Bar("hash") as bar, redirect_stderr(terminal):
            return [push(item.model(), options, bar)]

    return each(inputs, handle)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("push", parser, work), argv)
