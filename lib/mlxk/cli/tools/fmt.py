"""mlxk-fmt shows records to people, or writes them as a table or as subtitles."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

from mlxk.cli.input.items import Input, Item, each, read_items, warn_of_incomplete
from mlxk.cli.input.lines import numbered_lines, open_stdin
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.output import envelope
from mlxk.output.envelope import Record, Relayed
from mlxk.output.streams import OutputStream

# When jq has taken the envelope off, the first of these fields tells which command wrote the data.
_COMMAND_BY_FIELD = {
    "probes": "bench",
    "problems": "health",
    "freed_bytes": "rm",
    "download_bytes": "pull",
    "source": "convert",
    "files": "show",
    "embedding": "embed",
    "finish_reason": "gen",
    "segments": "transcribe",
    "size_bytes": "list",
}
_EXAMPLES = [
    "mlxk-ls | jq -c 'select(.data.size_bytes > 1e9)' | mlxk-fmt",
    "mlxk-fmt --csv < answers.jsonl > answers.csv",
    "mlxk-transcribe talk.mp4 | mlxk-fmt --srt > talk.srt",
]


def parser() -> Parser:
    summary = "Show records from stdin as on a terminal, or write them as CSV or subtitles."
    parser = Parser("fmt", summary, _EXAMPLES, records=False)
    add = parser.add_mutually_exclusive_group().add_argument
    for name, help in {
        "csv": "write a table, with a row for each record",
        "srt": "write a transcript as SubRip subtitles",
        "vtt": "write a transcript as WebVTT subtitles",
    }.items():
        add(f"--{name}", dest="format", action="store_const", const=name, help=help)
    parser.set_defaults(text=True)
    return parser


def _record(item: Item) -> list[Relayed]:
    fields = item.value if isinstance(item.value, dict) else ()
    guess = next((command for key, command in _COMMAND_BY_FIELD.items() if key in fields), "fmt")
    return [Relayed(envelope.success(item.command or guess, item.value))]


def _write_csv(items: Iterable[Input], stdout: OutputStream) -> Iterator[Outcome]:
    import tempfile

    from mlxk.output.csv_table import CsvTable

    with tempfile.TemporaryFile() as spool:
        table = CsvTable(spool)
        for outcome in each(items, _record):
            if isinstance(outcome, Failure):
                table.add(envelope.error("fmt", outcome.fields()))
            else:
                table.add(outcome.record)
            yield outcome
        for piece in table.render():
            stdout.write(piece)


def _write_subtitles(
    items: Iterable[Input], format: str, stdout: OutputStream
) -> Iterator[Outcome]:
    from mlxk.output.subtitles import Subtitles

    subtitles = Subtitles(format)
    written: list[object] = []

    def write(item: Item) -> list[Outcome]:
        try:
            segments = [_timed(segment) for segment in item.value.get("segments", [item.value])]
        except (AttributeError, KeyError, TypeError, ValueError):
            message = f"--{format} needs the records of mlxk-transcribe, with their times"
            raise Failure("invalid_input", message) from None
        recording = item.value.get("id"), item.value.get("file")
        if written and (written[0] != recording or "segments" in item.value):
            message = "subtitles hold one recording; for several, use mlxk-transcribe --beside"
            raise Failure("invalid_input", message, file=recording[1])
        if segments and not subtitles.follows(segments[0][0][0]):
            cause = f"the segment at {segments[0][0][0]} s comes after a later one"
            remedy = "give the segments of one recording, in the order of their times"
            raise Failure("invalid_input", f"{cause}; {remedy}", file=recording[1])
        header = "" if written else subtitles.header()
        written[:] = [recording]
        stdout.write((header + "".join(map(subtitles.cues, segments))).encode())
        return []

    return each(items, write)


def _timed(segment: Record) -> list[tuple[float, float, str]]:
    """A segment's words with their times, or the whole segment if an edit has left them behind."""
    text, position = segment["text"].strip(), 0
    words = []
    for word in segment.get("words") or ():
        # Records have no spaces around their words, and some languages have none between them.
        start = text.find(word["word"], position)
        if start < 0 or text[position:start].strip():
            break
        end = start + len(word["word"])
        words.append((float(word["start"]), float(word["end"]), text[position:end]))
        position = end
    begins, ends = float(segment["start"]), float(segment["end"])
    if words and position == len(text) and begins <= words[0][0] and words[-1][1] <= ends:
        return words
    return [(begins, ends, text)]


def work(args: Namespace) -> Iterable[Outcome]:
    items = read_items(numbered_lines(open_stdin("pipe records in, as in: mlxk-ls | mlxk-fmt")))
    items = warn_of_incomplete(items)
    if args.format == "csv":
        return _write_csv(items, args.stdout)
    if args.format:
        return _write_subtitles(items, args.format, args.stdout)
    return each(items, _record)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("fmt", parser, work, raw=lambda args: bool(args.format)), argv)
