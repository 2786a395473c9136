"""mlxk-embed: a vector for each text."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

from mlxk.cli import options
from mlxk.cli.generation_options import operand_text
from mlxk.cli.input.items import Input, Item
from mlxk.cli.input.jobs import Job, as_jobs
from mlxk.cli.input.stdin import read_stdin
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.pipeline import JobHandler, run_jobs
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.embedding.request import Embedding, EmbeddingRequest
from mlxk.engine.tasks import EMBED
from mlxk.operations.embed import Embedded, EmbeddingModel
from mlxk.operations.load import open_model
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
        hint = "give a TEXT, or pipe in lines or jobs"
        return read_stdin(args.input, default="lines", hint=hint).items()
    if args.input:
        raise Failure("usage", "--input describes stdin, which is not read when a TEXT is given")
    return [Item(text) for text in args.texts]


class _Embedding(JobHandler[EmbeddingRequest, Embedding]):
    def __init__(self, args: Namespace) -> None:
        self._args = args

    def load(self) -> EmbeddingModel:
        args, chosen = self._args, options.engine_options(self._args)
        with Bar("downloading") as bar:
            return open_model(EMBED, args.model, chosen, server=args.server, progress=bar)

    def request(self, job: Job) -> EmbeddingRequest:
        own = {"text": job.fields["text"]} if job.is_result else job.fields
        query = own["query"] if isinstance(own.get("query"), bool) else self._args.query
        return EmbeddingRequest.of({"instruct": self._args.instruct} | own | {"query": query})

    def outcomes(
        self, job: Job, model: EmbeddingModel, request: EmbeddingRequest, event: Embedding
    ) -> Iterator[Embedded]:
        rest = job.remaining("text")
        yield Embedded(
            job.id, model.name, model.hash, request.text, rest, event.values, event.truncated
        )


def work(args: Namespace) -> Iterator[Outcome]:
    options.refuse_with_server(args, "--batch-size")
    truncated = 0
    jobs = as_jobs(_items(args), "text", args.resume_file)
    for outcome in run_jobs(jobs, _Embedding(args), show_progress=not args.stdout.isatty()):
        truncated += isinstance(outcome, Embedded) and outcome.truncated
        yield outcome
    if truncated:
        notices.warning(
            f'texts longer than the model reads: {truncated}; they have "truncated":true'
        )


def main(argv: list[str] | None = None) -> int:
    return run(Tool("embed", parser, work), argv)
