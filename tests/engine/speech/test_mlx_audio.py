"""The speech models other than Whisper, as tiny random ones beside stock mlx-audio."""

import json
from itertools import pairwise

import numpy as np
import pytest

from mlxk.core.errors import Failure
from mlxk.engine.speech.base import WINDOW, Window
from mlxk.engine.speech.transcript import RATE, SpeechOptions, Word
from mlxk.engine.speech.utterances import Recognition, UtteranceDecoder
from mlxk.engine.speech.voice_activity import VoiceActivity
from support import speech_models
from support.commands import SPEECH
from support.sound import engine_for, events, silence, speech, write_wav

TIMED = SpeechOptions(word_timestamps=True)


@pytest.fixture(autouse=True)
def few_tokens(monkeypatch):
    """A random model never stops by itself."""
    monkeypatch.setattr("mlxk.engine.speech.mlx_audio_model._MAX_TOKENS", 12)


def segments_of(engine, options=None, path=SPEECH):
    return [segment for delta in events(engine, path, options)[:-1] for segment in delta.segments]


def words_of(segments):
    return "".join(segment.text for segment in segments).split()


@pytest.mark.parametrize(
    ("make", "family"),
    [
        ("wav2vec2", "mms"),
        ("parakeet_tdt", "parakeet"),
        ("qwen3_asr", "qwen3_asr"),
        ("moonshine", "moonshine"),
    ],
)
def test_the_config_picks_the_family_and_the_words_are_those_of_mlx_audio(tmp_path, make, family):
    import mlx.core as mx
    from mlx_audio.stt import load

    folder = getattr(speech_models, make)(tmp_path / "whisper-voxtral")
    stock = load(folder, model_type=family)
    stock._processor = None  # Transformers' tokenizer would merge wav2vec2's doubled letters.
    wanted = stock.generate(str(SPEECH), max_tokens=12, dtype=mx.float32).text.split()
    assert len(set(wanted)) > 1
    assert words_of(segments_of(engine_for(folder))) == wanted


def test_parakeet_gives_the_same_in_the_layouts_of_nemo_and_transformers(tmp_path):
    nemo, transformers = (
        segments_of(
            engine_for(speech_models.parakeet_ctc(tmp_path / name, transformers=is_hf)), TIMED
        )
        for name, is_hf in (("a", False), ("b", True))
    )
    assert len(words_of(nemo)) > 3
    assert nemo == transformers


def test_voxtral_gets_the_prompt_of_mistral_common_and_the_features_of_transformers(tmp_path):
    from transformers import WhisperFeatureExtractor

    engine = engine_for(speech_models.voxtral(tmp_path / "model"))
    processor = engine._model._network._processor
    inputs = processor.apply_transcription_request(audio=SPEECH, language="de", model_id=None)
    # mistral-common 1.13 gives these tokens for this vocabulary.
    tokens = [1, 3, 25, *[24] * 375, 4, 296, 150, 143, 98, 297, 34]
    assert inputs["input_ids"].tolist() == [tokens]
    assert processor.decode(tokens) == "lang:de"
    wanted = WhisperFeatureExtractor(128)(speech() / 32768, sampling_rate=RATE)["input_features"]
    assert np.allclose(inputs["input_features"], wanted, atol=1e-3)
    assert words_of(segments_of(engine, SpeechOptions(language="de")))


def test_ctc_keeps_a_token_that_is_spoken_twice():
    from mlxk.engine.speech.ctc import greedy_tokens

    scores = np.eye(3, dtype=np.float32)[[1, 1, 2, 0, 2, 2]]
    tokens = greedy_tokens(scores, ["", "T", "O"], 3)
    assert tokens == [Word("T", 0, 1, 1), Word("O", 1, 1.5, 1), Word("O", 2, 3, 1)]


def test_a_long_recording_gives_the_usual_records_and_subtitles(mlxk):
    model = speech_models.wav2vec2(mlxk.home / "model")
    write_wav(mlxk.home / "a.wav", silence(5), speech(65))
    flags = ("--language", "en", "--word-timestamps", "--beside", "--format", "srt")
    data = mlxk("transcribe", "-m", model, *flags, "a.wav").one
    assert (data["duration"], data["language"]) == (70, "en")
    assert all("unsure" in warning for warning in data.get("warnings", ()))  # Random weights loop.
    words = [word for segment in data["segments"] for word in segment["words"]]
    assert " ".join(word["word"] for word in words) == data["text"]
    times = [time for word in words for time in (word["start"], word["end"])]
    assert times == sorted(times)
    assert 4 < times[0] < 10 < 65 < times[-1] <= 70
    assert (mlxk.home / "a.srt").read_text().count(" --> ") >= len(data["segments"]) > 3
    assert mlxk("show", model).one["capabilities"] == ["audio"]


