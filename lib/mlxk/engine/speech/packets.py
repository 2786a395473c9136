"""Decodes the packets of one audio track, and keeps count of what could not be decoded."""

import re
import threading
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from mlxk.engine.speech.framing import tag_size

SLACK = 0.3
"""The number of seconds by which the times that a file states may be off."""

_PADDING = 3000
"""An MP3 may end in two frames of up to 1,441 bytes that give no samples."""
_ENDS_WITH_SOUND = dict.fromkeys(("mp3", "aac", "ac3", "eac3", "flac", "flv", "tta", "wv"), 8192)
_ENDS_WITH_SOUND |= dict.fromkeys(("mpeg", "ogg"), 131_072)
"""The formats without an index at their end, and the bytes that may follow their last packet."""
_STARTS_WITH_SOUND = dict.fromkeys(("mp3", "aac", "ac3", "eac3"), _PADDING)
_STARTS_WITH_SOUND |= dict.fromkeys(("mpeg", "mpegts"), 8192)
"""The formats without a header, and the bytes that may come before their first packet."""
_FIRST_FRAME_SECONDS = 0.05
_GAINS_STREAMS = ("mpegts", "mpeg", "flv", "ogg")
_LOG_LEVEL = threading.Lock()


class PacketReader:
    """`reached` is the last time in any track, and `lost` counts the parts that were damaged."""

    def __init__(self, container: InputContainer, audio: av.AudioStream) -> None:
        self.reached = self.video_seconds = 0.0
        self.lost = 0
        self.has_late_track = self.is_overdriven = False
        self._container, self._audio = container, audio
        self._leeway = _ENDS_WITH_SOUND.get(container.format.name)
        self._good_start: int | None = None
        self._good_end = 0
        self._rate, self._heard_until = 0, 0.0

    def frames(self) -> Iterator[av.AudioFrame]:
        video, failed = next(iter(self._container.streams.video), None), list[float]()
        try:
            for packet in self._container.demux():
                length = float((packet.duration or 0) * (packet.time_base or 0))
                if packet.pts is not None and packet.stream.type != "data":
                    self.reached = max(self.reached, packet.pts * packet.time_base + length)
                    self.video_seconds += length if packet.stream is video else 0
                is_ours = packet.stream.index == self._audio.index
                try:
                    frames = packet.decode() if is_ours else []
                except av.FFmpegError:
                    failed.append(length)
                    continue
                if packet.size and (frames or not is_ours):
                    size = min(packet.size, _most_bytes(frames)) if frames else packet.size
                    self._good_end = max(self._good_end, (packet.pos or 0) + size)
                    if self._good_start is None:
                        self._good_start = packet.pos
                if packet.size and frames:
                    self.is_overdriven |= any(map(_is_overdriven, frames))
                    self.lost += len(failed) + any(map(_lacks_numbers, frames))
                    failed.clear()
                if frames and (last := frames[-1]).time is not None:
                    self._rate = last.sample_rate
                    self._heard_until = last.time + last.samples / last.sample_rate
                yield from frames
        except av.FFmpegError:
            self.lost += 1
        except IndexError:  # PyAV may raise this at the end, for a stream that it did not see open.
            self.has_late_track = True
        if self._container.format.name in _GAINS_STREAMS:
            self.has_late_track |= _stream_count(self._container) > len(self._container.streams)
        # In a bare stream, what fails at the end may be a tag; `unread_bytes` tells them apart.
        if not self._leeway and sum(failed) > SLACK:
            self.lost += len(failed)

    def lost_start(self, head: bytes) -> str:
        """Say how much FFmpeg passed over to find the first packet, if that is unusual."""
        name, tag_bytes = self._container.format.name, tag_size(head)
        seconds = (self._container.start_time or 0) / av.time_base
        if name in ("flac", "ogg") and seconds > _FIRST_FRAME_SECONDS:
            return f"{seconds:.1f} s"
        if head.startswith((b"ID3", b"APETAGEX"), tag_bytes):  # Some taggers add a second tag.
            return ""
        skipped = (self._good_start or 0) - tag_bytes
        return f"{skipped} bytes" if skipped > _STARTS_WITH_SOUND.get(name, skipped) else ""

    def seconds_short_of(self, granule: int) -> float:
        """How long before the end that an Ogg's last page states the sound ended.

        FFmpeg counts on through the last page, so its times hide a loss of the pages before it.
        """
        streams = self._container.streams
        has_film = any(not s.disposition & Disposition.attached_pic for s in streams.video)
        if granule <= 0 or not self._rate or has_film or len(streams.audio) > 1:
            return 0.0  # The last page may be another track's.
        return granule / self._rate - self._heard_until

    def stops_before(self, stated_size: int) -> bool:
        """Whether the good packets of a bare stream end before the size that it states."""
        return bool(self._leeway) and self._good_end < stated_size - _PADDING

    def unread_bytes(self, size: int) -> int:
        """Count what follows the last good packet, in a file of this size without its tags."""
        left = size - self._good_end
        return left if self._leeway and left > self._leeway else 0


def _stream_count(container: InputContainer) -> int:
    """Only FFmpeg's own description of a file, which it gives as a log, has its late streams."""
    with _LOG_LEVEL:
        av.logging.set_level(av.logging.INFO)
        try:
            return len(set(re.findall(r"(?m)^ +Stream #0:(\d+)", container.dumps_format())))
        finally:
            av.logging.set_level(None)


def _most_bytes(frames: list[av.AudioFrame]) -> int:
    """No codec needs more for these frames. FLAC's last packet also takes in whatever follows."""
    return 4096 + sum(4 * frame.samples * frame.layout.nb_channels for frame in frames)


def _lacks_numbers(frame: av.AudioFrame) -> bool:
    """Floating-point samples can be NaN, which conversion turns into silence."""
    return frame.format.name in ("flt", "dbl") and not np.isfinite(frame.to_ndarray()).all()


def _is_overdriven(frame: av.AudioFrame) -> bool:
    """Floating-point samples can lie beyond full scale, where conversion flattens them."""
    return frame.format.name in ("flt", "dbl") and np.median(np.abs(frame.to_ndarray())) > 1
