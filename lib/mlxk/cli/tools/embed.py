"""mlxk-embed: a vector for each text."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import Any

from mlxk.cli import options
from mlxk.cli.generation_options import operand_text
from mlxk.cli.input.items import Input, Item
from mlxk.cli.input.jobs import Job, as_jobs, sniff, stream_items
from mlxk.cli.input.lines import open_stdin
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.pipeline import Stages, in_order
from mlxk.cli.runner import Tool, run
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.base import LoadedModel
from mlxk.engine.embedding.request import BATCH_SIZE, Embedding, EmbeddingRequest
from mlxk.operations import embed
from mlxk.operations.embed import Embedded
from mlxk.output.progress import Bar

_EXAMPLES = [
    "mlxk-embed sentence-transformers/all-MiniLM-L6-v2 < lines.txt > vectors.jsonl",
    "mlxk-embed MiniLM --query 'how do I reset it?' | jq -c .data.embedding",
]


def parser() -> Parser:
    parser = Parser("embed", "Write a unit vector for each text, line or job.", _EXAMPLES)
    add = parser.add_argument
    add("model", metavar="MODEL", help="an embedding model")
    add("texts", nargs="*", type=operand_text, metavar="TEXT", help="without any, stdin is read")
    add("--query", action="store_true", help="embed as a search query, with the model's prompt")
    add("--instruct", type=operand_text, metavar="TASK", help="embed as a query for this task")
    add("--batch-size", type=whole_number(1, 1024), metavar="N", help="most at once (default: 64)")
    add("--batch", dest="input", action="store_const", const="records", help="--input records")
    options.add_remote_code(parser)
    options.add_server(parser)
    options.add_jobs(parser)
    options.add_loading(parser)
    return parser


def _items(args: Namespace) -> Iterable[Input]:
    if args.texts in ([], ["-"]):
        return _stdin_items(open_stdin("give a TEXT, or pipe in lines or jobs"), args.input)
    if args.input:
        raise Failure("usage", "--input describes stdin, which is not read when a TEXT is given")
    return [Item(text) for text in args.texts]


def _stdin_items(stdin: BufferedReader, form: str | None) -> Iterator[Input]:
    head, is_records = (b"", False) if form else sniff(stdin)
    guess = "records" if is_records else "lines"
    yield from stream_items(stdin, head, form or guess, guessed=not form)


def _start(args: Namespace) -> LoadedModel:
    if args.server:
        from mlxk.engine import remote

        return remote.embedder(args.server, args.model)
    width = args.batch_size or BATCH_SIZE
    with Bar("downloading") as bar:
        return embed.start(args.model, options.load_options(args), width, bar)


def _result(job: Job, model: LoadedModel, passage: EmbeddingRequest, vector: Embedding) -> Embedded:
    rest = job.remaining("text")
    return Embedded(
        job.id, model.name, model.hash, passage.text, rest, vector.values, vector.truncated
    )


def work(args: Namespace) -> Iterator[Any]:
    options.refuse_with_server(args, "--batch-size")

    def request(job: Job) -> EmbeddingRequest:
        own = {"text": job.fields["text"]} if job.is_result else job.fields
        query = own["query"] if isinstance(own.get("query"), bool) else args.query
        return EmbeddingRequest.of({"instruct": args.instruct} | own | {"query": query})

    truncated = 0
    jobs = as_jobs(_items(args), "text", args.resume_file)
    stages = Stages(request, lambda: _start(args), _result)
    for outcome in in_order(jobs, stages, show_progress=not args.stdout.isatty()):
        truncated += isinstance(outcome, Embedded) and outcome.truncated
        yield outcome
    if truncated:
        notices.warning(
            f'texts longer than the model reads: {truncated}; they have "truncated":true'
        )


def main(argv: list[str] | None = None) -> int:
    return run(Tool("embed", parser, work), argv)
