"""Recordings for tests, written with FFmpeg's libraries, so that no program is needed."""

import wave

import av
import numpy as np

from mlxk.core.models.folder import open_folder
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from mlxk.engine.scheduler import stream
from mlxk.engine.speech.transcript import SpeechOptions, SpeechRequest
from support.commands import SPEECH

RATE = 16_000


def engine_for(folder, **options):
    return load_engine(open_folder(folder), EngineOptions(**options))


def events(engine, path, options=None):
    """Transcribe a file in this process, and return the deltas and the end."""
    with open(path, "rb") as audio:
        return list(stream(engine, SpeechRequest(audio, options or SpeechOptions())))


def speech(seconds=None):
    """The samples of the test clip, repeated or cut to `seconds`."""
    with wave.open(str(SPEECH)) as clip:
        samples = np.frombuffer(clip.readframes(clip.getnframes()), np.int16)
    return samples if seconds is None else np.resize(samples, round(seconds * RATE))


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.int16)


def write_wav(path, *parts, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file, wave.open(file, "wb") as clip:
        clip.setparams((channels, 2, RATE, 0, "NONE", ""))
        clip.writeframes(np.concatenate(parts).astype(np.int16).tobytes())
    return path


def encode(path, samples, codec, rate=RATE, layout="mono", *, video=False, delay=0, **options):
    """The container goes by the name. Without `codec` there is no audio track."""
    with av.open(str(path), "w", options=options) as container:
        picture = video and container.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = codec and container.add_stream(codec, rate=rate, layout=layout)
        if picture:
            for second in range(len(samples) // RATE):
                frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                frame.pts = second
                container.mux(picture.encode(frame))
            container.mux(picture.encode(None))
        if sound:
            frame = av.AudioFrame.from_ndarray(samples[None].copy(), "s16", "mono")
            frame.sample_rate, frame.pts = RATE, delay * RATE
            container.mux(sound.encode(frame))
            container.mux(sound.encode(None))
    return path


def encode_tracks(path, tracks, *, video=False):
    """Write MP2 tracks, each under its language and given as (start in seconds, samples) pairs."""
    with av.open(str(path), "w") as container:
        picture = video and container.add_stream("mpeg2video", rate=25, width=16, height=16)
        packets, seconds = [], 0
        for language, parts in tracks.items():
            sound = container.add_stream("mp2", rate=RATE, layout="mono")
            sound.metadata["language"] = language
            for start, samples in parts:
                for offset in range(0, len(samples) - 1152, 1152):
                    part = samples[None, offset : offset + 1152].copy()
                    frame = av.AudioFrame.from_ndarray(part, "s16", "mono")
                    frame.sample_rate, frame.pts = RATE, offset
                    for packet in sound.encode(frame):
                        packet.pts = packet.dts = start * RATE + offset
                        packets.append(packet)
                seconds = start + len(samples) // RATE
        for number in range(25 * seconds if picture else 0):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = number
            packets += picture.encode(frame)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path
