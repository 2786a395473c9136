"""Flags that the tools which run a model have in common."""

import os
from argparse import Namespace

from mlxk.cli.parser import Parser, size
from mlxk.core.errors import Failure
from mlxk.engine.memory_plan import LoadOptions
from mlxk.engine.options import EngineOptions


def add_loading(parser: Parser) -> None:
    add = parser.add_argument_group("loading").add_argument
    add("--offline", action="store_true", help="never download a model that is not cached")
    add("--memory-limit", type=size, metavar="SIZE", help="plan for this much memory, such as 8G")
    add("-f", "--force", action="store_true", help="load even if the model seems too large")


def add_remote_code(parser: Parser) -> None:
    parser.add_argument(
        "--trust-remote-code", action="store_true", help="run code that comes with the model"
    )


def add_jobs(parser: Parser, forms: tuple[str, ...] = ("text", "lines", "records")) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--input", choices=forms, help="what stdin holds (default: records if it starts with {)")
    add("--resume", metavar="FILE", help="append records to FILE; skip jobs that succeeded there")


def add_server(parser: Parser) -> None:
    parser.add_argument(
        "--server",
        metavar="URL",
        default=os.environ.get("MLXK_SERVER"),
        help="run on this mlxk-serve instead of loading the model (default: $MLXK_SERVER)",
    )


def load_options(args: Namespace) -> LoadOptions:
    trusted = getattr(args, "trust_remote_code", False)
    return LoadOptions(args.offline, trusted, args.memory_limit, args.force)


def engine_options(args: Namespace) -> EngineOptions:
    """Collect the flags of this tool that have the name of an engine option."""
    names = vars(EngineOptions())
    return EngineOptions(**{k: v for k, v in vars(args).items() if k in names and v is not None})


def refuse_with_server(args: Namespace, *flags: str) -> None:
    """The server loads the model its own way, so flags about loading could have no effect."""
    for flag in (*flags, "--memory-limit", "--force", "--trust-remote-code"):
        if args.server and getattr(args, flag[2:].replace("-", "_"), None):
            message = f"{flag} has no effect on a server; drop it, or load here with --server ''"
            raise Failure("usage", message)
