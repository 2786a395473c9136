"""Decoding: every container by path, redirect and pipe, and files that are not what they seem."""

import contextlib
import io
import json
import re
from types import SimpleNamespace

import av
import numpy as np
import pytest

from mlxk.core.errors import Failure
from mlxk.engine.remote.client import Client
from mlxk.engine.remote.endpoints import UrlEndpoint
from mlxk.engine.remote.engine import RemoteEngine
from mlxk.engine.speech.audio_decoder import decode_audio
from mlxk.engine.speech.base import Window
from mlxk.engine.speech.coverage import Coverage
from mlxk.engine.speech.filters import without_bangs
from mlxk.engine.speech.pace import doubtful_pause
from mlxk.engine.speech.packets import PacketReader
from mlxk.engine.speech.recording import Recording
from mlxk.engine.speech.transcript import Segment, SpeechOptions, SpeechRequest, Word
from mlxk.engine.speech.voice_activity import VoiceActivity, leading_noise, loud_sounds
from support.sound import (
    RATE,
    encode,
    encode_tracks,
    engine_for,
    events,
    silence,
    speech,
    write_wav,
)
from support.whisper import scripted_whisper

CONTAINERS = {
    "a.wav": ("pcm_s24le", 44_100, "stereo"),
    "six.wav": ("pcm_f32le", 48_000, "5.1"),
    "four.wav": ("pcm_s16le", 22_050, "quad"),
    "a.au": ("pcm_mulaw", 8_000),
    "a.aiff": ("pcm_s16be", 32_000),
    "a.caf": ("alac", 44_100),
    "a.flac": ("flac", 96_000, "stereo"),
    "a.mp3": ("libmp3lame", 44_100, "stereo"),
    "a.aac": ("aac", 44_100),
    "a.m4a": ("aac", 44_100, "stereo"),
    "a.opus": ("libopus", 48_000),
    "a.webm": ("libopus", 48_000, "stereo"),
    "a.wv": ("wavpack", 44_100),
    "a.ac3": ("ac3", 48_000, "5.1"),
    "video.mp4": ("aac", 48_000),
    "video.mkv": ("flac", 48_000),
    "video.avi": ("libmp3lame", 44_100),
    "video.ts": ("mp2", 48_000),
}


class Pipe:
    """Bytes that arrive a few at a time and cannot be sought in."""

    def __init__(self, path):
        self._data = path.read_bytes()

    def seekable(self):
        return False

    def read(self, size):
        size = min(size, 1001)
        data, self._data = self._data[:size], self._data[size:]
        return data


def decoded(file, **options):
    """All the samples, and the warnings."""
    parts = []
    with Recording(SpeechRequest(file, SpeechOptions(**options))) as recording:
        while len(part := recording.window(sum(map(len, parts)), 30 * RATE)):
            parts.append(part)
    return np.concatenate(parts), recording.decoder.warnings


def both_ways(path, **options):
    with open(path, "rb") as file:
        samples, warnings = decoded(file, **options)
    piped, piped_warnings = decoded(Pipe(path), **options)
    assert np.array_equal(samples, piped)
    assert warnings == piped_warnings
    return samples, warnings


def likeness(samples, original):
    """The correlation at the best offset, since codecs add a delay."""
    original, size = original.astype(float), 2**18
    products = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(original, size).conj())
    return products.max() / np.linalg.norm(samples) / np.linalg.norm(original)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_whisper(tmp_path_factory.mktemp("models") / "whisper")


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_gives_the_speech_from_a_file_and_a_pipe(tmp_path, name):
    path = encode(tmp_path / name, speech(), *CONTAINERS[name], video=name.startswith("video"))
    samples, warnings = both_ways(path)
    assert warnings == []
    assert len(samples) == pytest.approx(len(speech()), abs=RATE / 5)
    assert likeness(samples, speech()) > 0.9


@pytest.mark.parametrize("movflags", ["", "faststart", "frag_keyframe+empty_moov"])
def test_m4a_is_read_wherever_its_index_is(tmp_path, movflags):
    options = {"movflags": movflags} if movflags else {}
    samples, warnings = both_ways(encode(tmp_path / "a.m4a", speech(20), "aac", **options))
    assert (round(len(samples) / RATE), warnings) == (20, [])


def test_minutes_of_m4a_with_the_index_last_by_path_redirect_and_pipe(mlxk, model):
    data = encode(mlxk.home / "a.m4a", speech(130), "alac").read_bytes()
    assert data.index(b"moov") > data.index(b"mdat") + 1_000_000
    script = f"t() {{ mlxk-transcribe -m {model} $1; }}; t a.m4a && t < a.m4a && cat a.m4a | t"
    named, redirected, piped = mlxk.pipeline(script).ok
    assert named | {"file": None, "fingerprint": piped["fingerprint"]} == redirected == piped
    assert (named["duration"], len(named["segments"])) == (130, 10)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_wav_streamed_without_a_length_is_read_to_its_end(tmp_path, length):
    path = write_wav(tmp_path / "a.wav", speech())
    data, size = path.read_bytes(), length.to_bytes(4, "little")
    path.write_bytes(data[:4] + size + data[8:40] + size + data[44:])
    samples, warnings = both_ways(path)
    assert np.array_equal(samples * 32768, speech())
    assert warnings == []
    path.write_bytes(2 * path.read_bytes())
    assert "files were joined" in both_ways(path)[1][0]


