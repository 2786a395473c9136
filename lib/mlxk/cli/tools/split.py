"""mlxk-split cuts documents into passages."""

import io
from argparse import Namespace
from collections.abc import Iterator
from typing import TypeVar

from mlxk.cli.fingerprint import passage_place
from mlxk.cli.input.items import Item, each, warn_of_incomplete
from mlxk.cli.input.jobs import Job, names_files
from mlxk.cli.input.stdin import Stdin, read_stdin
from mlxk.cli.parser import Parser, whole_number
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import notices
from mlxk.engine.options import EngineOptions
from mlxk.operations.documents import Block, read_blocks
from mlxk.operations.passages import Splitter
from mlxk.operations.split import Passage, PathSplitter, split_piped
from mlxk.output.progress import Bar

Found = TypeVar("Found")

_EXAMPLES = [
    "mlxk-split ~/papers | mlxk-embed all-MiniLM --resume index.jsonl",
    "mlxk-split --model SmolLM2 report.pdf | mlxk-gen SmolLM2 Summarise",
]


def parser() -> Parser:
    summary = "Cut text, Markdown, code, HTML, PDF and DOCX into passages."
    parser = Parser("split", summary, _EXAMPLES)
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file or a folder; without any, stdin is read")
    add("--tokens", type=whole_number(1, 2**24), metavar="N", help="the most in a passage")
    add("--overlap", type=whole_number(0), metavar="N", help="the most tokens to repeat")
    add("-m", "--model", help="count with this model's tokenizer, and fit its context")
    add("--exclude", action="append", default=[], metavar="PATTERN", help="skip these in folders")
    add("--input", choices=("text", "records", "files"), help="what stdin holds")
    add("--offline", action="store_true", help="never download a model that is not cached")
    return parser


class _Replay(io.RawIOBase):
    """The whole of stdin, with the bytes that were taken from it to guess its form."""

    def __init__(self, stdin: Stdin) -> None:
        self._head, self._rest = io.BytesIO(stdin.head), stdin.stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)


def _warn_if_none(found: Iterator[Found]) -> Iterator[Found]:
    if (first := next(found, None)) is None:
        notices.warning("stdin has no text, so it gives no passage")
    else:
        yield first
        yield from found


def _split_stdin(splitter: Splitter, files: PathSplitter, args: Namespace) -> Iterator[Outcome]:
    stdin = read_stdin(args.input, default="text", hint="name a PATH, or pipe in a document")
    if stdin.form == "files":
        return each(_warn_if_none(stdin.items()), lambda item: files.split(item.value["file"]))
    if stdin.form == "text":
        if names_files(stdin.head.decode(errors="replace").strip()):
            notices.warning("only the names of files are split; for the content say --input files")
        blocks = read_blocks(io.BufferedReader(_Replay(stdin)), "stdin")
        return _warn_if_none(split_piped(splitter, blocks, "stdin"))

    seen: set[str] = set()

    def split_record(item: Item) -> Iterator[Passage | Failure]:
        fields = item.value if isinstance(item.value, dict) else {"text": item.value}
        if not isinstance(text := fields.get("text"), str):
            message = 'a record needs a "text"; to split the JSON itself, say --input text'
            raise Failure("invalid_input", message)
        names = (fields.get("id"), fields.get("file"), f"stdin:{item.line}")
        # A recording's name says more than an id that is only its position.
        name = str(next((n for n in names[:2] if isinstance(n, str)), names[0] or names[2]))
        within = passage_place(Job(name, fields))
        if "fingerprint" in fields and "start" in fields:  # One of a recording's --segments.
            name = f"{name}@{fields['start']}"
            within = {"file": fields.get("file"), "start": fields["start"]}
        if name in seen:
            notices.warning_once("several records have one id or file, so their passages share ids")
        seen.add(name)
        if not text.strip():
            notices.warning(f"{name} has no text; an index keeps any older passages of it")
        return split_piped(splitter, [Block(text)], name, within)

    return each(warn_of_incomplete(_warn_if_none(stdin.items())), split_record)


def _model(args: Namespace) -> ModelFolder:
    from mlxk.operations.load import find_or_pull

    with Bar("downloading") as bar:
        return find_or_pull(args.model, EngineOptions(offline=args.offline), bar)


def work(args: Namespace) -> Iterator[Outcome]:
    paths = list(dict.fromkeys(args.paths or ["-"]))
    if args.input and "-" not in paths:
        raise Failure("usage", "--input describes stdin, which is not read when a PATH is given")
    if args.exclude and paths == ["-"] and args.input != "files":
        raise Failure("usage", "--exclude applies to folders; name one")
    splitter = Splitter(_model(args) if args.model else None, args.tokens, args.overlap or 0)
    files = PathSplitter(splitter, args.exclude)
    for path in paths:
        yield from _split_stdin(splitter, files, args) if path == "-" else files.split(path)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("split", parser, work), argv)
