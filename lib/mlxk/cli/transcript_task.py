"""What mlxk-transcribe does with a job: open its recording, and write what the engine hears."""

import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlxk.cli import options
from mlxk.cli.input.jobs import Job
from mlxk.cli.input.recordings import Recordings
from mlxk.cli.job_handler import JobHandler
from mlxk.cli.sink import Outcome, Streamed
from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.fs.hashing import sha256_file
from mlxk.core.progress import notices
from mlxk.engine.base import LoadedModel
from mlxk.engine.speech.transcript import (
    Segment,
    SpeechEvent,
    SpeechOptions,
    SpeechRequest,
    TranscriptDelta,
    Word,
)
from mlxk.engine.tasks import TRANSCRIBE
from mlxk.operations.load import open_model
from mlxk.operations.transcribe import TranscriptFiles, cues, default_model, plain_text
from mlxk.output.envelope import Record
from mlxk.output.progress import Bar
from mlxk.output.subtitles import Subtitles
from mlxk.output.wording import printable

Model = LoadedModel[SpeechRequest, SpeechEvent]


@dataclass(frozen=True)
class _Result:
    id: object
    model: str
    hash: str | None
    text: str
    input: dict[str, object]
    file: str | None
    language: str | None
    fingerprint: str


@dataclass(frozen=True)
class Transcript(_Result):
    duration: float
    segments: list[dict[str, Any]]
    output: str | None = None
    warnings: list[str] | None = None


@dataclass(frozen=True)
class SegmentResult(_Result):
    start: float
    end: float
    words: list[Word] | None = None


@dataclass
class _Draft:
    """What has been heard of one recording so far."""

    bar: Bar
    seconds: int = 0
    segments: list[Segment] = field(default_factory=list)


def as_usage(failure: Failure) -> Failure:
    """A bad setting in a flag is the fault of the command, and not of a job."""
    return Failure("usage", failure.message) if failure.type == "invalid_input" else failure


class Transcription(JobHandler[SpeechRequest, SpeechEvent]):
    def __init__(
        self, args: Namespace, recordings: Recordings, files: TranscriptFiles | None
    ) -> None:
        self._args, self._recordings, self._files = args, recordings, files
        self._options = SpeechOptions.of(vars(args))
        self._subtitles = Subtitles(args.format) if args.form == "raw" else None
        self._header = self._subtitles.header() if self._subtitles else ""
        self._has_recording = False
        self._drafts: dict[SpeechRequest, _Draft] = {}

    def load(self) -> Model:
        return _load(self._args, self._options)

    def request(self, job: Job) -> SpeechRequest:
        if self._subtitles and self._has_recording:
            message = "stdout holds the subtitles of one recording; add --output-dir for more"
            raise Failure("usage", message)
        file = self._recordings.name(job)
        own = self._options if job.is_result else SpeechOptions.of(job.fields, self._options)
        request = SpeechRequest(self._recordings.open(file), own)
        self._has_recording = True
        return request

    def check_model(self) -> None:
        if self._args.model:
            super().check_model()

    def recipe(self, request: SpeechRequest) -> object:
        if not self._recordings.is_file(request.audio):
            return request.options
        content = sha256_file(request.audio.name)
        return [request.options, content, self._args.output_dir, self._args.format]

    def accepts(self, job: Job, request: SpeechRequest, data: Record) -> bool:
        if self._files:
            self._files.claim(self._recordings.name(job))
        return True

    def admit(self, job: Job, request: SpeechRequest) -> None:
        if self._files:
            self._files.check(self._recordings.name(job))

    def outcomes(
        self, job: Job, model: Model, request: SpeechRequest, event: SpeechEvent
    ) -> Iterator[Outcome]:
        file = self._recordings.name(job)
        about: Record = {"id": job.id, "model": model.name, "hash": model.hash, "file": file}
        about |= {"input": job.remaining("file"), "language": event.language}
        about["fingerprint"] = job.fingerprint
        if isinstance(event, TranscriptDelta):
            yield from self._partial(about, self._progress(file, request, event), event)
            return
        for warning in event.warnings:
            notices.warning(f"{file or 'stdin'}: {warning}")
        if not self._args.segments:
            segments = self._drafts[request].segments
            yield Transcript(
                **about,
                text=plain_text(segments),
                duration=event.duration,
                segments=[_fields(segment) for segment in segments],
                output=self._files.write(file, segments) if self._files else None,
                warnings=event.warnings or None,
            )

    def failure(self, job: Job, error: Exception) -> Failure:
        failure, file = job.blame(error), job.fields.get("file")
        if failure.message.startswith(("it ", "the model ")):
            failure = Failure(failure.type, f"{file or 'stdin'}: {failure}", **failure.details)
        return failure.about(file=file) if isinstance(file, str) else failure

    def release(self, request: SpeechRequest) -> None:
        self._recordings.close(request.audio)
        if draft := self._drafts.pop(request, None):
            draft.bar.__exit__()

    def _progress(self, file: str | None, request: SpeechRequest, delta: TranscriptDelta) -> _Draft:
        """Advance the progress bar, which is hidden while the text appears on the terminal."""
        args = self._args
        if request not in self._drafts:
            shown = args.form == "human" and args.stdout.isatty()
            wanted = not shown or args.segments or bool(self._files)
            bar = Bar(printable(Path(file or "stdin").name), "s", wanted=wanted)
            if delta.expected_duration:
                bar.expect(round(delta.expected_duration))
            self._drafts[request] = _Draft(bar)
        draft = self._drafts[request]
        draft.bar.advance(round(delta.position) - draft.seconds)
        draft.seconds = round(delta.position)
        return draft

    def _partial(
        self, about: dict[str, Any], draft: _Draft, delta: TranscriptDelta
    ) -> Iterator[Outcome]:
        if self._subtitles:
            Bar.make_room()
            self._args.stdout.write((self._header + cues(self._subtitles, delta.segments)).encode())
            self._header = ""
        elif self._args.segments:
            for segment in delta.segments:
                yield SegmentResult(**about, **_fields(segment))
        elif delta.segments:
            if not self._files:
                yield Streamed(delta.text if draft.segments else delta.text.lstrip())
            draft.segments += delta.segments


def _fields(segment: Segment) -> dict[str, Any]:
    fields = {"start": segment.start, "end": segment.end, "text": segment.text.strip()}
    if segment.words is not None:
        fields["words"] = [replace(word, word=word.word.strip()) for word in segment.words]
    return fields


def _load(args: Namespace, settings: SpeechOptions) -> Model:
    # Taking turns would gain nothing here, and an interrupted run would lose more.
    loading = replace(options.engine_options(args), batch_size=1)
    if args.server:
        name = args.model or os.environ.get("MLXK_TRANSCRIBE_MODEL")
        return open_model(TRANSCRIBE, name, loading, server=args.server)
    require_extra("audio")
    name = default_model(translate=settings.translate) if args.model is None else args.model
    with Bar(name) as bar:
        model = open_model(TRANSCRIBE, name, loading, progress=bar)
    from mlxk.engine.speech.engine import SpeechEngine

    if isinstance(model.engine, SpeechEngine):
        try:
            model.engine.check(settings)
        except Failure as failure:
            raise as_usage(failure) from failure
    return model
