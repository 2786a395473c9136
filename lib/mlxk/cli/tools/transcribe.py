"""mlxk-transcribe: speech to text and subtitles."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

from mlxk.cli import options
from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.input.recordings import Recordings
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.thread_pool import overlapped
from mlxk.cli.transcript_files import Folder
from mlxk.cli.transcript_writer import TranscriptWriter
from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.engine.memory_plan import plan_load
from mlxk.engine.speech.engine import Transcriber
from mlxk.engine.speech.transcript import SpeechOptions
from mlxk.operations.load import ready_model
from mlxk.operations.transcribe import Transcribes, default_model
from mlxk.output.progress import Bar

_IN_FLIGHT = 2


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


def _as_usage(failure: Failure) -> Failure:
    """A bad setting in a flag is the command's fault, and not a job's."""
    return Failure("usage", failure.message) if failure.type == "invalid_input" else failure


def _load(args: Namespace, settings: SpeechOptions) -> Transcribes:
    if args.server:
        from mlxk.engine.remote.speech import RemoteTranscriber

        return RemoteTranscriber(args.server, args.model or os.environ.get("MLXK_TRANSCRIBE_MODEL"))
    require_extra("audio")
    name = default_model(translate=settings.translate) if args.model is None else args.model
    loading = options.load_options(args)
    with Bar(name) as bar:
        model = ready_model(name, ("speech",), loading, bar)
    transcriber = Transcriber(model, plan_load(model, loading))
    try:
        transcriber.check(settings)
    except Failure as failure:
        raise _as_usage(failure) from failure
    return transcriber


def _is_done(job: Job, args: Namespace) -> bool:
    # A name that is not UTF-8 is not in the records exactly, so it could be mistaken for another.
    file = job.fields.get("file")
    if (
        not args.resume_file
        or not isinstance(file, str)
        or file.encode(errors="replace").decode() != file
    ):
        return False
    return bool(args.resume_file.has(job.id, job.fields, named=job.named))


class _Session:
    def __init__(self, args: Namespace, settings: SpeechOptions) -> None:
        self.recordings = Recordings(args)
        self._args, self._settings = args, settings
        self._folder = None
        if args.output_dir:
            self._folder = Folder(args.output_dir, args.format or "txt", args.overwrite)
        self._scribe: TranscriptWriter | None = None

    def outcomes(self, job: JobInput) -> Iterator[Any]:
        if not isinstance(job, Job):
            yield job
        elif _is_done(job, self._args):
            if self._folder:
                self._folder.claim(job.fields["file"])
        elif self._scribe and _is_raw(self._args):
            message = "stdout holds the subtitles of one recording; add --output-dir for more"
            raise job.blame(Failure("usage", message))
        else:
            yield from self._transcribed(job)

    def _transcribed(self, job: Job) -> Iterator[Any]:
        args, settings, folder = self._args, self._settings, self._folder
        with ExitStack() as stack:
            try:
                file = self.recordings.name(job)
                own = settings if job.is_result else SpeechOptions.of(job.fields, settings)
                if folder:
                    folder.check(file)
                audio = stack.enter_context(self.recordings.opened(file))
            except Exception as error:
                yield job.blame(error)
                return
            # Only now, so that a mistyped name costs no download. A failure ends the run.
            self._scribe = self._scribe or TranscriptWriter(_load(args, settings), args, folder)
            yield from self._scribe.outcomes(job, file, audio, own)


def work(args: Namespace) -> Iterator[Any]:
    _refuse_conflicts(args)
    options.refuse_with_server(args)
    try:
        session = _Session(args, SpeechOptions.of(vars(args)))
    except Failure as failure:
        raise _as_usage(failure) from failure
    # Only whole records can overlap: text, segments and files are written as they come.
    if args.server and args.form == "records" and not (args.segments or args.output_dir):
        return overlapped(session.recordings.jobs, session.outcomes, _IN_FLIGHT)
    return chain.from_iterable(map(session.outcomes, session.recordings.jobs))


def main(argv: list[str] | None = None) -> int:
    return run(Tool("transcribe", parser, work, raw=_is_raw), argv)