@pytest.mark.parametrize(
    "name", ["a.wav", "a.aiff", "a.flac", "a.mp3", "a.opus", "a.webm", "a.m4a", "video.mkv"]
)
def test_a_cut_off_file_gives_what_it_has_and_a_warning(tmp_path, name):
    options = {"movflags": "faststart"} if name == "a.m4a" else {}
    path = encode(tmp_path / name, speech(8), *CONTAINERS[name], video="video" in name, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    samples, warnings = both_ways(path)
    assert 2.5 < len(samples) / RATE < 5
    assert "cut off" in warnings[0]


@pytest.mark.parametrize("start", [bytes(8), b"loud and", b"\x81" * 8])
@pytest.mark.parametrize("fields", [(4, 40), (40,)])
def test_sound_past_a_stale_wav_header_is_told(tmp_path, fields, start):
    path = write_wav(tmp_path / "a.wav", speech(1), np.frombuffer(start, np.int16), speech())
    data, short = bytearray(path.read_bytes()), write_wav(path, speech(1)).read_bytes()
    for place in fields:
        data[place : place + 4] = short[place : place + 4]
    path.write_bytes(data)
    (warning,) = both_ways(path)[1]
    assert re.match(rf"only the 1.0 s .* {len(data) - len(short)} bytes", warning)


@pytest.mark.parametrize("rf64", ["never", "always"])
def test_joined_wavs_are_told(tmp_path, rf64):
    path = encode(tmp_path / "a.wav", speech(), "pcm_s16le", rf64=rf64)
    assert both_ways(path)[1] == []
    path.write_bytes(2 * path.read_bytes())
    assert "files were joined" in both_ways(path)[1][0]


@pytest.mark.parametrize("pad", [b"", b"\0"])
def test_tags_after_a_wav_are_neither_sound_nor_a_fault(tmp_path, pad):
    path, art = write_wav(tmp_path / "a.wav", speech()), np.random.default_rng(0).bytes(1 << 18)
    wav, odd = path.read_bytes(), b"LIST\5\0\0\0INFOx" + pad
    for tags in (
        odd + b"id3 \0\0\4\0" + art,
        b"ID3\4\0\0\0\x10\0\0" + art + b"TAG" + b"x" * 125,
        b"APETAGEX\xd0\7\0\0\0\0\4\0" + bytes(16) + art,
        odd + bytes(5000),
    ):
        path.write_bytes(wav + tags)
        samples, warnings = both_ways(path)
        assert np.array_equal(samples * 32768, speech())
        assert warnings == []


def test_an_mp3_states_its_length_behind_a_large_tag(tmp_path):
    path = encode(tmp_path / "a.mp3", speech(8), "libmp3lame", id3v2_version="0")
    whole = b"ID3\4\0\0\0\4\0\0" + bytes(4 << 14) + path.read_bytes()
    path.write_bytes(whole)
    assert both_ways(path)[1] == []
    path.write_bytes(whole[:-5000])
    assert "cut off" in both_ways(path)[1][0]


def test_damage_in_the_middle_is_skipped_and_told(tmp_path):
    path = encode(tmp_path / "a.m4a", speech(20), "aac")
    data = bytearray(path.read_bytes())
    data[30_000:40_000] = b"\xaa" * 10_000
    path.write_bytes(data)
    samples, (warning,) = both_ways(path)
    assert len(samples) / RATE == pytest.approx(20, abs=0.4)
    place = re.search(r"damaged.* the first at ([\d.]+) s", warning)
    assert float(place[1]) == pytest.approx(20 * 30_000 / len(data), abs=1)


def test_sound_that_starts_after_the_picture_keeps_its_time(tmp_path):
    samples, _ = both_ways(encode(tmp_path / "a.mkv", speech(), "flac", video=True, delay=2))
    assert np.array_equal(samples * 32768, np.concatenate([silence(2), speech()]))


@pytest.mark.parametrize("signs", [(1, -1), (0, 1), (1, 1, -1, -1), (1, -1, 0, 0, 0, 0)])
def test_channels_never_cancel_each_other(tmp_path, signs):
    path = write_wav(tmp_path / "a.wav", np.outer(speech(), signs), channels=len(signs))
    assert likeness(both_ways(path)[0], speech()) > 0.99


@pytest.mark.parametrize("layout", ["2.1", "5.1", "5.1(side)", "6.1", "7.1"])
def test_no_channel_is_dropped(tmp_path, layout):
    count = av.AudioLayout(layout).nb_channels
    path = encode(tmp_path / "a.wav", speech(2), "pcm_s16le", RATE, layout)
    header = path.read_bytes()[: -2 * count * len(speech(2))]
    for alone in np.eye(count, dtype=np.int16):
        path.write_bytes(header + np.outer(speech(2), alone).tobytes())
        assert likeness(both_ways(path)[0], speech(2)) > 0.99


@pytest.mark.parametrize("signs", [(0, 1), (1, 0), (1, 1)])
def test_a_second_speaker_is_heard_while_the_first_would_cancel(tmp_path, signs):
    first, second = speech() / 2, speech()[::-1] / 16
    channels = np.outer(first, (1, -1)) + np.outer(second, signs)
    samples, _ = both_ways(write_wav(tmp_path / "a.wav", channels, channels=2))
    shares = np.linalg.lstsq(np.stack([first, second], 1), samples * 32768)[0]
    assert min(shares) > 0.3


def test_a_quiet_passage_that_cancels_is_heard_after_a_loud_one_that_does_not(tmp_path):
    channels = np.vstack([np.outer(speech(3), (1, 1)), np.outer(speech(2) // 4, (1, -1))])
    samples, _ = both_ways(write_wav(tmp_path / "a.wav", channels, channels=2))
    assert likeness(samples[3 * RATE :], speech(2)) > 0.99


def test_a_shared_hum_does_not_hide_that_channels_cancel(tmp_path):
    hum = 9000 * np.sin(2 * np.pi * 50 / RATE * np.arange(len(speech())))
    left, right = hum + speech() / 4, hum - speech() / 4
    samples, _ = both_ways(write_wav(tmp_path / "a.wav", np.stack([left, right], 1), channels=2))
    assert likeness(samples * 32768 - hum, speech()) > 0.99


SENTENCE = " The weather is nice today. We are going to walk in the park."


def test_a_quiet_speaker_without_words_between_loud_ones_is_told():
    samples = (np.concatenate([speech(8), speech(5) / 100, speech(8)]) / 32768).astype(np.float32)
    coverage, window = Coverage(), Window(samples, 0, VoiceActivity(samples), complete=True)
    coverage.add(window, len(samples), [Segment(0, 8, SENTENCE * 2), Segment(13, 21, SENTENCE * 2)])
    (warning,) = coverage.warnings()
    assert "no words were made out" in warning
    (stretched := Coverage()).add(window, len(samples), [Segment(0, 21, SENTENCE)])
    assert "is very quiet" in stretched.warnings()[0]
    each = [Segment(0, 8, SENTENCE * 2), Segment(8, 13, SENTENCE), Segment(13, 21, SENTENCE * 2)]
    (heard := Coverage()).add(window, len(samples), each)
    assert ("is very quiet" in heard.warnings()[0], len(heard.faint)) == (True, 1)


@pytest.mark.parametrize(("gain", "warned"), [(1, True), (0.02, False)])
def test_one_skipped_word_is_told_but_not_a_breath(gain, warned):
    word = gain * speech()[RATE : RATE + RATE // 4]
    parts = [speech(5), silence(5), word, silence(5)]
    samples = (np.concatenate(parts) / 32768).astype(np.float32)
    coverage, window = Coverage(), Window(samples, 0, VoiceActivity(samples), complete=True)
    coverage.add(window, len(samples), [Segment(0, 5, SENTENCE)])
    assert ["from 10.0 to 10.4 s" in text for text in coverage.warnings()] == [True] * warned


@pytest.mark.parametrize(("gain", "warned"), [(1, True), (0.02, False)])
def test_a_skipped_word_at_the_very_end_is_told(gain, warned):
    coverage = Coverage()
    word = np.concatenate([silence(0.6), gain * speech()[RATE : RATE + RATE // 2]])
    for sound, offset, segments in ((speech(4), 0, [Segment(0, 4, SENTENCE)]), (word, 10, [])):
        samples = (sound / 32768).astype(np.float32)
        window = Window(samples, offset * RATE, VoiceActivity(samples), complete=True)
        coverage.add(window, len(samples), segments)
    assert ["from 10.0 to 11.1 s" in text for text in coverage.warnings()] == [True] * warned


@pytest.mark.parametrize(
    ("after", "segments", "told"),
    [
        (0.02, [Segment(0, 6.2, SENTENCE)], "is very quiet"),
        (0, [Segment(0, 4, SENTENCE), Segment(4.4, 6.4, SENTENCE)], "lie over silence"),
        (0, [Segment(0, 4, SENTENCE, [Word("a", 4, 4, 1)] * 3)], "times have drifted"),
        (0, [Segment(0, 4, "It is at 10 on a Friday in May or June. " * 5)], "is unsure"),
    ],
)
def test_words_that_do_not_fit_their_sound_are_told(after, segments, told):
    parts = [speech(4), silence(0.8), after * speech(2.2)]
    samples = (np.concatenate(parts) / 32768).astype(np.float32)
    coverage, window = Coverage(), Window(samples, 0, VoiceActivity(samples), complete=True)
    coverage.add(window, len(samples), segments)
    assert told in "".join(coverage.warnings())


def test_a_pause_inside_a_segment_is_no_quiet_speaker():
    pause = np.random.default_rng(0).normal(0, 30, 6 * RATE)
    samples = (np.concatenate([speech(5), pause, speech(5)]) / 32768).astype(np.float32)
    coverage, window = Coverage(), Window(samples, 0, VoiceActivity(samples), complete=True)
    coverage.add(window, len(samples), [Segment(0, 16, SENTENCE * 2)])
    assert coverage.warnings() == []


@pytest.mark.parametrize(
    ("text", "is_told"), [(SENTENCE, True), (SENTENCE * 2, False), (" 162342, 481516.", False)]
)
@pytest.mark.parametrize("pause", [0, 1.5])
def test_a_segment_stretched_over_a_skipped_sentence_is_told(text, is_told, pause):
    samples = (np.concatenate([speech(), silence(pause), speech()]) / 32768).astype(np.float32)
    coverage, window = Coverage(), Window(samples, 0, VoiceActivity(samples), complete=True)
    coverage.add(window, len(samples), [Segment(0, len(samples) / RATE, text)])
    assert ["few words" in warning for warning in coverage.warnings()] == [True] * is_told


@pytest.mark.parametrize(("pause", "copies", "is_doubted"), [(1.2, 1, 1), (1.2, 2, 0), (2.5, 2, 1)])
def test_a_window_is_cut_at_a_pause_that_a_segment_was_stretched_over(pause, copies, is_doubted):
    samples = (np.concatenate([speech(), silence(pause), speech()]) / 32768).astype(np.float32)
    cut = doubtful_pause([(SENTENCE * copies, 0, len(samples) / RATE)], samples)
    assert cut == (pytest.approx(len(samples) / 2, abs=RATE / 2) if is_doubted else None)


def test_a_fast_speaker_who_loses_one_of_two_sentences_is_heard_again():
    samples = (np.concatenate([speech(), silence(1.2), speech()]) / 32768).astype(np.float32)
    seconds = sum(end - start for start, end in loud_sounds(samples)) / RATE
    assert doubtful_pause([("a" * int(10 * seconds), 0, len(samples) / RATE)], samples)


SIZED = {
    "a.w64": ("pcm_s16le",),
    "a.caf": ("pcm_s16le",),
    "a.avi": ("libmp3lame", 44_100),
    "a.wma": ("pcm_s16le",),
}


@pytest.mark.parametrize("name", SIZED)
def test_a_file_shorter_than_its_header_states_is_told(tmp_path, name):
    path = encode(tmp_path / name, speech(8), *SIZED[name])
    assert both_ways(path)[1] == []
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert re.fullmatch(r"it is cut off after \S+ s( of 8\.\d s)?, or .*", both_ways(path)[1][0])


def test_two_speakers_on_two_channels_are_both_kept(tmp_path):
    left, right = speech(), speech()[::-1]
    samples, _ = both_ways(write_wav(tmp_path / "a.wav", np.stack([left, right], 1), channels=2))
    assert likeness(samples, left / 2 + right / 2) > 0.99


@pytest.mark.parametrize("level", [1, 0.1])
def test_speakers_who_talk_at_once_are_warned_of(tmp_path, level):
    left, right = speech(9), np.concatenate([silence(4), speech(5)[::-1] * level])
    path = write_wav(tmp_path / "a.wav", np.stack([left, right], 1), channels=2)
    (warning,) = both_ways(path)[1]
    assert re.match(r"its channels hold different sounds from 3\.\d to 9\.0 s; if people", warning)


@pytest.mark.parametrize("bleed", [0, 0.2])
def test_turns_and_a_second_microphone_are_no_overlap(tmp_path, bleed):
    first = np.concatenate([speech(4), silence(4)])
    turns = np.stack([first, first[::-1]], 1) / 2
    channels = turns + bleed * np.roll(turns[:, ::-1], RATE // 100, axis=0)
    assert both_ways(write_wav(tmp_path / "a.wav", channels, channels=2))[1] == []


@pytest.mark.parametrize(
    ("name", "gap", "video", "kept"),
    [("a.ts", 5, False, 5), ("a.mkv", 5, False, 5), ("a.ts", 40, True, 40), ("a.ts", 40, False, 0)],
)
def test_a_dropout_keeps_its_time_and_a_jump_of_the_clock_is_told(tmp_path, name, gap, video, kept):
    track = [(0, speech(3)), (3 + gap, speech(3)), (8 + gap, speech(3))]
    samples, warnings = both_ways(encode_tracks(tmp_path / name, {"eng": track}, video=video))
    assert len(samples) / RATE == pytest.approx(11 + kept, abs=0.3)
    assert ["clock jumps by 40 s" in warning for warning in warnings[1:]] == [True] * (not kept)
    assert "its sound is missing from" in warnings[0]


@pytest.mark.parametrize("name", ["a.flac", "a.opus", "a.webm"])
def test_damage_that_the_format_passes_over_is_told(tmp_path, name):
    path = encode(tmp_path / name, speech(20), *CONTAINERS[name])
    data = bytearray(path.read_bytes())
    start, length = len(data) // 2, len(data) // 10
    data[start : start + length] = bytes(length)
    path.write_bytes(data)
    (warning,) = both_ways(path)[1]
    assert "damaged" in warning


@pytest.mark.parametrize("pages", [1, 5])
def test_damage_before_the_last_page_of_an_ogg_is_told(tmp_path, pages):
    path = encode(tmp_path / "a.opus", speech(10), *CONTAINERS["a.opus"])
    data = bytearray(path.read_bytes())
    for page in list(re.finditer(b"OggS", bytes(data)))[-1 - pages : -1]:
        data[page.start() + 200 : page.start() + 300] = bytes(100)
    path.write_bytes(data)
    (warning,) = both_ways(path)[1]
    assert f"near its end, where {pages}.0 s of sound are missing" in warning


@pytest.mark.parametrize("name", ["a.m4a", "a.aiff", "a.caf", "a.wma", "a.w64"])
def test_joined_files_that_are_read_only_to_the_first_end_are_told(tmp_path, name):
    path = encode(tmp_path / name, speech(), *(CONTAINERS | SIZED)[name])
    path.write_bytes(2 * path.read_bytes())
    (warning,) = both_ways(path)[1]
    assert "files were joined" in warning


@pytest.mark.parametrize("spared", [0, 200, 1000, 8400])
@pytest.mark.parametrize(
    "name",
    ["a.mp3", "a.aac", "a.ac3", "a.flac", "a.opus", "a.wv", "a.webm", "video.mkv", "video.ts"],
)
def test_zeros_near_the_start_are_told(tmp_path, name, spared):
    path = encode(tmp_path / name, speech(12), *CONTAINERS[name], video="video" in name)
    data = path.read_bytes()
    path.write_bytes(data[:spared] + bytes(len(data) // 3) + data[spared + len(data) // 3 :])
    try:
        with path.open("rb") as file:
            told = decoded(file)[1]
    except Failure as failure:
        told = [failure.message]
    assert told


def test_two_large_tags_are_no_lost_start(tmp_path):
    path = encode(tmp_path / "a.mp3", speech(2), *CONTAINERS["a.mp3"])
    tag = b"ID3\3\0\0\0\0\x40\0" + bytes(8192)
    path.write_bytes(tag + tag + path.read_bytes())
    assert both_ways(path)[1] == []


def test_floats_beyond_full_scale_are_told(tmp_path):
    path = encode(tmp_path / "a.wav", speech(2), "pcm_f32le", RATE)
    head, mark, rest = path.read_bytes().partition(b"data")
    path.write_bytes(head + mark + rest[:4] + (np.frombuffer(rest[4:], "<f4") + 2).tobytes())
    assert "beyond full scale" in both_ways(path)[1][0]


@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.ac3", "a.flac", "a.m4a", "video.mp4"])
def test_a_download_that_left_zeros_at_the_end_is_told(tmp_path, name):
    options = {"movflags": "faststart"} if name.endswith(("m4a", "mp4")) else {}
    path = encode(tmp_path / name, speech(12), *CONTAINERS[name], video="video" in name, **options)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 3].ljust(len(data), b"\0"))
    samples, warnings = both_ways(path)
    assert len(samples) / RATE < 6
    assert re.search("cut off|gave no sound|damaged", warnings[0])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("a.ts", "mp2", 48_000), ("b.ts", "aac", 48_000)),
        (("a.flv", "aac"), ("b.flv", "aac")),
        (("a.tta", "tta"), ("b.tta", "tta")),
        (("a.flac", "flac"), ("b.wav", "pcm_s16le")),
        (("a.aac", "aac"), ("b.wav", "pcm_s16le")),
        (("a.m4a", "aac"), ("b.wav", "pcm_s16le")),
        (("a.mka", "flac"), ("b.mka", "aac")),
        (("a.au", "pcm_mulaw"), ("b.au", "pcm_s16be")),
        (("a.opus", "libopus", 48_000), ("b.opus", "libopus", 48_000, "stereo")),
    ],
)
def test_a_joined_file_that_is_not_heard_is_told(tmp_path, first, second):
    path, other = (encode(tmp_path / name, speech(), *form) for name, *form in (first, second))
    assert both_ways(path)[1] == []
    path.write_bytes(path.read_bytes() + other.read_bytes())
    assert re.search("joined|damaged", both_ways(path)[1][0])


def test_a_chained_ogg_tells_that_its_rest_is_missing(tmp_path):
    first = encode(tmp_path / "1.ogg", speech(), "flac").read_bytes()
    path = encode(tmp_path / "2.ogg", speech(), "libopus", 48_000, "stereo")
    path.write_bytes(first + path.read_bytes())
    assert "whatever follows is missing" in both_ways(path)[1][-1]


@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.flac"])
def test_a_picture_in_a_tag_at_the_end_is_no_lost_sound(tmp_path, name):
    path = encode(tmp_path / name, speech(), *CONTAINERS[name])
    ape = b"APETAGEX\xd0\7\0\0\x20\0\1\0" + bytes(16)
    path.write_bytes(path.read_bytes() + ape + b"x" * 2**16 + ape + b"TAG" + bytes(125))
    assert both_ways(path)[1] == []


def test_a_few_zeros_in_place_of_an_mp3s_end_are_told(tmp_path):
    data = (path := encode(tmp_path / "a.mp3", speech(), "libmp3lame")).read_bytes()
    path.write_bytes(data[:-4000] + bytes(4000))
    assert "cut off" in both_ways(path)[1][0]


def test_samples_that_are_no_numbers_are_told(tmp_path):
    path = encode(tmp_path / "a.wav", speech(), "pcm_f32le")
    path.write_bytes(path.read_bytes()[: -4 * RATE] + np.full(RATE, np.nan, np.float32).tobytes())
    assert "damaged" in both_ways(path)[1][0]


def test_an_avi_that_was_written_to_a_pipe_is_not_called_cut_off(tmp_path):
    path = encode(tmp_path / "a.avi", speech(), *SIZED["a.avi"])
    path.write_bytes(b"RIFF" + b"\xff" * 4 + path.read_bytes()[8:])
    assert both_ways(path)[1] == []


def test_a_track_that_begins_midway_is_told(tmp_path):
    path = encode(tmp_path / "a.ts", speech(20), "mp2", 44_100)
    more = encode(tmp_path / "b.ts", speech(), "mp2", 44_100, mpegts_start_pid="300")
    path.write_bytes(path.read_bytes() + more.read_bytes())
    assert "in the middle of the file was not heard" in both_ways(path)[1][0]
    # Whether PyAV raises for such a track depends on memory that it never wrote.
    with av.open(SimpleNamespace(read=io.BytesIO(path.read_bytes()).read)) as container:
        with contextlib.suppress(IndexError):
            list(container.demux())
        reader = PacketReader(container, container.streams.audio[0])
        assert (list(reader.frames()), reader.has_late_track) == ([], True)


@pytest.mark.parametrize(("track", "seconds"), [(None, 2), ("1", 2), ("2", 4), ("SPA", 4)])
def test_a_track_is_chosen_by_number_or_language(tmp_path, track, seconds):
    path = encode_tracks(tmp_path / "a.mkv", {"eng": [(0, speech(2))], "spa": [(0, speech(4))]})
    samples, warnings = both_ways(path, audio_track=track)
    assert (round(len(samples) / RATE), warnings) == (seconds, [])
    with pytest.raises(Failure, match=r"no audio track 3, only 1 \(eng\), 2 \(spa\)"):
        both_ways(path, audio_track="3")


def test_raw_samples_are_read_at_the_given_rate(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(speech().tobytes())
    assert np.array_equal(both_ways(path, raw_rate=RATE)[0] * 32768, speech())
    assert len(both_ways(path, raw_rate=RATE // 2)[0]) == 2 * len(speech())
    for name in ("a.wav", "a.au", "a.aiff", "a.caf", "a.wv", "video.mkv", "video.mp4"):
        with pytest.raises(Failure, match="leave out --raw-rate"):
            both_ways(encode(tmp_path / name, speech(1), *CONTAINERS[name]), raw_rate=RATE)


@pytest.mark.parametrize("option", [{"audio_track": "2"}, {"raw_rate": RATE}])
def test_an_option_that_an_older_server_would_ignore_is_refused(option):
    engine = RemoteEngine(Client(UrlEndpoint("http://127.0.0.1"), "transcribe", None), None)
    engine.submit(0, SpeechRequest(io.BytesIO(), SpeechOptions(language="de")))
    with pytest.raises(Failure, match="too old"):
        engine.submit(1, SpeechRequest(io.BytesIO(), SpeechOptions(**option)))


def test_names_that_end_in_nul_are_text():
    with pytest.raises(Failure, match="it is text"):
        decode_audio(b"./a b.wav\0./c.mp3\0")


def test_a_whole_recording_is_decoded_at_any_rate_up_to_a_limit(tmp_path):
    data = write_wav(tmp_path / "a.wav", speech(2)).read_bytes()
    samples = decode_audio(data, 24_000)
    assert (len(samples), samples.dtype) == (48_000, np.float32)
    with pytest.raises(Failure, match="longer than 1 s"):
        decode_audio(data, max_seconds=1)
    for partial, cause in ((data[: len(data) // 2], "cut off"), (data * 2, "files were joined")):
        with pytest.raises(Failure, match=cause):
            decode_audio(partial)


def test_quiet_speech_in_noise_never_passes_for_silence(tmp_path, model):
    hiss = np.random.default_rng(0).normal(0, 600, 10 * RATE)
    quiet = np.concatenate([silence(3), speech(4), silence(3)]) * (150 / speech().std())
    buried = write_wav(tmp_path / "buried.wav", hiss + quiet)
    *deltas, end = events(engine_for(model), buried)
    assert "".join(delta.text for delta in deltas)
    assert "barely rises above the noise" in end.warnings[0]
    deaf = engine_for(scripted_whisper(tmp_path / "deaf", [0.0]))
    assert re.search(r"no words .* from 3\.\d to 6", events(deaf, buried)[-1].warnings[0])
    assert "no speech was found" in events(deaf, write_wav(buried, hiss))[-1].warnings[0]
    assert "--raw-rate" not in events(deaf, buried)[-1].warnings[-1]
    buried.write_bytes(hiss.astype("<i2").tobytes())  # A bare MP3 sounds like this.
    assert (
        "leave out --raw-rate" in events(deaf, buried, SpeechOptions(raw_rate=RATE))[-1].warnings[0]
    )
    assert events(deaf, write_wav(buried, silence(3)))[-1].warnings == []


@pytest.mark.parametrize(("level", "is_told"), [(12_000, True), (100, False)])
def test_static_that_takes_the_place_of_speech_is_told(level, is_told):
    noise = np.random.default_rng(0).normal(0, level, 10 * RATE)
    broken = (np.concatenate([speech(4), silence(1), noise]) / 32768).astype(np.float32)
    (coverage := Coverage()).listen(broken, 0)
    coverage.listen(broken[2 * RATE :], 2 * RATE)
    assert ("loud static from 5.0 to 15.0 s;" in coverage.warnings()[0]) == is_told
    under = np.concatenate([speech(4), silence(6)]) + noise
    (coverage := Coverage()).listen((under / 32768).astype(np.float32), 0)
    assert coverage.static == []


def test_only_a_bang_over_other_sound_is_turned_down():
    talk, knock = speech() / 32768, np.tile([1, -1], 400)
    word = np.concatenate([silence(3), talk[RATE : RATE + RATE // 2], silence(3)])
    for usual in (
        talk,
        talk / 100,
        word,
        word + np.random.default_rng(0).normal(0, 1e-4, len(word)),
    ):
        assert without_bangs(usual) is usual
    tamed = without_bangs(np.concatenate([knock, talk / 100]))
    assert np.ptp(tamed) < 3 * np.ptp(talk / 100)
    assert np.allclose(tamed[1600:], talk[800:] / 100, atol=1e-7)


@pytest.mark.parametrize("peak", [2, 6, 60])
def test_speech_in_the_last_bits_is_warned_of(tmp_path, model, peak):
    quiet = write_wav(tmp_path / "a.wav", np.round(speech() * (peak / speech().max())))
    assert re.search("very quiet|very faint", events(engine_for(model), quiet)[-1].warnings[-1])


@pytest.mark.parametrize("track", [None, "1", "eng"])
def test_a_second_track_is_warned_of_unless_one_was_chosen(tmp_path, model, track):
    path = encode_tracks(tmp_path / "a.mkv", {"eng": [(0, speech(2))], "ENG": [(0, speech(4))]})
    end = events(engine_for(model), path, SpeechOptions(audio_track=track))[-1]
    assert ("one of 2 audio tracks" in "".join(end.warnings)) == (track != "1")


@pytest.mark.parametrize("script", [[0.0], [0.0, ".", 4.0]])
def test_music_and_typing_succeed_without_words_and_with_a_warning(tmp_path, script):
    time = np.arange(4 * RATE) / RATE
    melody = np.sin(2 * np.pi * 220 * (1 + time // 0.5) * time) * np.exp(-3 * (time % 0.5))
    keys = np.random.default_rng(0).uniform(-1, 1, len(time)) * np.exp(-150 * (time % 0.3))
    engine = engine_for(scripted_whisper(tmp_path / "model", script))
    for sound in (melody, keys):
        *deltas, end = events(engine, write_wav(tmp_path / "a.wav", 9000 * sound))
        assert not "".join(delta.text for delta in deltas).strip(".")
        assert [warning[:35] for warning in end.warnings] == ["no words were made out in the sound"]


@pytest.mark.parametrize(
    ("times", "logprob", "warning"),
    [
        ([(60.5, 66), (67, 72)], -0.3, ""),
        ([(60, 64)], -0.3, r"no words .* from 65\.\d to 7[12]\.\d s;"),
        ([(66, 72)], -0.3, r"no words .* from 60\.\d to 6[45]\.\d s;"),
        ([(60, 62), (69, 72)], -0.3, r"no words .* from 63\.\d to 6[78]\.\d s;"),
        ([(60, 72)], -1.3, r"the model is unsure .* from 60\.0 to 72\.0 s;"),
    ],
)
def test_speech_that_the_model_skips_or_guesses_at_is_named(times, logprob, warning):
    samples, coverage = speech(12) / np.float32(32768), Coverage()
    window = Window(samples, 60 * RATE, VoiceActivity(samples), complete=True)
    segments = [Segment(start, end, SENTENCE * 2, avg_logprob=logprob) for start, end in times]
    coverage.add(window, len(samples), segments)
    assert len(coverage.warnings()) == bool(warning)
    assert re.match(warning, "".join(coverage.warnings()))


@pytest.mark.parametrize(
    ("text", "warnings"),
    [("Maccum, " * 8, 1), ("Thank you. " * 5, 1), ("No, no, no, not now", 0), ("1 0 0 0 0 0", 0)],
)
def test_a_short_loop_is_doubted(text, warnings):
    samples, coverage = speech(12) / np.float32(32768), Coverage()
    window = Window(samples, 0, VoiceActivity(samples), complete=True)
    coverage.add(window, len(samples), [Segment(0, 12, text + SENTENCE * 2, avg_logprob=-0.3)])
    assert ["unsure" in warning for warning in coverage.warnings()] == [True] * warnings


def test_a_segment_starts_after_the_noise_that_leads_up_to_it():
    noise = np.random.default_rng(0).normal(0, 100, 10 * RATE)
    samples = (np.concatenate([noise, speech(4)]) / 32768).astype(np.float32)
    assert leading_noise(samples) / RATE == pytest.approx(10, abs=0.5)
    assert leading_noise(samples[9 * RATE :]) == leading_noise(samples[: 10 * RATE]) == 0


def test_the_last_moment_of_noise_is_not_given_to_the_model(tmp_path, model):
    engine, hiss = engine_for(model), np.random.default_rng(0).normal(0, 300, 31 * RATE)

    def starts(seconds, *parts):
        sound = hiss[: round(seconds * RATE)].copy()
        for start, samples in parts:
            sound[start * RATE :][: len(samples)] += samples
        *deltas, _ = events(engine, write_wav(tmp_path / "a.wav", sound))
        return [delta.segments[0].start for delta in deltas if delta.segments]

    assert starts(5) == starts(30.5) == []
    assert starts(6.4, (0, speech(4))) == starts(9, (0, speech(4))) == [0]
    assert starts(31, (30, speech()[RATE : 2 * RATE])) == [29.4]


def test_a_sentence_that_begins_at_the_end_of_a_window_is_heard_whole(tmp_path):
    model = scripted_whisper(tmp_path / "model", [0.0, " Word", 27.0])
    path = write_wav(tmp_path / "a.wav", speech(27), silence(2), speech(3.6))
    _, second, end = events(engine_for(model), path)
    assert second.segments[0].start == pytest.approx(28.6, abs=0.3)
    assert ["few words" in warning for warning in end.warnings] == [True]


@pytest.mark.parametrize(("gain", "windows"), [(0, 2), (0.01, 1)])
def test_a_window_ends_at_a_long_silence_but_not_at_a_quiet_speaker(tmp_path, model, gain, windows):
    path = write_wav(tmp_path / "a.wav", speech(8), gain * speech(6), speech(8))
    *deltas, _ = events(engine_for(model), path)
    assert sum(bool(delta.segments) for delta in deltas) == windows


@pytest.mark.parametrize("order", [1, -1])
def test_joined_files_may_change_their_rate(tmp_path, order):
    first = encode(tmp_path / "1.aac", speech(), "aac", 44_100, "stereo").read_bytes()
    path = encode(tmp_path / "2.aac", speech(), "aac")
    path.write_bytes(b"".join([first, path.read_bytes()][::order]))
    samples, _ = both_ways(path)
    assert len(samples) == pytest.approx(2 * len(speech()), abs=RATE / 4)


def test_flacs_that_were_joined_at_two_rates_are_not_only_called_damaged(tmp_path):
    first = encode(tmp_path / "1.flac", speech(), "flac").read_bytes()
    path = encode(tmp_path / "2.flac", speech(), "flac", 22_050)
    path.write_bytes(first + path.read_bytes())
    assert "joined from unlike files" in both_ways(path)[1][-1]


def test_what_is_no_recording_fails_alone_with_its_cause(mlxk, model):
    good = write_wav(mlxk.home / "good.wav", speech())
    m4a = encode(mlxk.home / "whole.m4a", speech(), "aac").read_bytes()
    mute = encode(mlxk.home / "mute.mp4", speech(), None, video=True).read_bytes()
    files = {
        "empty.wav": (b"", "empty"),
        "notes.mp3": ("Grüße\r\n".encode("utf-8-sig") * 999, "text"),
        "wide.mp3": ("Some notes, saved as UTF-16.".encode("utf-16"), "text"),
        "list.m3u8": (b"#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\ngood.wav\n", "text"),
        "list.ffconcat": (b"ffconcat version 1.0\nfile good.wav\n#\x01\n", "no audio"),
        "noise.wav": (np.random.default_rng(0).bytes(50_000), "no audio"),
        "header.wav": (good.read_bytes()[:44], "no sound"),
        "mute.mp4": (mute, "no audio track"),
        "cut.m4a": (m4a[: len(m4a) // 2], "without its index"),
    }
    for name, (data, _) in files.items():
        (mlxk.home / name).write_bytes(data)
    ran = mlxk("transcribe", "-m", model, *files, "file:///good.wav", "absent.wav", ".", "good.wav")
    causes = {name: cause for name, (_, cause) in files.items()} | {"file:///good.wav": "URL"}
    *invalid, absent, folder = ran.errors
    for error, (name, cause) in zip(invalid, causes.items(), strict=True):
        assert (error["type"], error["file"]) == ("invalid_input", name)
        assert cause in error["message"]
    assert (absent["file"], folder["file"]) == ("absent.wav", ".")
    assert ran.status == 1
    assert [(data["id"], data["file"]) for data in ran.data] == [(13, "good.wav")]
    assert len(ran.stderr.splitlines()) == 12


@pytest.mark.parametrize(("stdin", "cause"), [("", "empty"), ("a.wav\n", "--input lines")])
def test_stdin_that_is_no_recording_is_invalid(mlxk, model, stdin, cause):
    error = mlxk("transcribe", "-m", model, stdin=stdin).error
    assert error["type"] == "invalid_input"
    assert cause in error["message"]


def test_a_name_is_only_a_name(mlxk, model):
    names = ["concat:a.wav|b.wav", "pipe:0", "-x", "%d.jpg", "é $(x).txt"]
    for name in names:
        write_wav(mlxk.home / name, speech())
    ran = mlxk(
        "transcribe", "-m", model, stdin="".join(json.dumps({"file": n}) + "\n" for n in names)
    )
    assert [(data["file"], data["duration"]) for data in ran.ok] == [(n, 4.406) for n in names]


def test_steady_noise_is_silence_and_faint_speech_is_not():
    seconds = np.arange(12 * RATE) / RATE
    hiss = np.random.default_rng(0).normal(0, 0.002, len(seconds))
    for steady in (0 * hiss, hiss, 100 * hiss, hiss + 0.3 * np.sin(2 * np.pi * 50 * seconds)):
        start, end = VoiceActivity(steady).span()
        assert start == end
    faint = np.concatenate([silence(5), speech(4), silence(3)]) / 32768 / 30
    start, end = VoiceActivity(hiss + faint).span()
    assert 4 * RATE < start <= 5 * RATE
    assert 8.8 * RATE <= end < 10 * RATE
