"""mlxk-rank orders records by a query, or finds the near-equal ones."""

import argparse
from argparse import Namespace
from collections.abc import Iterator

from mlxk.cli import options
from mlxk.cli.input.stdin import read_stdin
from mlxk.cli.options import operand_text
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure

_EXAMPLES = [
    "mlxk-rank 'what limits decoding?' --top 5 < index.jsonl",
    "mlxk-split notes | mlxk-rank -m cross-encoder/ms-marco-MiniLM-L6-v2 'the deadline'",
    "mlxk-rank --duplicates 0.9 < vectors.jsonl",
]
_DUPLICATE = 0.95


def _cosine(text: str) -> float:
    try:
        if -1 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a cosine, such as 0.9")


def parser() -> Parser:
    parser = Parser("rank", "Order the records on stdin by how well they fit a query.", _EXAMPLES)
    add = parser.add_argument
    add("query", nargs="?", type=operand_text, metavar="QUERY", help="what to look for")
    add("-m", "--model", help="an embedding model or a cross-encoder (default: the vectors' own)")
    add("--top", type=whole_number(1), metavar="N", help="write only the best N")
    add("--template", type=operand_text, help="build each text from its record's {fields}")
    add("--instruct", type=operand_text, metavar="TASK", help="embed the query for this task")
    help = f"write the pairs whose cosine is at least MIN (default: {_DUPLICATE})"
    add("--duplicates", nargs="?", const=_DUPLICATE, type=_cosine, metavar="MIN", help=help)
    help = "what stdin holds (default: records if it starts with {, else lines)"
    add("--input", choices=("lines", "records", "csv", "files"), help=help)
    options.add_remote_code(parser)
    options.add_server(parser)
    options.add_loading(parser)
    return parser


def work(args: Namespace) -> Iterator[Outcome]:
    options.refuse_with_server(args)
    if args.duplicates is not None and (args.query is not None or args.instruct):
        raise Failure(
            "usage", "--duplicates compares the records, and takes no QUERY or --instruct"
        )
    if args.duplicates is None and not (args.query or "").strip():
        raise Failure("usage", "give a QUERY, or --duplicates; see mlxk-rank --help")
    stdin = read_stdin(args.input, default="lines", hint="pipe in vectors, passages or lines")
    from mlxk.cli import ranking  # It imports NumPy, which --help does without.

    yield from ranking.rank(stdin, args)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("rank", parser, work), argv)
