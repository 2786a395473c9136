"""Transcripts as text and subtitle documents, and the folder that --output-dir keeps them in."""

import contextlib
import os
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.engine.speech.transcript import Segment
from mlxk.operations.transcribe import save
from mlxk.output.subtitles import Subtitles, Timed
from mlxk.output.wording import printable


def plain_text(segments: list[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def cues(subtitles: Subtitles, segments: list[Segment]) -> str:
    return "".join(subtitles.cues(_parts(segment)) for segment in segments)


def _parts(segment: Segment) -> list[Timed]:
    """Cues follow the words' own times where there are any."""
    words = [(word.start, word.end, word.word) for word in segment.words or ()]
    return words or [(segment.start, segment.end, segment.text)]


def document(format: str, segments: list[Segment]) -> str:
    """A whole file in `format`: txt, srt or vtt."""
    if format == "txt":
        return printable(plain_text(segments)) + "\n"
    subtitles = Subtitles(format)
    return subtitles.header() + cues(subtitles, segments)


class Folder:
    """--output-dir. No transcript of this run replaces another, however their names differ."""

    def __init__(self, path: str, format: str, overwrite: bool) -> None:
        self._path, self._format, self._overwrite = Path(path), format, overwrite
        self._sources: dict[tuple[int, int], str] = {}
        self._path.mkdir(parents=True, exist_ok=True)

    def _target(self, file: str | None) -> Path:
        return self._path / f"{Path(file or 'stdin').stem}.{self._format}"

    def check(self, file: str | None) -> None:
        if not os.path.lexists(target := self._target(file)):
            return
        status = target.lstat()
        if other := self._sources.get((status.st_dev, status.st_ino)):
            cause = f"{target} is already the transcript of {other}"
            remedy = "rename one of them, or use another --output-dir"
        elif not self._overwrite:
            cause, remedy = f"{target} exists", "pass --overwrite to replace it"
        else:
            return
        raise Failure("target_exists", f"{file or 'stdin'}: {cause}; {remedy}", file=file)

    def claim(self, file: str | None) -> None:
        with contextlib.suppress(FileNotFoundError):
            status = self._target(file).lstat()
            self._sources[status.st_dev, status.st_ino] = file or "stdin"

    def write(self, file: str | None, segments: list[Segment]) -> str:
        self.check(file)
        save(self._target(file), document(self._format, segments))
        self.claim(file)
        return str(self._target(file))