def decode(recognition, samples):
    samples = (samples / 32768).astype(np.float32)
    window = Window(samples, RATE, VoiceActivity(samples), complete=len(samples) < WINDOW)
    return UtteranceDecoder(lambda audio: recognition, TIMED).decode(window)


def test_a_window_that_ends_in_speech_is_cut_in_a_pause():
    talk = np.resize(speech()[RATE // 2 : RATE], WINDOW)
    talk[24 * RATE : 24 * RATE + RATE // 2] = 0
    (segment,), covered = decode(Recognition(text="Some words."), talk)
    assert 24 < covered / RATE < 24.5
    assert (segment.text, segment.end <= 1 + covered / RATE) == (" Some words.", True)


def test_segments_end_at_full_stops_and_pauses_and_stay_inside_the_audio():
    timed = [(" Go", 0), ("od.", 0.2), (" And", 0.4), (" ", 0.6), ("so", 2), ("你", 2.2), ("好", 9)]
    tokens = [Word(text, start, start + 0.2, None) for text, start in timed]
    segments, _ = decode(Recognition(tokens), speech(3))
    assert [segment.text for segment in segments][:2] == [" Good.", " And"]
    assert "".join(segment.text for segment in segments) == " Good. And so你好"
    assert all(a.start < a.end <= b.start < b.end <= 4 for a, b in pairwise(segments))


@pytest.mark.parametrize(
    ("make", "refused"),
    [
        (
            "wav2vec2",
            [{"language": "de"}, {"translate": True}, {"prompt": "x"}, {"temperature": 1}],
        ),
        ("qwen3_asr", [{"translate": True}, {"word_timestamps": True}, {"language": "fr"}]),
    ],
)
def test_an_option_that_the_model_cannot_honour_is_refused(tmp_path, make, refused):
    engine = engine_for(getattr(speech_models, make)(tmp_path / "model"))
    for options in refused:
        with pytest.raises(Failure, match=next(iter(options)).replace("_", "-")):
            events(engine, SPEECH, SpeechOptions(**options))


def test_the_language_and_the_prompt_reach_the_model_and_endless_text_is_told(tmp_path):
    engine = engine_for(speech_models.qwen3_asr(tmp_path / "model"))
    tokenizer, shown = engine._model._network._tokenizer, []
    encode = tokenizer.encode
    tokenizer.encode = lambda text, **options: shown.append(text) or encode(text, **options)
    end = events(engine, SPEECH, SpeechOptions(language="de-AT", prompt="Kaliko"))[-1]
    assert "Kaliko" in shown[0]
    assert shown[0].endswith("language German<asr_text>")
    assert (end.language, "did not stop" in end.warnings[0]) == ("de", True)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("lm_head.weight", None, "lack lm_head.weight"),
        ("wav2vec2.encoder.layer_norm.bias", None, "lack wav2vec2"),
        ("lm_head.bias", [3], "has the shape"),
        ("wav2vec2.encoder.layers.2.layer_norm.bias", [32], "no place for"),
        ("lm_head.bias", [5], "NaN"),
    ],
)
def test_a_checkpoint_must_be_whole(tmp_path, name, shape, cause):
    from safetensors.numpy import load_file, save_file

    file = speech_models.wav2vec2(tmp_path / "model") / "model.safetensors"
    tensors = {key: tensor for key, tensor in load_file(file).items() if key != name}
    save_file(tensors | ({name: np.full(shape, np.nan, np.float32)} if shape else {}), file)
    with pytest.raises(Failure, match=cause) as caught:
        events(engine_for(file.parent), SPEECH)
    assert caught.value.type == "model_unhealthy"


def test_code_that_comes_with_a_model_runs_only_with_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", tmp_path / "modules")
    monkeypatch.syspath_prepend(tmp_path / "modules")
    own = {"AutoTokenizer": [None, "own.Own"]}
    folder, mark = speech_models.qwen3_asr(tmp_path / "model", auto_map=own), tmp_path / "ran"
    (folder / "own.py").write_text(
        "from transformers import PreTrainedTokenizerFast\n"
        f"open({json.dumps(str(mark))}, 'w').close()\n"
        "class Own(PreTrainedTokenizerFast): pass\n"
    )
    with pytest.raises(Failure) as caught:
        engine_for(folder)
    assert (caught.value.type, mark.exists()) == ("remote_code_refused", False)
    engine_for(folder, trust_remote_code=True)
    assert mark.exists()
