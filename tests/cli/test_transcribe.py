"""mlxk-transcribe's options, jobs and outputs, with models that follow a script."""

import json
import os
import pty
import select
import shutil
import signal
import termios
import time

import numpy as np
import pytest

from bench.timing import cost
from mlxk.engine.speech.transcript import SpeechOptions
from support.commands import SPEECH
from support.sound import encode, encode_tracks, engine_for, events, silence, speech, write_wav
from support.whisper import GREETING, scripted_whisper

TEXT = "Hello there. Goodbye!"
TRANSLATION = ["<|translate|>", 0.02, " English", 2.0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_whisper(tmp_path_factory.mktemp("models") / "whisper", others=[TRANSLATION])


@pytest.fixture(scope="module")
def thorough(tmp_path_factory):
    """Its words last to the end of each window, so that no sound is left without words."""
    return scripted_whisper(tmp_path_factory.mktemp("models") / "whisper", [*GREETING[:-1], 30.0])


@pytest.fixture
def transcribe(mlxk, model):
    """The tool with the scripted model as the user's default, and a.wav and b.wav at hand."""
    mlxk.env["MLXK_TRANSCRIBE_MODEL"] = str(model)
    shutil.copy(SPEECH, mlxk.home / "a.wav")
    write_wav(mlxk.home / "b.wav", speech(1.4))
    return lambda *args, **options: mlxk("transcribe", *args, **options)


def test_the_record(transcribe, model):
    data = transcribe("a.wav").one
    assert isinstance(data.pop("fingerprint"), str)
    assert data == {
        "id": 1,
        "model": str(model),
        "hash": None,
        "text": TEXT,
        "input": {},
        "file": "a.wav",
        "language": "en",
        "duration": 4.406,
        "segments": [
            {"start": 0, "end": 1.5, "text": "Hello there."},
            {"start": 1.52, "end": 3, "text": "Goodbye!"},
        ],
    }


def test_text_is_one_line_for_each_recording(transcribe, mlxk, thorough):
    write_wav(mlxk.home / "long.wav", speech(40))
    short = (mlxk.home / "b.wav").read_bytes()
    ran = transcribe("-m", thorough, "--text", "long.wav", "-", stdin=short)
    assert ran.text == f"{TEXT} {TEXT}\nHello there.\n"
    (warning,) = ran.stderr.splitlines()
    assert "long.wav: there are few words for so much sound from 1.5 to 30.0 s" in warning


def test_jobs_carry_their_own_settings_and_fail_alone(transcribe):
    upstream = {"status": "error", "command": "x", "data": None, "error": {"type": "io_error"}}
    jobs = [
        {"id": "mine", "file": "a.wav", "translate": True, "speaker": 7},
        {"file": "a.wav", "language": "Klingon"},
        {"file": "a.wav", "temperature": "hot"},
        {"text": "no file"},
        upstream,
        "b.wav",
    ]
    ran = transcribe(stdin=jobs)
    first, last = ran.data
    assert (first["id"], first["text"]) == ("mine", "English")
    assert first["input"] == {"translate": True, "speaker": 7}
    assert (last["id"], last["text"]) == (6, "Hello there.")
    assert [(e["type"], e["line"]) for e in ran.errors[:3]] == [
        ("invalid_input", line) for line in (2, 3, 4)
    ]
    assert (ran.records[4], ran.status) == (upstream, 1)


def test_resume_skips_what_succeeded_in_any_order(transcribe, mlxk):
    flags = ("--input", "lines", "--resume", "done.jsonl")
    first = transcribe(*flags, stdin="\ufeffa.wav\r\n\r\nc.wav\r\n")
    assert ([data["file"] for data in first.data], first.error["file"]) == (["a.wav"], "c.wav")
    shutil.copy(SPEECH, mlxk.home / "c.wav")
    assert transcribe(*flags, stdin="c.wav\na.wav\n").one["file"] == "c.wav"
    idle = transcribe(*flags, stdin="a.wav\nc.wav\n", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert (idle.records, idle.status, "mlx.core" in idle.stderr) == ([], 0, False)


def test_files_go_beside_the_recordings_and_resume_redoes_what_changed(transcribe, mlxk):
    talks = mlxk.home / "talks"
    for name in ("a.mp4", "old/b c.mp4"):
        (talks / name).parent.mkdir(exist_ok=True)
        encode(talks / name, speech(), "aac", video=True)

    def run(flags=""):
        find = "find talks -name '*.mp4' | sort | mlxk-transcribe --input files"
        return mlxk.pipeline(f"{find} --format srt,txt --beside --resume done.jsonl {flags}")

    first, _ = run().ok
    assert (first["id"], first["outputs"]) == ("talks/a.mp4", ["talks/a.srt", "talks/a.txt"])
    assert (talks / "old/b c.txt").read_text() == f"{TEXT}\n"
    subtitles = (talks / "a.srt").read_text()
    assert subtitles.startswith("1\n00:00:00,000 --> 00:00:01,500\nHello there.\n")
    (talks / "a.srt").unlink()
    (talks / "a.txt").write_text("corrected")
    encode(talks / "old/b c.mp4", speech(1.2), "aac", video=True)
    second = run()
    assert [data["id"] for data in second.data] == ["talks/a.mp4"]
    assert (second.error["type"], second.error["file"]) == ("target_exists", "talks/old/b c.mp4")
    assert "another recording, path" in second.error["message"]
    assert (talks / "a.srt").read_text() == subtitles
    assert run("--overwrite").one["id"] == "talks/old/b c.mp4"
    assert (talks / "old/b c.txt").read_text() == "Hello there.\n"
    assert (talks / "a.txt").read_text() == "corrected"


def test_resume_redoes_a_transcript_that_was_emptied_or_overwritten(transcribe, mlxk):
    flags = ("a.wav", "--beside", "--overwrite", "--resume", "done.jsonl")
    done, transcript = mlxk.home / "done.jsonl", mlxk.home / "a.txt"
    first = transcribe(*flags)
    transcript.write_text("")
    assert transcribe(*flags).one["text"] == transcript.read_text().strip() == TEXT
    # A run with other options was killed before it could take the first result out.
    other = first.stdout.replace(first.one["fingerprint"].encode(), b"0" * 32)
    done.write_bytes(first.stdout + other)
    transcript.write_text("A translation.")
    assert transcribe(*flags).one["text"] == transcript.read_text().strip() == TEXT
    assert (transcribe(*flags).ok, len(done.read_text().splitlines())) == ([], 1)


def test_a_result_that_is_brought_back_gets_its_transcript_back(transcribe, mlxk):
    flags, done = ("a.wav", "--beside", "--resume", "done.jsonl"), mlxk.home / "done.jsonl"
    transcribe(*flags)
    transcribe(*flags, "--no-context", "--overwrite")
    (transcript := mlxk.home / "a.txt").write_text("Heard without context.")
    done.write_bytes(done.read_bytes() + (mlxk.home / "done.jsonl.old").read_bytes())
    assert transcribe(*flags, "--overwrite").one["text"] == transcript.read_text().strip() == TEXT
    assert transcribe(*flags).ok == []


def test_a_transcript_with_other_words_than_its_result_stays_with_a_warning(transcribe, mlxk):
    flags = ("a.wav", "--beside", "--format", "txt,srt,vtt", "--resume", "done.jsonl")
    transcribe(*flags, "--word-timestamps")
    assert "other words" not in transcribe(*flags, "--word-timestamps").stderr
    (subtitles := mlxk.home / "a.vtt").write_text("Another run wrote this.")
    ran = transcribe(*flags, "--word-timestamps", "--overwrite")
    assert "a.vtt has other words than its stored result" in ran.stderr
    assert subtitles.read_text() == "Another run wrote this."


@pytest.mark.parametrize("slip", [(), ("--no-context",)])
def test_an_edit_outlasts_a_failed_run_and_its_remedy(transcribe, mlxk, slip):
    flags = ("a.wav", "--beside", "--format", "srt,txt", "--resume", "done.jsonl")
    transcribe(*flags)
    (edited := mlxk.home / "a.srt").write_text("Corrected.")
    (emptied := mlxk.home / "a.txt").write_text("")
    assert "pass --overwrite" in transcribe(*flags, *slip).error["message"]
    assert transcribe(*flags).error["message"].startswith("a.wav: a.txt exists and is empty;")
    assert transcribe(*flags, "--overwrite").stderr.count("a.srt has other words") == 1
    assert (edited.read_text(), emptied.read_text().strip()) == ("Corrected.", TEXT)


def test_a_new_recording_never_replaces_the_transcript_of_a_resumed_one(transcribe, mlxk):
    flags = ("--output-dir", "o", "--overwrite", "--resume", "done.jsonl")
    (mlxk.home / "new").mkdir()
    shutil.copy(mlxk.home / "b.wav", mlxk.home / "new/a.wav")
    transcribe("a.wav", *flags)
    assert "transcript of a.wav" in transcribe("new/a.wav", "a.wav", *flags).error["message"]
    assert "out of date" not in transcribe("a.wav", "--format", "txt,vtt", *flags).stderr
    ran = transcribe("a.wav", "--format", "srt", "--no-context", *flags)
    assert "for their transcript files" in ran.stderr
    assert "transcript of a.wav" in transcribe("new/a.wav", *flags).error["message"]
    assert (mlxk.home / "o/a.txt").read_text().strip() == TEXT
    (mlxk.home / "a.wav").unlink()
    ran = transcribe("new/a.wav", *flags)
    assert (ran.one["output"], "may have belonged to a.wav" in ran.stderr) == ("o/a.txt", True)


def test_a_field_with_another_name_for_a_setting_is_warned_of_once(transcribe):
    ran = transcribe(stdin=[{"file": "b.wav", "track": 2}] * 2)
    assert (len(ran.ok), ran.stderr.count('the setting is "audio_track"')) == (2, 1)
    ran = transcribe(stdin=[{"file": "b.wav", "format": "srt", "Language": "de", "prompt": "x"}])
    remedies = [line.partition("the setting is ")[2] for line in ran.stderr.splitlines()]
    assert remedies == ["the flag --format", '"language"']
    part = transcribe(stdin=[{"file": "b.wav", "start": 1, "end": 2, "channel": 1}])
    assert part.stderr.count("there is no such setting") == 3


def test_a_transcript_never_replaces_the_resume_file(transcribe):
    ran = transcribe("a.wav", "--beside", "--overwrite", "--resume", "a.txt")
    assert "replace the --resume file" in ran.error["message"]


def test_two_jobs_for_one_recording_are_not_told_to_rename_it(transcribe):
    jobs = [{"file": "a.wav"}, {"file": "a.wav", "audio_track": 1}]
    assert "for another track" in transcribe("--beside", stdin=jobs).error["message"]


def test_a_dead_link_as_the_output_folder_is_named(transcribe, mlxk):
    (mlxk.home / "out").symlink_to("gone")
    assert "is not a folder" in transcribe("a.wav", "--output-dir", "out").error["message"]


def test_a_folder_as_the_recording_is_named(transcribe):
    assert "a file is needed" in transcribe(".").error["message"]


def test_a_files_name_as_the_prompt_is_warned_of(transcribe):
    assert "a file's name only" in transcribe("a.wav", "--prompt", "b.wav").stderr


def test_a_transcript_never_replaces_a_recording(transcribe, mlxk):
    shutil.copy(SPEECH, mlxk.home / "odd.txt")
    assert transcribe("--beside", "--overwrite", "odd.txt").error["type"] == "target_exists"
    assert (mlxk.home / "odd.txt").read_bytes() == SPEECH.read_bytes()


def test_a_track_is_chosen_and_written_as_plain_text(transcribe, mlxk):
    encode_tracks(mlxk.home / "a.mkv", {"eng": [(0, silence(4))], "spa": [(0, speech())]})
    assert transcribe("--track", "2", "--format", "txt", "a.mkv").text == f"{TEXT}\n"


@pytest.mark.parametrize(
    "flags",
    [
        "--segments --format srt",
        "--segments --resume done a.wav",
        "--format srt a.wav b.wav",
        "--format srt --json a.wav",
        "--overwrite a.wav",
        "--format srt,txt a.wav",
        "--format srt,doc --beside a.wav",
        "--beside",
        "--beside --output-dir out a.wav",
        "--raw-rate 16",
        "--input lines a.wav",
        "--resume done",
        "--temperature nan",
        "--language Klingon",
        "- -",
    ],
)
def test_flags_that_could_have_no_effect_are_refused(transcribe, flags):
    ran = transcribe(*flags.split(), stdin=SPEECH.read_bytes())
    assert (ran.status, ran.data, len(ran.stderr.splitlines())) == (2, [], 1)


def test_a_file_that_is_not_there_costs_no_model(mlxk):
    error = mlxk("transcribe", "absent.wav").error
    assert (error["type"], error["file"]) == ("io_error", "absent.wav")


def test_each_recording_gets_its_own_file_and_a_collision_is_refused(transcribe, mlxk):
    for name, source in {"talk.1.wav": "a", "talk.2.wav": "b", "more/talk.1.wav": "b"}.items():
        (mlxk.home / name).parent.mkdir(exist_ok=True)
        shutil.copy(mlxk.home / f"{source}.wav", mlxk.home / name)
    (out := mlxk.home / "out").mkdir()
    (out / "talk.2.txt").write_text("old")
    files = ("talk.1.wav", "talk.2.wav", "more/talk.1.wav")
    ran = transcribe("--output-dir", "out", "--overwrite", *files)
    assert [data["output"] for data in ran.data] == ["out/talk.1.txt", "out/talk.2.txt"]
    assert (ran.error["type"], ran.error["file"]) == ("target_exists", "more/talk.1.wav")
    texts = {path.name: path.read_text() for path in out.iterdir()}
    assert texts == {"talk.1.txt": f"{TEXT}\n", "talk.2.txt": "Hello there.\n"}


def test_a_file_is_replaced_only_on_request(transcribe, mlxk):
    (mlxk.home / "a.vtt").write_text("edited")
    ran = transcribe("--output-dir", ".", "--format", "vtt", "a.wav", "b.wav")
    assert "--overwrite" in ran.error["message"]
    assert (mlxk.home / "a.vtt").read_text() == "edited"
    cue = "00:00:00.000 --> 00:00:01.400\nHello there."
    assert (mlxk.home / "b.vtt").read_text() == f"WEBVTT\n\n{cue}\n\n"


def test_a_cut_off_file_warns_on_stderr_and_in_the_record(transcribe):
    ran = transcribe(stdin=SPEECH.read_bytes()[:100_000])
    assert ran.one["text"] == TEXT
    assert ran.one["warnings"] == ["it is cut off after 3.1 s, or a part of it is missing"]
    assert ran.stderr == f"mlxk-transcribe: stdin: {ran.one['warnings'][0]}\n"


@pytest.mark.parametrize("interrupt", [False, True])
def test_segments_follow_a_pipe_that_is_still_open(transcribe, mlxk, thorough, interrupt):
    data = write_wav(mlxk.home / "long.wav", speech(40)).read_bytes()
    with mlxk.start("transcribe", "-m", thorough, "--segments") as process:
        process.stdin.write(data[: 32 * 32_000])
        process.stdin.flush()
        early = [json.loads(process.stdout.readline())["data"] for _ in range(2)]
        assert [(s["id"], s["start"], s["text"]) for s in early] == [
            (1, 0, "Hello there."),
            (1, 1.52, "Goodbye!"),
        ]
        if interrupt:
            process.send_signal(signal.SIGINT)
            status, (warning,) = process.wait(60), process.stderr.read().splitlines()
            assert (status, b"few words" in warning) == (130, True)
            late = process.stdout.read().splitlines()
        else:
            late = process.communicate(data[32 * 32_000 :])[0].splitlines()
            assert process.returncode == 0
        assert [json.loads(line)["data"]["start"] for line in late] == [30, 31.52]


@pytest.mark.parametrize("flags", [(), ("--raw-rate", "16000")])
def test_a_live_segment_is_written_when_the_speaker_pauses(transcribe, mlxk, flags):
    utterance = np.concatenate([speech(3.5), silence(1.2)]).tobytes()
    header = b"" if flags else write_wav(mlxk.home / "endless.wav", silence(0)).read_bytes()
    with mlxk.start("transcribe", "--segments", *flags) as process:
        for earliest, data in ((0, header + utterance), (3.5, utterance)):
            process.stdin.write(data)
            process.stdin.flush()
            assert select.select([process.stdout], [], [], 60)[0]
            heard = [json.loads(process.stdout.readline())["data"] for _ in range(2)]
            assert " ".join(segment["text"] for segment in heard) == TEXT
            assert earliest <= heard[0]["start"] < earliest + 1.2
        assert (process.communicate(), process.returncode) == ((b"", b""), 0)


def test_a_terminal_shows_progress(transcribe, mlxk):
    data = write_wav(mlxk.home / "long.wav", speech(40)).read_bytes()
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with mlxk.start("transcribe", "--segments", stderr=terminal) as process:
        process.stdin.write(data[: 32 * 32_000])
        process.stdin.flush()
        process.stdout.readline()
        time.sleep(0.4)  # quick work gets no bar
        process.communicate(data[32 * 32_000 :])
    os.write(terminal, b"\n")
    with open(screen, "rb") as shown, open(terminal):
        assert b"stdin: 40s" in shown.readline()


def test_silence_is_empty_even_for_a_model_that_always_talks(transcribe, mlxk):
    write_wav(mlxk.home / "zeros.wav", silence(12))
    write_wav(mlxk.home / "pauses.wav", silence(50), speech(), silence(60))
    zeros, pauses = transcribe("zeros.wav", "pauses.wav").ok
    assert (zeros["text"], zeros["segments"], zeros["language"]) == ("", [], None)
    assert (zeros["duration"], pauses["duration"], pauses["text"]) == (12, 114.406, TEXT)
    assert 49 < pauses["segments"][0]["start"] <= 50
    assert "zeros.wav has no speech" in transcribe("zeros.wav", "--segments").stderr


def test_a_loop_is_cut_and_told(tmp_path):
    model = scripted_whisper(tmp_path / "loop", [0.0, " Well", " thank", " you", " thank"])
    *deltas, end = events(engine_for(model), SPEECH, SpeechOptions(temperature=0.8))
    assert "".join(delta.text for delta in deltas) == " Well thank you"
    assert "repeated itself" in end.warnings[0]


def test_a_character_split_between_segments_stays_whole(tmp_path):
    script = [0.0, " one", b"\xe2", 1.0, 1.02, b"\x82", b"\xac", " two", b"\xf0", 2.0]
    delta, _ = events(engine_for(scripted_whisper(tmp_path / "split", script)), SPEECH)
    assert [segment.text.strip() for segment in delta.segments] == ["one", "€ two"]


def test_models_that_cannot_translate_are_refused(transcribe, mlxk):
    english = scripted_whisper(mlxk.home / "english", english=True)
    turbo = scripted_whisper(mlxk.home / "turbo", GREETING, encoder_layers=2)
    assert "turbo" in transcribe("-m", turbo, "--translate", "a.wav").error["message"]
    jobs = [{"file": "a.wav"} | own for own in ({}, {"translate": True}, {"language": "de"})]
    ran = transcribe("-m", english, stdin=jobs)
    assert [(data["text"], data["language"]) for data in ran.data] == [(TEXT, "en")]
    assert [error["type"] for error in ran.errors] == ["unsupported_model"] * 2


def test_memory_does_not_grow_with_length_or_with_ever_new_lengths(transcribe, mlxk):
    def peak(*lengths):
        clips = [write_wav(mlxk.home / f"{s}.wav", speech(s)) for s in lengths]
        done = cost(mlxk, ["mlxk-transcribe", *clips])
        durations = [json.loads(line)["data"]["duration"] for line in done.stdout.splitlines()]
        assert durations == list(lengths)
        return done.peak_bytes

    assert peak(150, *range(18, 30)) < 1.2 * peak(30)


def test_a_recording_has_one_result_however_it_was_named(mlxk, tmp_path):
    command = ["transcribe", "-m", scripted_whisper(tmp_path / "whisper"), "--resume", "out"]
    write_wav(tmp_path / "a.wav", speech(2))
    assert mlxk(*command, "a.wav").ok
    write_wav(tmp_path / "a.wav", speech(3))
    assert mlxk(*command, "--input", "files", stdin="./a.wav\n").ok
    assert len((tmp_path / "out").read_text().splitlines()) == 1


def test_a_model_among_the_operands_is_pointed_to_its_flag(mlxk):
    first, second = mlxk("transcribe", "org/whisper", "gone.wav").errors
    assert ("with -m" in first["message"], "with -m" in second["message"]) == (True, False)
    assert "with -m" in mlxk("transcribe", "whisper-tiny").error["message"]


def test_an_output_folder_that_is_a_file_is_named_as_one(mlxk):
    assert "not a folder" in mlxk("transcribe", "--output-dir", SPEECH, SPEECH).error["message"]
