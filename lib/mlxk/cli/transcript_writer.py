"""Turns the events of one recording into the output that the flags of mlxk-transcribe ask for."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mlxk.cli.sink import Outcome, Streamed
from mlxk.core.progress import notices
from mlxk.engine.speech.transcript import Segment, TranscriptDelta, TranscriptEnd, Word
from mlxk.operations.transcribe import cues, plain_text
from mlxk.output.envelope import Record
from mlxk.output.progress import Bar
from mlxk.output.subtitles import Subtitles
from mlxk.output.wording import printable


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
    segments: list[Record]
    output: str | None = None
    outputs: list[str] | None = None
    warnings: list[str] | None = None


@dataclass(frozen=True)
class SegmentResult(_Result):
    start: float
    end: float
    words: list[Word] | None = None


class TranscriptWriter:
    """`about` holds the fields that all its records share. `save` writes the files, if any."""

    def __init__(
        self, args: Namespace, about: Record, save: Callable[[list[Segment]], list[str]] | None
    ) -> None:
        self._args, self._about, self._save = args, about, save
        self._name: str = about["file"] or "stdin"
        self._segments: list[Segment] = []
        self._seconds: int | None = None
        self._has_segments = False
        self._subtitles = None
        if args.form == "raw" and args.format != ("txt",):
            self._subtitles = Subtitles(args.format[0])
        # The bar is hidden while the text itself appears on the terminal.
        flows = args.form == "human" and args.stdout.isatty() and not (args.segments or save)
        self._stack = ExitStack()
        bar = Bar(printable(Path(self._name).name), "s", wanted=not flows)
        self._bar = self._stack.enter_context(bar)

    def partial(self, delta: TranscriptDelta) -> Iterator[Outcome]:
        header = self._subtitles.header() if self._subtitles and self._seconds is None else ""
        self._advance(delta)
        self._has_segments |= bool(delta.segments)
        if self._subtitles:
            self._write(header + cues(self._subtitles, delta.segments))
        elif self._args.segments:
            for segment in delta.segments:
                yield SegmentResult(**self._about, language=delta.language, **_fields(segment))
        elif delta.segments:
            text = delta.text if self._segments else delta.text.lstrip()
            self._segments += delta.segments
            if self._args.form == "raw":
                self._write(printable(text))
            elif not self._save:
                yield Streamed(text)

    def final(self, end: TranscriptEnd) -> Iterator[Outcome]:
        if self._args.form == "raw" and not self._subtitles:
            self._write("\n")
        for warning in end.warnings:
            notices.warning(f"{self._name}: {warning}")
        if self._args.segments:
            if self._about["file"] and not self._has_segments:
                older = "an index keeps any older ones of it"
                notices.warning(f"{self._name} has no speech, so it gives no segment; {older}")
            return
        outputs = self._save(self._segments) if self._save else None
        yield Transcript(
            **self._about,
            language=end.language,
            text=plain_text(self._segments),
            duration=end.duration,
            segments=[_fields(segment) for segment in self._segments],
            output=outputs[0] if outputs else None,
            outputs=outputs,
            warnings=end.warnings or None,
        )

    def close(self) -> None:
        self._stack.close()

    def _advance(self, delta: TranscriptDelta) -> None:
        if self._seconds is None and delta.expected_duration:
            self._bar.expect(round(delta.expected_duration))
        self._bar.advance(round(delta.position) - (self._seconds or 0))
        self._seconds = round(delta.position)

    def _write(self, text: str) -> None:
        Bar.make_room()
        self._args.stdout.write(text.encode())


def _fields(segment: Segment) -> Record:
    fields: Record = {"start": segment.start, "end": segment.end, "text": segment.text.strip()}
    if segment.words is not None:
        fields["words"] = [replace(word, word=word.word.strip()) for word in segment.words]
    return fields
