"""mlxk-convert: quantize, dequantize or cast a model, or repair its index."""

from argparse import Namespace
from collections.abc import Iterable

from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.options import add_remote_code
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.engine.convert.recipe import BITS, DTYPES, MIXES, MODES, Recipe
from mlxk.operations.convert import convert
from mlxk.operations.sources import Transferred
from mlxk.output.progress import Bar


def parser() -> Parser:
    parser = Parser(
        "convert",
        "Make a workspace from a text, vision or Whisper model, with its weights changed.",
        [
            "mlxk-pull HuggingFaceTB/SmolLM2-135M-Instruct | mlxk-convert --quantize 4",
            "mlxk-convert ./mine --repair-index -o ./fixed",
        ],
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="default: those on stdin")
    add("-o", "--output", metavar="DIR", help="default: a derived name in the workspace home")
    add("-q", "--quantize", type=int, choices=BITS, metavar="BITS", help="2, 3, 4, 5, 6 or 8")
    add(
        *("--group-size", "--q-group-size"),
        type=whole_number(1),
        metavar="N",
        help="weights that share a scale: 32, 64 (default) or 128",
    )
    add("--mode", choices=list(MODES), help="quantize to this number format (default: affine)")
    add("--recipe", choices=MIXES, help="quantize with more bits where they matter most")
    add("--dequantize", action="store_true", help="turn quantized weights back into floats")
    add("--dtype", choices=DTYPES, help="store floating-point tensors as this type")
    add("--repair-index", action="store_true", help="keep the weights; write a new shard index")
    add_remote_code(parser)
    return parser


def work(args: Namespace) -> Iterable[Outcome]:
    recipe = Recipe(
        bits=args.quantize,
        group_size=args.group_size,
        mode=args.mode,
        mix=args.recipe,
        dtype=args.dtype,
        dequantize=args.dequantize,
        repair_index=args.repair_index,
    ).completed()
    if args.output == "" or (args.output and len(args.models) > 1):
        raise Failure("usage", "-o takes the name of one folder, for one model")

    def handle(item: Item) -> list[Transferred]:
        trusted = args.trust_remote_code
        with Bar("convert") as bar:
            return [convert(item.model(), recipe, args.output, trusted=trusted, progress=bar)]

    return each(model_items(args.models), handle)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("convert", parser, work), argv)
