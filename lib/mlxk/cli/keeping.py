"""--keep, which ls, rm and prune share."""

from argparse import Namespace

from mlxk.cli.items import Item, file_items
from mlxk.cli.parser import Parser
from mlxk.operations import Failure, Keep, ModelName


def add_keep(parser: Parser) -> None:
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="FILE",
        help="spare the models that FILE names, as names or records",
    )


def read_keep(args: Namespace) -> Keep:
    """A file that cannot be read in full protects too little, so it stops the tool."""
    return Keep([name for path in args.keep for name in _names(path)])


def _names(path: str) -> list[ModelName]:
    names = []
    for item in file_items(path):
        try:
            if isinstance(item, Failure):
                raise item
            if not isinstance(item, Item):
                raise Failure("invalid_input", "it holds an error record")
            if not (item.plain and item.value.startswith("#")):
                names.append(_name(item))
        except Failure as failure:
            line = item.line if isinstance(item, Item) else failure.details.get("line")
            message = f"--keep {path} cannot be trusted: {failure.message}"
            raise Failure("invalid_input", message, file=path, line=line) from None
    return names


def _name(item: Item) -> ModelName:
    if item.plain and len(item.value.split()) > 1:
        raise Failure("invalid_input", "a line holds more than a name; quote a name with spaces")
    return item.model()
