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


def write_wav(path, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file, wave.open(file, "wb") as clip:
        clip.setparams((1, 2, RATE, 0, "NONE", ""))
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
