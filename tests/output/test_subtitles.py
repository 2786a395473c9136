"""SRT and WebVTT: whatever the times and the text, a strict parser accepts the cues."""

import html
import random
import re
import shutil

import av
import pytest

from mlxk.engine.speech.whisper_segments import split
from mlxk.output.subtitles import Subtitles
from support.sound import silence, speech, write_wav
from support.whisper import scripted_whisper

TIME = r"(\d\d+):([0-5]\d):([0-5]\d)[,.](\d{3})"


def parse(document, format):
    """Start and end in milliseconds, and the lines, of each cue."""
    if format == "vtt":
        assert document.startswith("WEBVTT\n\n")
    *blocks, rest = document.removeprefix("WEBVTT\n\n").split("\n\n")
    assert rest == ""
    cues = []
    for number, block in enumerate(blocks, 1):
        lines = block.split("\n")
        assert format == "vtt" or lines.pop(0) == str(number)
        assert lines[0].count("," if format == "srt" else ".") == 2
        parts = list(map(int, re.fullmatch(f"{TIME} --> {TIME}", lines.pop(0)).groups()))
        start, end = (((h * 60 + m) * 60 + s) * 1000 + ms for h, m, s, ms in (parts[:4], parts[4:]))
        assert (cues[-1][1] if cues else 0) <= start < end
        assert not any("-->" in line for line in lines)
        lines = [html.unescape(line) for line in lines]
        assert 1 <= len(lines) <= 2
        assert all(0 < len(line) <= 42 for line in lines)
        cues.append((start, end, lines))
    return cues


def written(format, *segments):
    subtitles = Subtitles(format)
    return parse(subtitles.header() + "".join(subtitles.cues([s]) for s in segments), format)


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_any_times_and_words_make_valid_cues_and_no_text_is_lost(format):
    chance = random.Random(0)
    words = [
        "a",
        "the",
        "extraordinary",
        "x" * 60,
        "R&D",
        "<i>",
        "naïve,",
        "日本語です。" * 5,
        "\n\n",
    ]
    segments, clock = [], 3590
    for _ in range(60):
        clock += chance.uniform(-1, 3)
        text = " " + " ".join(chance.choices(words, k=chance.randrange(25)))
        segments.append((clock, clock + chance.choice([0, -1, 0.0004, 2, 9]), text))
    cues = written(format, *segments)
    shown = "".join(line for _, _, lines in cues for line in lines)
    assert shown.replace(" ", "") == "".join("".join(text.split()) for _, _, text in segments)
    assert cues[-1][0] > 3_600_000


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_text_cannot_start_a_cue_or_drive_a_terminal(format):
    ((_, _, lines),) = written(format, (0, 2, " a\n\n2\n0:01 ---> b\x1b[2J"))
    assert "\x1b" not in "".join(lines)


def test_a_long_segment_is_shared_out_evenly():
    cues = written("srt", (10, 20, " word" * 34))
    assert [len(" ".join(lines).split()) for _, _, lines in cues] == [12, 12, 10]
    assert (cues[0][0], cues[-1][1]) == (10_000, 20_000)


def test_wide_letters_count_twice():
    cues = written("srt", (0, 6, "今日は天気がいいです。" * 6))
    assert max(len(line) for _, _, lines in cues for line in lines) <= 21


def test_any_tokens_give_ordered_pieces_inside_the_audio():
    chance, times = random.Random(0), 10
    for _ in range(2000):
        tokens = [chance.choice([1, times + 50 * chance.randrange(31)]) for _ in range(12)]
        seconds = chance.choice([0.2, 7.3, 30])
        pieces, resume = split(tokens, times, seconds, complete=seconds < 30)
        edges = [0, *(time for piece in pieces for time in (piece.start, piece.end)), resume]
        assert edges == sorted(edges)
        assert all(piece.start < piece.end and piece.tokens for piece in pieces)
        assert min(1, seconds) <= resume <= seconds


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_ffmpeg_reads_back_what_the_tool_writes(mlxk, format):
    model = scripted_whisper(mlxk.home / "model")
    write_wav(mlxk.home / "a.wav", speech(3.6), silence(26), speech(2.4))
    ran = mlxk("transcribe", "-m", model, "--format", format, "a.wav")
    assert (ran.status, ran.stderr) == (0, "")
    cues = parse(ran.text, format)
    assert cues == [
        (0, 1500, ["Hello there."]),
        (1520, 3000, ["Goodbye!"]),
        (29_000, 30_500, ["Hello there."]),
        (30_520, 32_000, ["Goodbye!"]),
    ]
    path = mlxk.home / f"a.{format}"
    path.write_bytes(ran.stdout)
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux() if packet.size]
        assert [(p.pts, p.pts + p.duration, [bytes(p).decode()]) for p in packets] == cues
    if shutil.which("ffmpeg"):
        copy = mlxk.run(["ffmpeg", "-v", "warning", "-i", path, "-f", "srt", "-"])
        assert (parse(copy.text, "srt"), copy.stderr) == (cues, "")
