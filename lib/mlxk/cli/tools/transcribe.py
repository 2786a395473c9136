"""mlxk-transcribe: speech to text and subtitles."""

import os
from argparse import Namespace
from collections.abc import Iterator

from mlxk.cli import options
from mlxk.cli.input.recordings import Recordings
from mlxk.cli.parser import Parser
from mlxk.cli.pipeline import run_jobs
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.cli.transcript_handler import Transcription
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.operations.transcribe import TranscriptFiles

_EXAMPLES = [
    "mlxk-transcribe < talk.m4a",
    "mlxk-transcribe --format srt talk.mp4 > talk.srt",
    "find talks -name '*.mp4' | mlxk-transcribe --input files --format srt,txt --beside",
    "arecord -q -f S16_LE -r 16000 | mlxk-transcribe --segments | jq -r .data.text",
]


class _ListChoices(list[str]):
    """Choices that the shell completes one by one, and that may be joined with commas."""

    def __contains__(self, value: object) -> bool:
        return set(str(value).split(",")) <= set(self)


def parser() -> Parser:
    parser = Parser("transcribe", "Turn speech in audio or video into text.", _EXAMPLES)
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
    add("--track", dest="audio_track", metavar="N", help="the audio track: from 1, or a tag as eng")
    add("--raw-rate", type=int, metavar="HZ", help="the audio is 16-bit mono without a header")
    formats = _ListChoices(["srt", "vtt", "txt"])
    add = parser.add_argument_group("output").add_argument
    add("--segments", action="store_true", help="write a record for each segment, once it is final")
    add("--format", choices=formats, metavar="LIST", help="srt, vtt or txt, or a list as srt,txt")
    add("--output-dir", metavar="DIR", help="write text or subtitle files into DIR")
    add("--beside", action="store_true", help="write them next to each recording")
    add("--overwrite", action="store_true", help="replace files that are already there")
    options.add_jobs(parser, ("audio", "text", "lines", "records", "files"))
    options.add_remote_code(parser)
    options.add_server(parser)
    options.add_loading(parser)
    return parser


def _writes_files(args: Namespace) -> bool:
    return bool(args.beside or args.output_dir is not None)


def _is_raw(args: Namespace) -> bool:
    return bool(args.format and not _writes_files(args) and not args.json)


def _refuse_conflicts(args: Namespace) -> None:
    if args.segments and args.resume:
        cause = "--resume could not tell a finished recording from its --segments"
        raise Failure("usage", f"{cause}; resume without it, and use jq '.data.segments[]'")
    if args.segments and (args.format or _writes_files(args)):
        remedy = "leave out --format, --output-dir and --beside"
        raise Failure("usage", f"--segments writes records; {remedy}")
    if args.format and not _writes_files(args):
        several = len(args.files) > 1 or len(args.format) > 1
        if several or args.json or args.text or args.resume:
            cause = "--format gives stdout to one recording in one format"
            remedy = "to have more, or --json, --text or --resume, add --beside or --output-dir"
            raise Failure("usage", f"{cause}; {remedy}")
    if args.output_dir == "":
        raise Failure("usage", "--output-dir is empty; give . for the current folder")
    if args.output_dir and args.beside:
        raise Failure("usage", "--beside and --output-dir name two places; leave one out")
    if args.overwrite and not _writes_files(args):
        raise Failure("usage", "--overwrite needs --output-dir or --beside")


def work(args: Namespace) -> Iterator[Outcome]:
    args.format = args.format and tuple(dict.fromkeys(args.format.split(",")))
    _refuse_conflicts(args)
    options.refuse_with_server(args)
    if args.prompt and os.path.isfile(args.prompt):
        notices.warning('--prompt is a file\'s name only; for its content, write "$(cat FILE)"')
    stores = args.resume or _writes_files(args)
    as_it_comes = args.segments or (args.form != "records" and not stores)
    recordings, files = Recordings(args, writes_as_it_comes=as_it_comes), None
    if _writes_files(args):
        files = TranscriptFiles(args.output_dir, args.format or ["txt"], overwrite=args.overwrite)
        if args.resume_file:
            files.adopt(args.resume, args.resume_file.recordings)
    handler = Transcription(args, recordings, files)
    return run_jobs(recordings.jobs, handler, resume_file=args.resume_file, show_progress=False)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("transcribe", parser, work, raw=_is_raw), argv)
