"""mlxk-gen: answers for text or jobs."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import orjson

from mlxk.cli import generation_options, options
from mlxk.cli.generation_options import operand_text
from mlxk.cli.input.jobs import Job, JobInput, as_jobs
from mlxk.cli.input.lines import decode
from mlxk.cli.input.stdin import prompt_items
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.pipeline import JobHandler, run_jobs
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome, Streamed
from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.engine.text.request import Completion, Delta, GenerationRequest
from mlxk.operations import distributed
from mlxk.operations.compose import MISSPELLED, RequestBuilder, read_image, template_fields
from mlxk.operations.generate import Generated, TextModel, generated

_EXAMPLES = [
    "cat notes.txt | mlxk-gen HuggingFaceTB/SmolLM2-135M-Instruct 'Summarise' --text",
    "mlxk-gen SmolLM2 --template 'Sentiment of: {text}' --choices positive,negative < rows.jsonl",
    "mlxk-gen SmolLM2 'Extract the people' --schema people.json < rows.jsonl | jq .data.json",
    "mlxk-gen HuggingFaceTB/SmolVLM-256M-Instruct 'Describe this' --image photo.jpg",
]


def parser() -> Parser:
    parser = Parser("gen", "Answer a prompt, a text on stdin, or a stream of jobs.", _EXAMPLES)
    generation_options.add_generation(parser)
    add = parser.add_argument
    add("operand", nargs="?", type=operand_text, metavar="PROMPT", help="alone, or for each input")
    add("--prompt", type=operand_text, metavar="TEXT", help="the same as PROMPT")
    add("-n", "--no-stdin", action="store_true", help="run PROMPT alone; never read stdin")
    add("--template", type=operand_text, help="build each prompt from its job's {fields}")
    add("--raw", "--no-chat-template", action="store_true", help="continue the text as it is")
    add("--batch-size", type=whole_number(1, 1024), default=32, metavar="N", help="jobs at once")
    add("--no-prefix-cache", action="store_true", help="compute shared prefixes for every job")
    add("--no-stream", action="store_true", help="show each answer only when it is whole")
    add = parser.add_argument_group("structure").add_argument
    add("--schema", metavar="FILE", help="answer in JSON that fits this JSON Schema")
    add("--choices", type=operand_text, metavar="A,B", help="answer with exactly one of these")
    add = parser.add_argument_group("images").add_argument
    add("--image", action="append", metavar="FILE", help="show every job this image (repeatable)")
    add("--max-image-size", type=int, metavar="PIXELS", help="bound the longer side, and the tiles")
    add("--no-tiling", action="store_true", help="read each image as one tile; much faster")
    add("--exif-context", action="store_true", help="tell the model time, place and camera")
    options.add_jobs(parser)
    return parser


def _schema(path: str) -> object:
    try:
        return orjson.loads(decode(Path(path).read_bytes(), path))
    except orjson.JSONDecodeError as error:
        raise Failure("usage", f"--schema: {path} is not JSON: {error}", file=path) from None
    except (OSError, Failure) as error:
        raise Failure("usage", f"--schema: {as_failure(error).message}", file=path) from None


def _request_builder(args: Namespace) -> RequestBuilder:
    if args.operand is not None and args.prompt is not None:
        raise Failure("usage", "give the prompt once, as PROMPT or as --prompt")
    args.prompt = args.prompt or (None if args.operand == "-" else args.operand)
    if args.template is not None and not template_fields(args.template):
        raise Failure("usage", "--template names no {field}; for one fixed instruction use PROMPT")
    structure = {
        "schema": None if args.schema is None else _schema(args.schema),
        "choices": None if args.choices is None else [c.strip() for c in args.choices.split(",")],
    }
    settings = generation_options.settings_of(vars(args) | structure)
    images = tuple(map(read_image, args.image or ()))
    return RequestBuilder(settings, args.prompt, args.system, args.template, images)


class _Generation(JobHandler[GenerationRequest, Delta | Completion]):
    def __init__(
        self, args: Namespace, builder: RequestBuilder, load: Callable[[], TextModel]
    ) -> None:
        self._builder, self._load = builder, load
        self._streams = args.form == "human" and not args.no_stream
        self._data = template_fields(args.template or "")
        self._unwarned = MISSPELLED.keys() - self._data

    def load(self) -> TextModel:
        return self._load()

    def request(self, job: Job) -> GenerationRequest:
        for name in self._unwarned & job.fields.keys():
            self._unwarned.remove(name)
            notices.warning(f'job {job.id}: "{name}" is no setting; that is "{MISSPELLED[name]}"')
        known = {"id": job.id} if "id" in self._data else {}
        return self._builder.request(known | job.fields, text_only=job.is_result)

    def outcomes(
        self, job: Job, model: TextModel, request: GenerationRequest, event: Delta | Completion
    ) -> Iterator[Outcome]:
        if isinstance(event, Completion):
            yield generated(job.id, job.fields, model, request, event)
        elif self._streams and event.text:
            yield Streamed(event.text)


def _answers(args: Namespace, jobs: Iterable[JobInput], handler: _Generation) -> Iterator[Outcome]:
    cut_off = 0
    for outcome in run_jobs(jobs, handler, show_progress=not args.stdout.isatty()):
        yield outcome
        if isinstance(outcome, Generated) and outcome.finish_reason == "length":
            cut_off += 1
            if cut_off == 1:
                count = outcome.usage["completion_tokens"]
                notices.warning(f"job {outcome.id}: cut off at token {count}; see --max-tokens")
    if cut_off > 1:
        notices.warning(f'{cut_off} answers were cut off; their finish_reason is "length"')


def work(args: Namespace) -> Iterator[Outcome]:
    rank = distributed.launched_rank()
    sharded = rank is not None
    generation_options.check_engine_flags(args)
    if sharded and (args.server or args.adapter):
        raise Failure("usage", "--server and --adapter do not work under mlx.launch")

    def start() -> TextModel:
        return generation_options.start(args, batch_size=args.batch_size, sharded=sharded)

    if rank:
        distributed.follow(start())
        return
    builder = _request_builder(args)
    jobs = as_jobs(prompt_items(args, sharded=sharded), "text", args.resume_file)
    if sharded:  # the other ranks are loading, so this one must, even for no jobs
        with distributed.leading(start()) as model:
            yield from _answers(args, jobs, _Generation(args, builder, lambda: model))
    else:
        yield from _answers(args, jobs, _Generation(args, builder, start))


def main(argv: list[str] | None = None) -> int:
    return run(Tool("gen", parser, work, resumes=not distributed.launched_rank()), argv)
