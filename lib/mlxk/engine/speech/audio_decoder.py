"""Decodes any audio or video to mono samples, a little at a time, through PyAV."""

import contextlib
import io
from collections.abc import Generator, Iterator
from typing import IO

import av
import numpy as np
from av.container import InputContainer

from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.speech.audio_source import AudioSource
from mlxk.engine.speech.coverage import places
from mlxk.engine.speech.endings import bad_ending
from mlxk.engine.speech.framing import has_unknown_length, is_unfinished
from mlxk.engine.speech.overlaps import LOST_IN_THE_MIX, Overlaps
from mlxk.engine.speech.packets import SLACK, PacketReader
from mlxk.engine.speech.resampling import Pcm, to_mono
from mlxk.engine.speech.transcript import RATE, SpeechOptions
from mlxk.engine.speech.voice_activity import Samples

_MAX_GAP = 3600
_MAX_DROPOUT = 10
"""In a format whose clock may jump, FFmpeg too takes a longer gap than this for a jump."""
_LATE_START = "it is damaged there, or was cut from a stream; times leave that part out"
_NO_PROBING = {"probesize": "32", "analyzeduration": "1"}
"""Without these options, FFmpeg waits for seconds of a live stream before it decodes any."""


def decode_audio(data: bytes, rate: int = RATE, max_seconds: float = 1800) -> Samples:
    """Decode a whole recording to mono samples between -1 and 1. Messages call it "it"."""
    pcm, decoder = bytearray(), AudioDecoder(io.BytesIO(data), SpeechOptions())
    with contextlib.closing(decoder.chunks(rate)) as chunks:
        for chunk in chunks:
            pcm += chunk.tobytes()
            if len(pcm) > 2 * rate * max_seconds:
                message = f"it is longer than {max_seconds:g} s; cut it, or use mlxk-transcribe"
                raise Failure("invalid_input", message)
    for warning in decoder.warnings:  # Some of the sound was lost.
        if not warning.endswith((_LATE_START, LOST_IN_THE_MIX)):
            raise Failure("invalid_input", warning)
        notices.warning(f"a recording: {warning}")
    return as_samples(pcm)


def as_samples(pcm: bytes | bytearray) -> Samples:
    samples: Samples = np.divide(np.frombuffer(pcm, np.int16), 32768, dtype=np.float32)
    return samples


def _open(reader: object, format: str | None = None, **options: str) -> InputContainer:
    # No protocol is called "none", so no playlist or reference in a file can open anything.
    options["protocol_whitelist"] = "none"
    return av.open(reader, "r", format, container_options=options, metadata_errors="replace")


def _container(source: AudioSource, reader: object, raw_rate: int | None) -> InputContainer:
    if raw_rate:
        return _open(reader, "s16le", sample_rate=str(raw_rate), **_NO_PROBING)
    options = {"ignore_length": "1"} if has_unknown_length(source.head) else {}
    try:
        return _open(reader, **options, **(_NO_PROBING if source.is_pcm_wav() else {}))
    except av.FFmpegError as error:
        cause = "it is no audio or video that FFmpeg knows, or its start is damaged"
        if source.head[4:8] == b"ftyp":
            cause = "it is MP4 without its index, so it was cut off or damaged; get the whole file"
        else:
            cause += "; for samples without a header, say --raw-rate"
        raise Failure("invalid_input", cause) from error


