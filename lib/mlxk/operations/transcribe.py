"""Chooses the default speech model, and renders and saves transcripts as text or subtitles."""

import contextlib
import os
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.engine.speech.transcript import Segment
from mlxk.output.subtitles import Subtitles, Timed
from mlxk.output.wording import printable


def default_model(*, translate: bool = False) -> str:
    """Return the user's choice, or else the best model that runs at a fair speed here."""
    if chosen := os.environ.get("MLXK_TRANSCRIBE_MODEL"):
        return chosen
    from mlxk.engine import device

    if device.on_cpu():
        return "openai/whisper-base"
    return f"mlx-community/whisper-large-v3-{'mlx' if translate else 'turbo'}"


def plain_text(segments: list[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def cues(subtitles: Subtitles, segments: list[Segment]) -> str:
    return "".join(subtitles.cues(_parts(segment)) for segment in segments)


def _parts(segment: Segment) -> list[Timed]:
    """Cues follow the times of the words, where the segment has them."""
    words = [(word.start, word.end, word.word) for word in segment.words or ()]
    return words or [(segment.start, segment.end, segment.text)]


def document(format: str, segments: list[Segment]) -> str:
    """Render a whole transcript as txt, srt or vtt."""
    if format == "txt":
        return printable(plain_text(segments)) + "\n"
    subtitles = Subtitles(format)
    return subtitles.header() + cues(subtitles, segments)


class TranscriptFiles:
    """Saves the transcripts of one run. None of them replaces another, even with `overwrite`."""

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
        replace_file(self._target(file), document(self._format, segments).encode())
        self.claim(file)
        return str(self._target(file))
