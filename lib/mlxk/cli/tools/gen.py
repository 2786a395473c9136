"""mlxk-gen answers a prompt, a text on stdin, or a stream of jobs."""

import json
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlxk.cli import generation_options, options
from mlxk.cli.generation_jobs import Generation
from mlxk.cli.input.jobs import JobInput
from mlxk.cli.input.joining import joined
from mlxk.cli.input.lines import decode
from mlxk.cli.input.stdin import prompt_items
from mlxk.cli.input.texts import check_template, text_jobs
from mlxk.cli.options import operand_text
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.pipeline import run_jobs
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.operations import distributed
from mlxk.operations.attachments import read_audio, read_image
from mlxk.operations.compose import RequestBuilder
from mlxk.operations.generate import Generated, TextModel
from mlxk.operations.load import AUTO
from mlxk.output.envelope import parse_json

_TEXT_FLAGS = ("--choices", "--choice", "--system", "--template", "--stop")
_EXAMPLES = [
    "cat notes.txt | mlxk-gen HuggingFaceTB/SmolLM2-135M-Instruct 'Summarise' --text",
    "mlxk-gen SmolLM2 --input csv --template 'Topic: {body}' --choices bug,other < tickets.csv",
    "mlxk-split report.pdf | mlxk-gen SmolLM2 Summarise | mlxk-gen SmolLM2 --join 'Merge these'",
    "mlxk-gen SmolLM2 'Extract the people' --schema people.json < rows.jsonl | jq .data.json",
    "find . -name '*.jpg' | mlxk-gen HuggingFaceTB/SmolVLM-256M-Instruct Caption --input files",
]


def parser() -> Parser:
    parser = Parser("gen", "Answer a prompt, a text on stdin, or a stream of jobs.", _EXAMPLES)
    generation_options.add_generation(parser)
    add = parser.add_argument
    add("operand", nargs="?", metavar="PROMPT", help="alone, or for each input")
    add("-p", "--prompt", type=operand_text, metavar="TEXT", help="the same as PROMPT")
    add("-n", "--no-stdin", action="store_true", help="run PROMPT alone; never read stdin")
    add("--template", type=operand_text, help="build each prompt from its job's {fields}")
    add("--no-job-options", action="store_true", help="take every field as data, not a setting")
    add("--join", action="store_true", help="make one job of all records, each under its id")
    add("--raw", "--no-chat-template", action="store_true", help="continue the text as it is")
    add("--batch-size", type=whole_number(1, 1024), metavar="N", help="most at once (default: 32)")
    add("--no-prefix-cache", action="store_true", help="compute shared prefixes for every job")
    add("--no-stream", action="store_true", help="show each answer only when it is whole")
    add = parser.add_argument_group("structure").add_argument
    add("--schema", metavar="FILE", help="answer in JSON that fits this JSON Schema")
    help = "answer with exactly one of these"
    add("--choices", action="append", type=operand_text, metavar="A,B", help=help)
    add("--choice", action="append", type=operand_text, metavar="TEXT", help="add one choice")
    add("--logprobs", type=int, metavar="N", help="score each token and the N likeliest")
    add = parser.add_argument_group("images and audio").add_argument
    add("--audio", action="append", metavar="FILE", help="play every job this (repeatable)")
    add("--image", action="append", metavar="FILE", help="show every job this image (repeatable)")
    add("--max-image-size", type=int, metavar="PIXELS", help="bound the longer side, and the tiles")
    add("--no-tiling", action="store_true", help="read each image as one tile; much faster")
    add("--exif-context", action="store_true", help="tell the model time, place and camera")
    options.add_jobs(parser)
    return parser


def _schema(path: str) -> object:
    from mlxk.engine.text.call_values import unique  # Most runs have no schema.

    if path.lstrip().startswith("{") and not os.path.exists(path):
        raise Failure("usage", "--schema takes a file's name; write --schema <(echo 'JSON')")
    try:
        text = decode(Path(path).read_bytes(), path)
        json.loads(text, object_pairs_hook=unique)
        return parse_json(text)
    except ValueError as error:
        raise Failure("usage", f"--schema: {path} is not JSON: {error}", file=path) from None
    except (OSError, Failure) as error:
        raise Failure("usage", f"--schema: {as_failure(error).message}", file=path) from None


