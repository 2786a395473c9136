"""Any audio or video as 16 kHz mono samples, a little at a time, through PyAV."""

import contextlib
from collections.abc import Generator, Iterator
from typing import IO, Any

import av
import numpy as np

from mlxk.core.errors import Failure
from mlxk.engine.speech.audio_source import AudioSource
from mlxk.engine.speech.transcript import RATE

_SLACK = 0.3
"""Seconds by which a sound file's own figures may be off."""
_LONGEST_GAP = 3600


def _open(reader: Any, **options: str) -> Any:
    # No protocol is called "none", so no playlist or reference in a file can open anything.
    options["protocol_whitelist"] = "none"
    return av.open(reader, "r", container_options=options, metadata_errors="replace")


class AudioDecoder:
    """`expected` is the likely length in seconds. `warnings` are complete after the last chunk."""

    def __init__(self, file: IO[bytes]) -> None:
        self.expected: float | None = None
        self.warnings: list[str] = []
        self._file = file
        self._reached = 0.0
        self._lost = 0

    def chunks(self) -> Generator[Any, None, None]:
        """Arrays of int16."""
        source = AudioSource(self._file)
        if source.is_file:
            with source.rewound() as file, contextlib.suppress(av.FFmpegError), _open(file) as peek:
                self.expected = peek.duration / av.time_base if peek.duration else None
        endless = source.has_unknown_length()
        with source.reader() as reader, self._container(source, reader, endless) as container:
            length = 0
            for chunk in _resampled(_on_time(container, self._frames(container))):
                length += len(chunk)
                yield chunk
            promised = 0 if endless else (container.duration or 0) / av.time_base
        if not length:
            raise Failure("invalid_input", "it holds no sound that can be decoded")
        ends = f"it is cut off after {length / RATE:.1f} s"
        if self._reached < promised - _SLACK:
            self.warnings.append(f"{ends} of {promised:.1f} s")
        elif source.is_cut_off():
            self.warnings.append(ends)
        if self._lost:
            self.warnings.append(f"it is damaged; unreadable parts were skipped ({self._lost})")

    def _container(self, source: AudioSource, reader: Any, endless: bool) -> Any:
        try:
            container = _open(reader, **({"ignore_length": "1"} if endless else {}))
        except av.FFmpegError as error:
            cause = "it is no audio or video that FFmpeg knows, or its start is damaged"
            if source.head[4:8] == b"ftyp":
                cause = "it is MP4 without its index, so it was cut off; get the whole file"
            raise Failure("invalid_input", cause) from error
        if not container.streams.audio:
            container.close()
            raise Failure("invalid_input", "it has no audio track")
        return container

    def _frames(self, container: Any) -> Iterator[Any]:
        audio = container.streams.best("audio") or container.streams.audio[0]
        if audio.codec_context is None:
            raise Failure("invalid_input", "FFmpeg has no decoder for its audio track")
        failures = 0
        try:
            for packet in container.demux():
                if packet.pts is not None and packet.stream.type != "data":
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached = max(self._reached, end)
                if packet.stream.index != audio.index:
                    continue
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    failures += 1
                    continue
                if frames and packet.size:  # what fails before the end is sound, not a tag
                    self._lost, failures = self._lost + failures, 0
                yield from frames
        except av.FFmpegError:
            self._lost += 1


def _on_time(container: Any, frames: Iterator[Any]) -> Iterator[Any]:
    """Frames, and a number of seconds for each gap, so that subtitles keep to the picture."""
    clock = (container.start_time or 0) / av.time_base
    may_jump = av.format.Flags.ts_discont.value & container.format.flags
    for number, frame in enumerate(frames):
        gap = 0 if frame.time is None else frame.time - clock
        if _SLACK < gap < _LONGEST_GAP and not (may_jump and number):
            yield gap
            clock += gap
        clock += frame.samples / frame.sample_rate
        yield frame


def _resampled(frames: Iterator[Any]) -> Iterator[Any]:
    resampler, form = av.AudioResampler(), None
    for frame in frames:
        if isinstance(frame, float):
            for start in range(0, length := round(frame * RATE), RATE):
                yield np.zeros(min(RATE, length - start), np.int16)
            continue
        if form != (current := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from _mono(resampler.resample(None))  # joined files and broadcasts change form
            # FFmpeg knows how to mix down the usual layouts. Other channels count alike.
            layout = "mono" if frame.layout.nb_channels <= 2 or _is_usual(frame) else None
            resampler, form = av.AudioResampler("s16", layout, RATE, threads=1), current
        frame.pts = None
        yield from _mono(resampler.resample(frame))
    yield from _mono(resampler.resample(None))


def _is_usual(frame: Any) -> bool:
    return str(frame.layout.name).startswith(("5.", "6.1", "7.1"))


def _mono(frames: list[Any]) -> Iterator[Any]:
    for frame in filter(None, frames):
        channels = frame.to_ndarray().reshape(frame.samples, -1)
        yield channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1).astype(np.int16)
