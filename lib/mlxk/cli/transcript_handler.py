"""What mlxk-transcribe does with a job: find the model, open the recording and resume."""

import io
import os
import wave
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mlxk.cli import options
from mlxk.cli.input.jobs import Job, warn_of_other_names
from mlxk.cli.input.recordings import Recordings
from mlxk.cli.job_handler import JobHandler
from mlxk.cli.sink import Outcome
from mlxk.cli.transcript_writer import TranscriptWriter
from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.progress import notices
from mlxk.engine.base import LoadedModel, ModelIdentity
from mlxk.engine.scheduler import stream
from mlxk.engine.speech.transcript import (
    RATE,
    SpeechEvent,
    SpeechOptions,
    SpeechRequest,
    TranscriptDelta,
)
from mlxk.engine.tasks import TRANSCRIBE
from mlxk.operations.load import AUTO, identify_model, open_model
from mlxk.operations.transcribe import TranscriptFiles, default_model
from mlxk.output.envelope import Record
from mlxk.output.progress import Bar

Model = LoadedModel[SpeechRequest, SpeechEvent]

# These are the flags' own names, and those that Whisper and OpenAI have for our settings.
_OTHER_NAMES = {
    "track": '"audio_track"',
    "lang": '"language"',
    "task": '"translate"',
    "initial_prompt": '"prompt"',
    "timestamp_granularities": '"word_timestamps"',
    "response_format": "the flag --format",
    "model": "the flag -m",
    **dict.fromkeys(("start", "end", "offset", "clip_timestamps", "channel"), ""),
    **{name: f'"{name}"' for name in vars(SpeechOptions())},
    **{
        name: f"the flag --{name.replace('_', '-')}"
        for name in ("format", "output_dir", "beside", "segments", "overwrite")
    },
}


class Transcription(JobHandler[SpeechRequest, SpeechEvent]):
    def __init__(
        self, args: Namespace, recordings: Recordings, files: TranscriptFiles | None
    ) -> None:
        self._args, self._recordings, self._files = args, recordings, files
        try:
            self._options = SpeechOptions.of(vars(args))
        except Failure as failure:
            raise _as_usage(failure) from failure
        # Taking turns would gain nothing here, and an interrupted run would lose more.
        self._loading = options.engine_options(args)._replace(batch_size=1)
        self._server: str | None = args.server
        self._has_recording = False
        self._writers: dict[SpeechRequest, TranscriptWriter] = {}

    def load(self) -> Model:
        name, server = _model_name(self._args), self._server
        with Bar(name or "") as bar:
            model = open_model(TRANSCRIBE, name, self._loading, server=server, progress=bar)
        _check_flags(model, self._options)
        return model

    def identify(self) -> ModelIdentity | None:
        name = _model_name(self._args)
        return identify_model(TRANSCRIBE, name, self._loading, server=self._server)

    def check_model(self) -> None:
        if self._args.model:
            self.identify()

    def request(self, job: Job) -> SpeechRequest:
        if self._args.form == "raw" and self._has_recording:
            message = "stdout holds the transcript of one recording; add --output-dir for more"
            raise Failure("usage", message)
        own = _options_for(job, self._options)
        audio, is_live = self._recordings.open(self._recordings.name(job))
        if is_live and self._server == AUTO:  # A server is sent only whole recordings.
            self._server = None
        self._has_recording = True
        return SpeechRequest(audio, own, is_live)

    def recipe(self, request: SpeechRequest) -> object:
        from mlxk.core.fs.hashing import sha256_file

        usual, path = vars(SpeechOptions()), self._recordings.regular_file(request.audio)
        changed = {
            key: value for key, value in vars(request.options).items() if value != usual[key]
        }
        return [changed, sha256_file(path) if path else None]

    def accepts(self, job: Job, request: SpeechRequest, data: Record) -> bool:
        """A pipe may hold anything this time, and a missing file has to be written again."""
        if not self._recordings.regular_file(request.audio):
            return False
        written = data.get("outputs") or [data.get("output")]
        file, text = self._recordings.name(job), str(data.get("text") or "")
        return not self._files or self._files.resume(file, written, text)

    def admit(self, job: Job, request: SpeechRequest) -> None:
        if self._files:
            file, resume_file = self._recordings.name(job), self._args.resume_file
            if resume_file and self._recordings.regular_file(request.audio):
                self._files.keep(file, *resume_file.orphans(job.fingerprint))
            self._files.check(file)

    def outcomes(
        self, job: Job, model: Model, request: SpeechRequest, event: SpeechEvent
    ) -> Iterator[Outcome]:
        if request not in self._writers:
            file = self._recordings.name(job)
            about: Record = {"id": job.id, "model": model.name, "hash": model.hash, "file": file}
            about |= {"input": job.remaining("file"), "fingerprint": job.fingerprint}
            save = partial(self._files.write, file) if self._files else None
            self._writers[request] = TranscriptWriter(self._args, about, save)
        if isinstance(event, TranscriptDelta):
            return self._writers[request].partial(event)
        if self._recordings.is_interrupted:  # The user knows that the recording was cut off.
            event = replace(event, warnings=[w for w in event.warnings if "cut off" not in w])
        return self._writers[request].final(event)

    def failure(self, job: Job, error: Exception) -> Failure:
        self._recordings.raise_interrupt()
        failure, file = job.blame(error), job.fields.get("file")
        if failure.message.startswith(("it ", "the model ")):
            message = f"{file or 'stdin'}: {failure}"
            if not file and failure.message.startswith("it is text"):
                message += "; for file names, say --input lines or --input files"
            failure = Failure(failure.type, message, **failure.details)
        elif isinstance(error, FileNotFoundError) and _may_be_model(self._args, file):
            message = f"{failure}; if it is the model, name it with -m"
            failure = Failure(failure.type, message, **failure.details)
        return failure.about(file=file) if isinstance(file, str) else failure

    def release(self, request: SpeechRequest) -> None:
        if writer := self._writers.pop(request, None):
            writer.close()
        self._recordings.close(request.audio)
        self._recordings.raise_interrupt()


