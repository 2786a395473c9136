"""mlxk-transcribe with whisper-tiny, beside stock mlx-audio and faster-whisper.

BENCH_AUDIO names a clip of about 14 s. Without it, one is made from the tests' synthetic speech.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path

from bench.peers import LARGE
from bench.timing import PEERS, cost, race, report, timed
from support import real_models
from support.sound import silence, speech, write_wav
from support.whisper import scripted_whisper

OURS = ["mlxk-transcribe", "-m", real_models.WHISPER]
OTHERS = ("facebook/wav2vec2-base-960h", "nvidia/parakeet-ctc-0.6b")

# Its command assumes English, so the function is called: both sides detect the language.
_MLX_AUDIO = """
import sys
from mlx_audio.stt import load
print(load(sys.argv[1]).generate(sys.argv[2]).text)
"""
_CONVERT = """
import sys
from ctranslate2.converters import TransformersConverter
TransformersConverter(sys.argv[1], copy_files=["tokenizer.json"]).convert(sys.argv[2])
"""
# Greedy and in float32, like ours.
_FASTER_WHISPER = """
import json, os, sys
from faster_whisper import WhisperModel
model = WhisperModel(sys.argv[1], "cpu", compute_type="float32", cpu_threads=os.cpu_count())
for line in sys.stdin:
    segments, _ = model.transcribe(line.strip(), beam_size=1)
    print(json.dumps({"data": {"text": "".join(s.text for s in segments)}}), flush=True)
"""


def run(shell):
    if named := os.environ.get("BENCH_AUDIO"):
        clip = Path(named).resolve()
    else:
        clip = write_wav(shell.home / "clip.wav", speech(), silence(3.5), speech(), silence(1.7))
    whole_process(shell, clip)
    model_loaded(shell, clip)
    peak_memory(shell)
    other_families(shell, clip)


def whole_process(shell, clip):
    def seconds(*command):
        done = cost(shell, command)
        assert done.stdout.strip()
        return done.seconds

    stock = [sys.executable, "-c", _MLX_AUDIO, real_models.folder(real_models.WHISPER), clip]
    times = race({"ours": partial(seconds, *OURS, "--text", clip)})
    times["stock"] = seconds(*stock)  # once, since it takes minutes
    job = f"whisper-tiny, {clip.name}, whole process"
    report(job, times["ours"], "mlx-audio", times["stock"])


def model_loaded(shell, clip):
    if not PEERS or shell.run([PEERS, "-c", "import faster_whisper"]).status:
        print("faster-whisper is skipped: BENCH_PEERS names no Python that has it")
        return
    converted = shell.home / "ctranslate2"
    cost(shell, [PEERS, "-c", _CONVERT, real_models.folder(real_models.WHISPER), converted])
    commands = {
        "ours": [*OURS, "--input", "lines"],
        "peer": [PEERS, "-c", _FASTER_WHISPER, converted],
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": shell.env}

    def ask(process):
        print(clip, file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["data"]["text"]

    with ExitStack() as stack:
        asks = {
            name: partial(timed, partial(ask, stack.enter_context(subprocess.Popen(line, **pipes))))
            for name, line in commands.items()
        }
        race(asks, rounds=1)  # loads the models
        times = race(asks)
    job = f"whisper-tiny, {clip.name}, model loaded"
    report(job, times["ours"], "faster-whisper", times["peer"])


def other_families(shell, clip):
    """Real models of mlx-audio's families must hear most of the words that whisper-tiny hears."""

    def transcribe(model, home):
        command = ["mlxk-transcribe", "-m", model, "--text", clip]
        done = cost(shell, command, env={"HF_HOME": real_models.fetch([model], home)})
        return done, re.findall(r"[a-z']+", done.stdout.decode().lower())

    whisper, wanted = transcribe(real_models.WHISPER, real_models.HOME)
    for name in OTHERS:
        done, words = transcribe(name, LARGE)
        assert SequenceMatcher(None, wanted, words).ratio() > 0.6, words
        report(f"{name}, whole process", done.seconds, "whisper-tiny", whisper.seconds)
        megabytes = done.peak_bytes / 1e6, whisper.peak_bytes / 1e6
        report(f"{name}, peak memory", megabytes[0], "whisper-tiny", megabytes[1], "MB")


def peak_memory(shell):
    """A very small model, so that what the audio costs is not hidden behind the weights."""
    model = scripted_whisper(shell.home / "small")
    peaks = {}
    for minutes in (2, 20):
        clip = write_wav(shell.home / "long.wav", speech(minutes * 60))
        done = cost(shell, ["mlxk-transcribe", "-m", model, clip])
        assert json.loads(done.stdout)["data"]["duration"] == minutes * 60
        peaks[minutes] = done.peak_bytes / 1e6
    report("peak memory, 20 minutes of audio", peaks[20], "2 minutes", peaks[2], "MB")
