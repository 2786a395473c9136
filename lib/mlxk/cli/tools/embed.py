"""mlxk-embed writes a vector for each text."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlxk.cli import options
from mlxk.cli.input.items import Input, Item
from mlxk.cli.input.jobs import Job, is_header, warn_of_other_names
from mlxk.cli.input.stdin import read_stdin
from mlxk.cli.input.texts import (
    check_template,
    document_text,
    own_media,
    text_jobs,
    warn_if_unreadable,
    warn_of_file_names,
    warn_of_idle_settings,
)
from mlxk.cli.job_handler import JobHandler
from mlxk.cli.options import operand_text
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.pipeline import run_jobs
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.base import LoadedModel, ModelIdentity
from mlxk.engine.embedding.request import Embedding, EmbeddingRequest
from mlxk.engine.tasks import EMBED
from mlxk.operations.load import identify_model, open_model
from mlxk.operations.template import template_fields
from mlxk.output.envelope import Record
from mlxk.output.progress import Bar

EmbeddingModel = LoadedModel[EmbeddingRequest, Embedding]

_EXAMPLES = [
    "mlxk-embed sentence-transformers/all-MiniLM-L6-v2 < lines.txt > vectors.jsonl",
    "mlxk-split ~/papers | mlxk-embed all-MiniLM --resume index.jsonl > /dev/null",
    "mlxk-embed all-MiniLM --query 'how do I reset it?' | jq -c .data.embedding",
]
# These are the names that OpenAI, Cohere and sentence-transformers have for settings.
_OTHER_NAMES = {
    "model": "the flag -m",
    "template": "the flag --template",
    **dict.fromkeys(("instruct", "instruction"), '"instruct"'),
    **dict.fromkeys(("input_type", "prompt_name", "is_query"), '"query"'),
    **dict.fromkeys(("dimensions", "truncate_dim", "normalize", "encoding_format"), ""),
}


def parser() -> Parser:
    parser = Parser("embed", "Write a unit vector for each text, line or job.", _EXAMPLES)
    add = parser.add_argument
    options.add_model(parser, "an embedding model", "MLXK_EMBED_MODEL")
    add("texts", nargs="*", metavar="TEXT", help="without any, stdin is read")
    add("--template", type=operand_text, help="build each text from its job's {fields}")
    add("--no-job-options", action="store_true", help="take every field as data, not a setting")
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
    texts = options.choose_model(args, "MLXK_EMBED_MODEL", args.texts)
    if texts in ([], ["-"]):
        hint = "give a TEXT, or pipe in lines or jobs"
        return read_stdin(args.input, default="lines", hint=hint).items(args.template)
    if args.input:
        raise Failure("usage", "--input describes stdin, which is not read when a TEXT is given")
    return [Item(operand_text(text)) for text in texts]


@dataclass(frozen=True)
class Embedded:
    id: object
    model: str
    hash: str | None
    text: str
    input: dict[str, object]
    embedding: object
    truncated: bool
    fingerprint: str
    unreadable: bool = False


class _Embedding(JobHandler[EmbeddingRequest, Embedding]):
    def __init__(self, args: Namespace) -> None:
        self._args, self._options = args, options.engine_options(args)
        self._has_seen_media = False

    def load(self) -> EmbeddingModel:
        args = self._args
        with Bar("downloading") as bar:
            return open_model(EMBED, args.model, self._options, server=args.server, progress=bar)

    def identify(self) -> ModelIdentity | None:
        return identify_model(EMBED, self._args.model, self._options, server=self._args.server)

    def request(self, job: Job) -> EmbeddingRequest:
        args, text = self._args, document_text(job, self._args)
        if not self._has_seen_media and (media := own_media(job, args)):
            self._has_seen_media = True
            notices.warning(f'job {job.id}: only its text is embedded, not its "{min(media)}"')
        if job.line == 1 and not args.input and is_header(str(text)):
            notices.warning("each line is one text, the header too; for a table, add --input csv")
        if job.is_result and not args.no_job_options:
            warn_of_idle_settings(
                {"instruct", "query"} & job.fields.keys() - template_fields(args.template or "")
            )
        own = {} if job.is_result or job.is_row or args.no_job_options else job.fields
        warn_of_other_names(() if args.template else own, _OTHER_NAMES)
        if job.is_ranked and own.get("instruct"):
            remedy = "if it is data, say --no-job-options"
            notices.warning_once(f'a ranked record\'s "instruct" is taken as a setting; {remedy}')
        query = own.get("query")
        if not isinstance(query, bool):
            if str(query).lower() in ("true", "false", "yes", "no", "1", "0"):
                notices.warning_once('"query" is taken as data, unless it is JSON\'s true or false')
            query = args.query
        instruct = own.get("instruct", args.instruct)
        return EmbeddingRequest.of({"text": text, "query": query, "instruct": instruct})

    def recipe(self, request: EmbeddingRequest) -> object:
        return [request.text, request.query, request.instruct]

    def accepts(self, job: Job, request: EmbeddingRequest, data: Record) -> bool:
        return data.get("text") == request.text

    def outcomes(
        self, job: Job, model: EmbeddingModel, request: EmbeddingRequest, event: Embedding
    ) -> Iterator[Embedded]:
        rest = job.remaining("text") if job.fields.get("text") == request.text else job.fields
        about = job.id, model.name, model.hash, request.text, rest
        yield Embedded(*about, event.values, event.truncated, job.fingerprint, event.unreadable)
        warn_if_unreadable(event.unreadable)


def work(args: Namespace) -> Iterator[Outcome]:
    options.refuse_with_server(args, "--batch-size")
    check_template(args)
    jobs, handler = warn_of_file_names(text_jobs(_items(args), args.template)), _Embedding(args)
    truncated, show_progress = 0, not args.stdout.isatty()
    for outcome in run_jobs(
        jobs, handler, resume_file=args.resume_file, show_progress=show_progress
    ):
        truncated += isinstance(outcome, Embedded) and outcome.truncated
        yield outcome
    if truncated:
        notices.warning(
            f'texts longer than the model reads: {truncated}; they have "truncated":true'
        )


def main(argv: list[str] | None = None) -> int:
    return run(Tool("embed", parser, work), argv)
