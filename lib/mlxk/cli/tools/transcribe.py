"""mlxk-transcribe: speech to text and subtitles."""

from argparse import Namespace
from collections.abc import Iterator

from mlxk.cli import options
from mlxk.cli.input.recordings import Recordings
from mlxk.cli.parser import Parser
from mlxk.cli.pipeline import run_jobs
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.cli.transcript_task import Transcription, as_usage
from mlxk.core.errors import Failure
from mlxk.operations.transcribe import TranscriptFiles


def parser() -> Parser:
    parser = Parser(
        "transcribe",
        "Transcribe audio or video with Whisper.",
        [
            "mlxk-transcribe < talk.m4a",
            "mlxk-transcribe --format srt talk.mp4 > talk.srt",
            "find . -name '*.mp3' | mlxk-transcribe --input lines --resume done.jsonl",
            "ffmpeg -i talk.mkv -f wav - | mlxk-transcribe --segments | jq -r .data.text",
        ],
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="recordings (default: stdin)")
    parser.add_argument(
        "-m", "--model", help="default: $MLXK_TRANSCRIBE_MODEL, or one that suits the device"
    )
    add = parser.add_argument_group("speech").add_argument
    add("--language", metavar="CODE", help="what is spoken, such as de (default: detect it)")
    add("--translate", action="store_true", help="write English, whatever is spoken")
    add("--prompt", metavar="TEXT", help="names and spellings to expect")
    add("--word-timestamps", action="store_true", help="time each word")
    add("--no-context", action="store_true", help="do not show the model its own earlier text")
    add("--temperature", type=float, metavar="T", help="from 0, the default, to 1")
    add = parser.add_argument_group("output").add_argument
    add("--segments", action="store_true", help="write a record for each segment, once it is final")
    add("--format", choices=("srt", "vtt"), help="write subtitles")
    add("--output-dir", metavar="DIR", help="write a text or subtitle file for each recording")
    add("--overwrite", action="store_true", help="replace files that are already in DIR")
    options.add_jobs(parser, ("audio", "text", "lines", "records"))
    options.add_server(parser)
    options.add_loading(parser)
    return parser


def _is_raw(args: Namespace) -> bool:
    return bool(args.format and args.output_dir is None and not args.json)


def _refuse_conflicts(args: Namespace) -> None:
    on_stdout = args.format and args.output_dir is None
    if args.segments and args.resume:
        cause = "--resume could not tell a finished recording from its --segments"
        raise Failure("usage", f"{cause}; resume without it, and use jq '.data.segments[]'")
    if args.segments and (args.format or args.output_dir):
        raise Failure("usage", "--segments writes records; leave out --format and --output-dir")
    if on_stdout and (args.json or args.text or args.resume or len(args.files) > 1):
        cause = "--format gives stdout to the subtitles of one recording"
        raise Failure("usage", f"{cause}; add --output-dir for more, --json, --text or --resume")
    if args.output_dir == "":
        raise Failure("usage", "--output-dir is empty; give . for the current folder")
    if args.overwrite and not args.output_dir:
        raise Failure("usage", "--overwrite needs --output-dir")


def work(args: Namespace) -> Iterator[Outcome]:
    _refuse_conflicts(args)
    options.refuse_with_server(args)
    recordings, files = Recordings(args), None
    if args.output_dir:
        files = TranscriptFiles(args.output_dir, args.format or "txt", args.overwrite)
    try:
        task = Transcription(args, recordings, files)
    except Failure as failure:
        raise as_usage(failure) from failure
    return run_jobs(recordings.jobs, task, resume_file=args.resume_file, show_progress=False)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("transcribe", parser, work, raw=_is_raw), argv)
