"""The flags that the tools which run a model have in common."""

import os
from argparse import Namespace
from collections.abc import Sequence

from mlxk.cli.input.lines import decode
from mlxk.cli.parser import Parser, size
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.options import EngineOptions


def add_model(parser: Parser, what: str, variable: str) -> None:
    """Add -m and the first operand. `choose_model` decides between them and the variable."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help=f"{what} (default: ${variable})")
    help = "the same, so that no operand is the model"
    parser.add_argument("-m", "--model", dest="model_flag", metavar="MODEL", help=help)


def choose_model(args: Namespace, variable: str, operands: Sequence[str | None]) -> list[str]:
    """Set `args.model`, and return the operands that are not the model."""
    if args.model_flag is not None:
        operands, args.model = [args.model, *operands], args.model_flag
    elif args.model is None:
        args.model = os.environ.get(variable) or None
    elif os.environ.get(variable) and _may_be_text(args.model, getattr(args, "server", None)):
        cause = f"the first operand is taken for the model, though {variable} is set"
        notices.warning(f'{cause}; if it is a text, put -m "${variable}" before it')
    if args.model is None:
        raise Failure("usage", f"name a MODEL, first or with -m, or set {variable}")
    return [operand for operand in operands if operand is not None]


def _may_be_text(operand: str, server: str | None) -> bool:
    if " " in operand.strip():
        return not os.path.exists(operand)
    if "/" in operand or server not in (None, "auto"):  # A server has models of its own.
        return False
    from mlxk.core.models.lookup import ModelResolver  # A server's client is spared it.
    from mlxk.core.models.names import ModelName

    try:
        ModelResolver().place(ModelName.parse(operand))
    except Failure as failure:
        return failure.type == "model_not_found"
    return False


def operand_text(argument: str) -> str:
    try:
        return decode(os.fsencode(argument), "an argument")
    except Failure as failure:
        raise Failure("usage", failure.message) from None


def add_loading(parser: Parser) -> None:
    add = parser.add_argument_group("loading").add_argument
    add("--offline", action="store_true", help="never download a model that is not cached")
    add("--memory-limit", type=size, metavar="SIZE", help="plan for this much memory, such as 8G")
    add("-f", "--force", action="store_true", help="load even if the model seems too large")


def add_remote_code(parser: Parser) -> None:
    parser.add_argument(
        "--trust-remote-code", action="store_true", help="run code that comes with the model"
    )


def add_jobs(
    parser: Parser, forms: tuple[str, ...] = ("text", "lines", "records", "csv", "files")
) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--input", choices=forms, help="what stdin holds (default: records if it starts with {)")
    add(
        "--resume", metavar="FILE", help="append records to FILE; skip the jobs that are done there"
    )


def add_server(parser: Parser) -> None:
    parser.add_argument(
        "--server",
        metavar="URL",
        default=os.environ.get("MLXK_SERVER"),
        help="a URL, or auto to keep models loaded between calls (default: $MLXK_SERVER)",
    )


def engine_options(args: Namespace) -> EngineOptions:
    """Collect the flags of this tool that have the name of an engine option."""
    names = {*EngineOptions._fields} - {"draft_model"}  # That flag is a name, not a folder.
    return EngineOptions(**{k: v for k, v in vars(args).items() if k in names and v is not None})


def refuse_with_server(args: Namespace, *flags: str) -> None:
    """The server loads the model its own way, so flags about loading could have no effect."""
    if args.server in (None, "", "auto"):
        return
    for flag in (*flags, "--memory-limit", "--force", "--trust-remote-code"):
        if getattr(args, flag[2:].replace("-", "_"), None):
            message = f"{flag} has no effect on a server; drop it, or load here with --server ''"
            raise Failure("usage", message)