def _options_for(job: Job, flags: SpeechOptions) -> SpeechOptions:
    if not job.is_result:
        warn_of_other_names(job.fields, _OTHER_NAMES)
        return SpeechOptions.of(job.fields, flags)
    for name in (job.fields.keys() - {"language"}) & vars(flags).keys():
        notices.warning(f'job {job.id}: "{name}" has no effect in a tool\'s result; use a flag')
    return flags


def _may_be_model(args: Namespace, file: object) -> bool:
    """mlxk-gen and mlxk-embed take the model as their first operand, and this tool does not."""
    is_first = not args.model and args.files[:1] == [file]
    return is_first and (len(args.files) > 1 or not os.path.splitext(str(file))[1])


def _model_name(args: Namespace) -> str | None:
    """A server with a URL chooses its own default."""
    name: str | None = args.model
    if args.server and args.server != AUTO:
        return name or os.environ.get("MLXK_TRANSCRIBE_MODEL")
    require_extra("audio")
    return default_model(translate=args.translate) if name is None else name


def _check_flags(model: Model, flags: SpeechOptions) -> None:
    """Try the flags on a moment of silence, so that one which is refused ends the run at once."""
    flags = replace(flags, audio_track=None, raw_rate=None)
    if flags == SpeechOptions():
        return
    with wave.open(silence := io.BytesIO(), "wb") as clip:
        clip.setparams((1, 2, RATE, 0, "NONE", ""))
        clip.writeframes(bytes(RATE // 5))
    silence.seek(0)
    try:
        list(stream(model.engine, SpeechRequest(silence, flags)))
    except Failure as failure:
        raise _as_usage(failure) from failure


def _as_usage(failure: Failure) -> Failure:
    """A bad setting in a flag is the fault of the command, and not of a job."""
    return Failure("usage", failure.message) if failure.type == "invalid_input" else failure