def _choose_prompt(args: Namespace) -> None:
    operands = options.choose_model(args, "MLXK_GEN_MODEL", [args.operand])
    if len(operands) + (args.prompt is not None) > 1:
        raise Failure("usage", "give the prompt once, in quotes, as PROMPT or as --prompt")
    if operands and operands != ["-"]:
        args.prompt = operand_text(operands[0])
        _warn_of_unquoted_value(args.argv, operands[0])


def _warn_of_unquoted_value(argv: list[str], prompt: str) -> None:
    """The shell splits `--system Be terse`, and the second word then passes for the prompt."""
    for flag, _, word in zip(argv, argv[1:], argv[2:], strict=False):
        if flag in _TEXT_FLAGS and [word] == prompt.split():
            remedy = f"if it belongs to {flag}, quote the whole value, and otherwise use -p"
            notices.warning(f"{word!r:.80} is taken as the prompt; {remedy}")


def _request_builder(args: Namespace) -> RequestBuilder:
    check_template(args)
    listed = [choice.strip() for given in args.choices or () for choice in given.split(",")]
    choices = listed + (args.choice or [])
    if "" in listed:
        raise Failure("usage", "--choices has an empty choice; write them as --choices yes,no")
    if odd := [choice for choice in args.choice or () if not choice[:1].strip()]:
        raise Failure("usage", f"--choice {odd[0]!r} is empty, or begins with a blank")
    if len(choices) == 1 and not choices[0].isalnum():
        notices.warning("there is only one choice; write them as --choices a,b")
    elif quoted := [choice for choice in listed if choice.startswith(("[", '"', "'"))]:
        notices.warning(f"--choices is split at every comma, so one choice is {quoted[0]}")
    elif joined_up := [repr(choice) for choice in listed if {*"\n\N{FULLWIDTH COMMA}"} & {*choice}]:
        notices.warning(f"--choices is split only at ASCII commas, so one choice is {joined_up[0]}")
    elif len(set(listed)) < len(listed):
        notices.warning("--choices repeats a choice; give one that holds commas with --choice")
    structure = {
        "schema": None if args.schema is None else _schema(args.schema),
        "choices": choices or None,
    }
    return RequestBuilder(
        generation_options.settings_of(vars(args) | structure),
        args.prompt,
        args.system,
        None if args.join else args.template,  # --join fills it for each of its records.
        tuple(map(read_image, args.image or ())),
        tuple(map(read_audio, args.audio or ())),
    )


def _answers(args: Namespace, jobs: Iterable[JobInput], handler: Generation) -> Iterator[Outcome]:
    show_progress = not args.stdout.isatty()
    cut_off = 0
    for outcome in run_jobs(
        jobs, handler, resume_file=args.resume_file, show_progress=show_progress
    ):
        yield outcome
        cut_off += isinstance(outcome, Generated) and outcome.finish_reason == "length"
    if cut_off > 1:
        notices.warning(f'{cut_off} answers were cut off; their finish_reason is "length"')


def work(args: Namespace) -> Iterator[Outcome]:
    rank = distributed.launched_rank()
    sharded = rank is not None
    if sharded and args.server == AUTO:
        args.server = None
    _choose_prompt(args)
    generation_options.check_engine_flags(args)
    if sharded and (args.server or args.adapter):
        raise Failure("usage", "--server and --adapter do not work under mlx.launch")

    def start() -> TextModel:
        has_media = bool(args.image or args.audio) or args.input == "files"
        return generation_options.open_text_model(args, has_media=has_media, sharded=sharded)

    if rank:
        distributed.follow(start())
        return
    builder = _request_builder(args)
    jobs = text_jobs(prompt_items(args, sharded=sharded), args.template)
    if args.join:
        jobs = joined(jobs, args)
    if sharded:  # The other ranks are loading, so this one must, even for no jobs.
        with distributed.leading(start()) as model:
            yield from _answers(args, jobs, Generation(args, builder, lambda: model))
    else:
        yield from _answers(args, jobs, Generation(args, builder, start))


def main(argv: list[str] | None = None) -> int:
    return run(Tool("gen", parser, work, resumes=not distributed.launched_rank()), argv)