class AudioDecoder:
    """`expected` is the likely length in seconds. `warnings` are complete after the last chunk."""

    def __init__(self, file: IO[bytes], options: SpeechOptions) -> None:
        self.expected: float | None = None
        self.warnings: list[str] = []
        self.track_number, self.unchosen_tracks = 1, 0
        """How many audio tracks were left out that fit the user's choice just as well."""
        self._file, self._track, self._raw_rate = file, options.audio_track, options.raw_rate
        self._whole_seconds = 0.0

    def chunks(self, rate: int = RATE) -> Generator[Pcm, None, None]:
        source = AudioSource(self._file, is_raw=bool(self._raw_rate))
        if source.is_file and not source.is_raw:
            with source.rewound() as file, contextlib.suppress(av.FFmpegError), _open(file) as peek:
                self.expected = peek.duration / av.time_base if peek.duration else None
        with source.reader() as reader, _container(source, reader, self._raw_rate) as container:
            stream, self.unchosen_tracks = _audio_stream(container, self._track)
            self.track_number = container.streams.audio.index(stream) + 1
            packets, overlaps, length = PacketReader(container, stream), Overlaps(rate), 0
            for chunk in to_mono(self._with_gaps(container, packets), rate, overlaps.listen):
                length += len(chunk)
                yield chunk
            stated = 0 if is_unfinished(source.head) else (container.duration or 0) / av.time_base
            if container.format.name in ("asf", "avi") and source.is_cut_off():
                stated = 0  # FFmpeg scales their length down to the bytes that are there.
            lost_start = packets.lost_start(source.head)
        if not length:
            raise Failure("invalid_input", "it holds no sound that can be decoded")
        if lost_start:
            self.warnings.append(f"its first {lost_start} gave no sound; {_LATE_START}")
        self.warnings += overlaps.warnings()
        if packets.is_overdriven:
            self.warnings.append("its samples lie far beyond full scale, so sound was clipped away")
        if packets.has_late_track:
            cause = "a track that begins in the middle of the file was not heard"
            self.warnings.append(f"{cause}; if files were joined, give each by itself")
        if ending := bad_ending(source, packets, length / rate, stated):
            self.warnings.append(ending)
        if packets.lost:
            cause = "it is damaged, or was joined from unlike files"
            skipped = f"unreadable parts were skipped ({packets.lost})"
            place = f"the first at {min(self._whole_seconds, length / rate):.1f} s"
            is_last = self._whole_seconds > length / rate - SLACK
            effect = "whatever follows is missing" if is_last else "words may be missing"
            self.warnings.append(f"{cause}; {skipped}, {place}, so {effect}")

    def _with_gaps(
        self, container: InputContainer, packets: PacketReader
    ) -> Iterator[av.AudioFrame | float]:
        """Yield the frames, and the seconds of each dropout, so that times keep to the picture."""
        origin, elapsed = (container.start_time or 0) / av.time_base, 0.0
        may_jump = av.format.Flags.ts_discont.value & container.format.flags
        jumps, gaps, rates = [], [], set()
        for number, frame in enumerate(packets.frames()):
            rates.add(frame.sample_rate)
            # A bare stream states no times, and FFmpeg counts them at its first sample rate.
            is_miscounted = len(rates) > 1 and container.format.name == "aac"
            gap = 0.0 if frame.time is None or is_miscounted else frame.time - origin - elapsed
            limit: float = _MAX_GAP
            if may_jump and number:  # If the picture ran on meanwhile, it was a dropout.
                limit = _MAX_DROPOUT + max(0, packets.video_seconds - elapsed)
            if SLACK < gap < limit:
                yield gap
                gaps += [(elapsed, elapsed + gap)] * bool(number)  # Sound may start late.
                elapsed += gap
            elif gap >= limit or (may_jump and gap < -SLACK):
                origin += gap
                jumps += [f"its clock jumps by {gap:.0f} s after {elapsed:.1f} s"] * (gap > 0)
            elapsed += frame.samples / frame.sample_rate
            if not packets.lost:
                self._whole_seconds = elapsed
            yield frame
        if gaps and not packets.lost:  # Most formats pass over damage without a word.
            cause = "the file is damaged there, or the recorder paused"
            self.warnings.append(f"its sound is missing {places(gaps)}; {cause}")
        if jumps:
            effect = f"sound may be missing there, and times leave out such jumps ({len(jumps)})"
            self.warnings.append(f"{jumps[0]}; {effect}")


def _audio_stream(container: InputContainer, track: str | None) -> tuple[av.AudioStream, int]:
    """Find the track with this number or language, or the default one, and count its rivals."""
    streams = matches = list(container.streams.audio)
    if not streams:
        raise Failure("invalid_input", "it has no audio track")
    found = container.streams.best("audio") or streams[0]
    if track is not None:
        names = [(str(n), (stream.language or "").lower()) for n, stream in enumerate(streams, 1)]
        matches = [s for s, both in zip(streams, names, strict=True) if track.lower() in both]
        if not matches:
            listed = ", ".join(f"{n} ({tag:.20})" if tag else n for n, tag in names)
            raise Failure("invalid_input", f"it has no audio track {track}, only {listed}")
        found = matches[0]
    if found.codec_context is None:
        raise Failure("invalid_input", "it has an audio track for which FFmpeg has no decoder")
    return found, len(matches) - 1
