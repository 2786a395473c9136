"""The output of mlxk-transcribe: records, subtitles and files, wherever the segments come from."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from mlxk.cli.input.jobs import Job
from mlxk.cli.sink import Streamed
from mlxk.cli.transcript_files import Folder, cues, plain_text
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.speech.transcript import Segment, SpeechOptions, TranscriptDelta, TranscriptEnd
from mlxk.operations.transcribe import Transcribes
from mlxk.output.progress import Bar
from mlxk.output.subtitles import Subtitles
from mlxk.output.wording import printable


@dataclass(frozen=True)
class _Result:
    id: Any
    model: str
    hash: str | None
    text: str
    input: dict[str, Any]
    file: str | None
    language: str | None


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
    words: list[Any] | None = None


def _brief(segment: Segment) -> dict[str, Any]:
    fields: dict[str, Any] = {"start": segment.start, "end": segment.end}
    fields["text"] = segment.text.strip()
    if segment.words is not None:
        fields["words"] = [replace(word, word=word.word.strip()) for word in segment.words]
    return fields


@dataclass(frozen=True)
class TranscriptWriter:
    """Takes one job after another through `transcriber`, into the form that the flags ask for."""

    transcriber: Transcribes
    args: Namespace
    folder: Folder | None

    def outcomes(
        self, job: Job, file: str | None, audio: IO[bytes], options: SpeechOptions
    ) -> Iterator[Any]:
        """The job's results, and last its error, if it fails."""
        try:
            yield from self._results(job, file, audio, options)
        except Exception as error:
            yield job.blame(error).about(file=file)

    def _results(
        self, job: Job, file: str | None, audio: IO[bytes], options: SpeechOptions
    ) -> Iterator[Any]:
        model = self.transcriber
        about = {"id": job.id, "model": model.name, "hash": model.hash, "file": file}
        about["input"] = job.remaining("file")
        subtitles = Subtitles(self.args.format) if self.args.form == "raw" else None
        header = subtitles.header() if subtitles else ""
        kept: list[Segment] = []
        for step in self._steps(file, audio, options):
            if isinstance(step, TranscriptEnd):
                yield from self._ending(about | {"language": step.language}, kept, step)
            elif subtitles:
                Bar.make_room()
                self.args.stdout.write((header + cues(subtitles, step.segments)).encode())
                header = ""
            elif self.args.segments:
                for segment in step.segments:
                    yield SegmentResult(**about, language=step.language, **_brief(segment))
            elif step.segments:
                if not self.folder:
                    text = "".join(segment.text for segment in step.segments)
                    yield Streamed(text if kept else text.lstrip())
                kept += step.segments

    def _ending(
        self, about: dict[str, Any], kept: list[Segment], end: TranscriptEnd
    ) -> Iterator[Any]:
        for warning in end.warnings:
            notices.warning(f"{about['file'] or 'stdin'}: {warning}")
        if not self.args.segments:
            yield Transcript(
                **about,
                text=plain_text(kept),
                duration=end.duration,
                segments=[_brief(segment) for segment in kept],
                output=self.folder.write(about["file"], kept) if self.folder else None,
                warnings=end.warnings or None,
            )

    def _steps(
        self, file: str | None, audio: IO[bytes], options: SpeechOptions
    ) -> Iterator[TranscriptDelta | TranscriptEnd]:
        """With a progress bar, unless the text itself is appearing on the terminal."""
        args, done = self.args, 0
        flowing = (
            args.form == "human" and args.stdout.isatty() and not (args.segments or self.folder)
        )
        steps = self.transcriber.transcribe(audio, options)
        bar = Bar(printable(Path(file or "stdin").name), "s", wanted=not flowing)
        with contextlib.closing(steps), bar:
            try:
                for number, step in enumerate(steps):
                    if isinstance(step, TranscriptDelta):
                        if not number and step.expected_duration:
                            bar.expect(round(step.expected_duration))
                        bar.advance(round(step.position) - done)
                        done = round(step.position)
                    yield step
            except Failure as failure:
                message = f"{file or 'stdin'}: {failure.message}"
                raise Failure(failure.type, message, **failure.details) from failure
