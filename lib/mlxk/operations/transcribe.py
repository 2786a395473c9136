"""Chooses the default speech model, and renders and saves transcripts as text or subtitles."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.disk import replace_file
from mlxk.core.progress import notices
from mlxk.engine.speech.transcript import Segment
from mlxk.output.envelope import encode
from mlxk.output.subtitles import Subtitles, Timed
from mlxk.output.wording import printable

_NO_LETTER = re.compile(r"[\W\d]+")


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
    """Saves the transcripts of one run in `folder`, or without one beside each recording.

    Even with `overwrite`, none replaces a recording or another transcript of the run.
    """

    def __init__(self, folder: str | None, formats: Sequence[str], *, overwrite: bool) -> None:
        self._folder, self._formats, self._overwrite = folder, formats, overwrite
        self._owners: dict[tuple[int, int], str] = {}
        """The recording that each file of this run belongs to, by device and inode."""
        self._resume_file = ""
        self._earlier: dict[tuple[int, int], str] = {}
        self._unplaced: dict[str, str] = {}
        """By a transcript's name, its recording, if one of the two is not found from here."""
        self._kept: dict[str | None, set[Path]] = {}
        if folder:
            if os.path.isfile(folder):
                raise Failure("io_error", f"{folder} is a file, and not a folder", file=folder)
            Path(folder).mkdir(parents=True, exist_ok=True)

    def adopt(self, resume_file: str, earlier: Mapping[str, str]) -> None:
        """Take the files of a resumed run for this run's, wherever their jobs now stand."""
        self._resume_file = os.path.realpath(resume_file)
        for transcript, recording in earlier.items():
            if os.path.lexists(transcript) and os.path.exists(recording):
                self._earlier[_inode(Path(transcript))] = recording
            else:
                self._unplaced[os.path.basename(transcript)] = recording

    def resume(self, file: str | None, written: Sequence[object], text: str) -> bool:
        """Keep the files that an earlier run has `written`, and return whether none is missing."""
        self.keep(file, written, text)
        if is_whole := len(self._kept[file]) == len(self._formats):
            del self._kept[file]
        return is_whole

    def keep(self, file: str | None, written: Sequence[object], text: str) -> None:
        """Spare these files of the recording when it is heard again. They were given `text`."""
        # A record holds a name that is not UTF-8 only roughly, so names are compared as there.
        known = {encode(os.path.abspath(path)) for path in written if isinstance(path, str)}
        targets = self._targets(file)
        kept = [t for t in targets if t.exists() and encode(os.path.abspath(t)) in known]
        kept = [target for target in kept if target.stat().st_size or not text]
        for target in kept:
            self._owners[_inode(target)] = file or "stdin"
        _warn_of_changed(kept, text)
        self._kept.setdefault(file, set()).update(kept)

    def check(self, file: str | None) -> None:
        """Raise `Failure` if the name of one of the recording's transcripts is taken."""
        for target in self._targets(file):
            if not os.path.lexists(target) or target in self._kept.get(file, ()):
                continue
            if other := self._owners.get(_inode(target)) or self._earlier_owner(target, file):
                cause = f"{target} is already the transcript of {other}"
                remedy = "rename one of them, or use another --output-dir"
                if other == file:
                    remedy = "for another track or setting, run again with another --output-dir"
            elif file and target.exists() and target.samefile(file):
                cause, remedy = "its transcript would replace it", "rename it"
            elif os.path.realpath(target) == self._resume_file:
                cause, remedy = "its transcript would replace the --resume file", "rename that"
            elif not self._overwrite:
                cause, remedy = f"{target} exists", "pass --overwrite to replace it"
                if not target.lstat().st_size:
                    cause += " and is empty"
                elif _inode(target) in self._earlier:
                    cause += ", but its result is out of date, since this run or an earlier one"
                    cause += " had another recording, path, model or option"
            else:
                continue
            raise Failure("target_exists", f"{file or 'stdin'}: {cause}; {remedy}", file=file)

    def _earlier_owner(self, target: Path, file: str | None) -> str | None:
        owner = self._earlier.get(_inode(target))
        return None if owner and file and os.path.samefile(owner, file) else owner

    def write(self, file: str | None, segments: list[Segment]) -> list[str]:
        self.check(file)
        targets, kept = self._targets(file), self._kept.pop(file, set())
        for target, format in zip(targets, self._formats, strict=True):
            if target not in kept:
                # A later file may be given its inode.
                if os.path.lexists(target) and not self._earlier.pop(_inode(target), None):
                    self._warn_of_unplaced(target)
                replace_file(target, document(format, segments).encode())
                self._owners[_inode(target)] = file or "stdin"
        return [str(target) for target in targets]

    def _warn_of_unplaced(self, target: Path) -> None:
        if recording := self._unplaced.get(target.name):
            cause = "which is gone or was named from another folder"
            notices.warning(f"{target} is replaced; it may have belonged to {recording}, {cause}")

    def _targets(self, file: str | None) -> list[Path]:
        recording = Path(file or "stdin")
        folder = Path(self._folder) if self._folder else recording.parent
        return [folder / f"{recording.stem}.{format}" for format in self._formats]


def _warn_of_changed(transcripts: list[Path], text: str) -> None:
    if changed := next((path for path in transcripts if not _holds(path, text)), None):
        notices.warning_once(
            f"{changed} has other words than its stored result, as after an edit or another run; "
            "it stays, and if you delete it, it is written again"
        )


def _holds(transcript: Path, text: str) -> bool:
    """Only the letters are compared, since subtitles have times and line breaks among them."""
    written = document(transcript.suffix[1:], [Segment(0, 0, text)])
    found = transcript.read_text("utf-8", "replace") if transcript.is_file() else ""
    return _NO_LETTER.sub("", found) == _NO_LETTER.sub("", written)


def _inode(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino
