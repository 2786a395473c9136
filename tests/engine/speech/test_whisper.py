"""mlxk-transcribe with real Whisper models: the words, the settings and the checkpoints."""

import json
import shutil
import sys
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

from mlxk.core.errors import Failure
from mlxk.engine import device
from mlxk.engine.speech import whisper_decoding
from mlxk.engine.speech.audio_decoder import decode_audio
from mlxk.engine.speech.checkpoint import load_whisper
from mlxk.engine.speech.transcript import SpeechOptions
from mlxk.engine.speech.whisper_faults import skips_opening
from support import real_models
from support.commands import SPEECH
from support.real_models import WHISPER, WHISPER_BASE
from support.sound import engine_for, events, silence, speech, write_wav
from support.whisper import scripted_whisper

SPANISH = SPEECH.with_name("spanish.opus")
"""From espeak-ng -v es -s 140 "Buenos días. Mi casa es muy grande y tiene un jardín."."""
PARK = "going to walk in the park."

_STOCK = """
import json, sys, wave
import mlxk.engine.device, mlx_whisper, numpy
samples = numpy.frombuffer(wave.open(sys.argv[2]).readframes(10**6), "int16") / numpy.float32(2**15)
result = mlx_whisper.transcribe(samples, path_or_hf_repo=sys.argv[1], fp16=False, language="en")
print(json.dumps(result))
"""


@pytest.fixture(scope="module")
def converted(tmp_path_factory, real_home):
    """whisper-tiny from mlx-audio's converter: MLX's tensor names, and Transformers' config."""
    from mlx_audio.convert import convert as convert_any

    convert = partial(convert_any, model_domain="stt")
    root, source = tmp_path_factory.mktemp("converted"), str(real_models.folder(WHISPER))
    convert(source, str(root / "plain"), dtype="float32")
    convert(source, str(root / "packed"), dtype="float16", quantize=True, q_bits=8, q_group_size=64)
    yield root
    shutil.rmtree(root)


def as_published(source, folder, weights):
    """MLX's own layout: its config and one file of weights, with no tokenizer."""
    config = asdict(load_whisper(source).dims)
    if packing := json.loads((source / "config.json").read_text()).get("quantization"):
        config["quantization"] = packing
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    if weights.endswith(".npz"):
        mx.savez(folder / weights, **mx.load(source / "model.safetensors"))
    else:
        (folder / weights).hardlink_to(source / "model.safetensors")
    return folder


def test_with_no_argument_and_no_ffmpeg_it_uses_the_devices_default(real):
    if mx.default_device() != mx.cpu:
        pytest.skip("the default for Metal is too large to be a test model")
    env = {"PATH": real.env["PATH"].partition(":")[0], "PYTHONPROFILEIMPORTTIME": 1}
    with open(SPEECH, "rb") as audio, real.start("transcribe", stdin=audio, env=env) as process:
        record, imports = process.communicate()
    data = json.loads(record)["data"]
    assert (data["model"], data["language"]) == (WHISPER_BASE, "en")
    assert data["text"].endswith(PARK)
    assert b" mlx_whisper.decoding\n" in imports
    assert not any(b" %b\n" % slow in imports for slow in (b"numba", b"scipy", b"huggingface_hub"))


def test_words_times_and_scores_are_those_of_stock_mlx_whisper(real, converted, monkeypatch):
    folder = as_published(converted / "plain", real.home / "stock", "weights.safetensors")
    stock = json.loads(real.run([sys.executable, "-c", _STOCK, folder, SPEECH]).stdout)["segments"]
    engine = engine_for(real_models.folder(WHISPER))
    encoder, encoded = engine._model._model.encoder, []
    assert encoder._positional_embedding.dtype == mx.float32
    assert hasattr(type(encoder)(80, 2, 4, 1, 0), "_positional_embedding")
    encode = type(encoder).__call__
    monkeypatch.setattr(type(encoder), "__call__", lambda *a: encoded.append(1) or encode(*a))
    window, ending = events(engine, SPEECH)
    assert (ending.language, len(encoded)) == ("en", 1)
    assert [(s.start, s.end, s.text) for s in window.segments] == [
        (s["start"], s["end"], s["text"]) for s in stock
    ]
    assert window.segments[0].avg_logprob == pytest.approx(stock[0]["avg_logprob"], abs=0.01)


def test_a_quantized_npz_checkpoint_without_a_tokenizer_speaks(mlxk, converted):
    folder = as_published(converted / "packed", mlxk.home / "model", "weights.npz")
    assert mlxk("transcribe", "-m", folder, SPEECH).one["text"].endswith(PARK)


def test_every_layout_gives_the_same_tensors(tmp_path, converted):
    from mlx.utils import tree_flatten

    def tensors(folder):
        return dict(tree_flatten(load_whisper(folder).parameters()))

    wanted = tensors(real_models.folder(WHISPER))
    del wanted["alignment_heads"]
    bare = as_published(converted / "plain", tmp_path / "bare", "model.safetensors")
    for found in (tensors(converted / "plain"), tensors(bare)):
        assert all(np.array_equal(tensor, found[name]) for name, tensor in wanted.items())


def test_an_opening_that_the_prompt_or_the_earlier_text_has_is_not_skipped(real_served):
    prompted = real_served(
        "transcribe", "-m", WHISPER_BASE, "--prompt", "The weather is nice today.", SPEECH
    )
    assert "is nice today" in prompted.one["text"]
    meeting = decode_audio(SPEECH.with_name("meeting.wav").read_bytes()) * 32767
    write_wav(real_served.home / "again.wav", speech(), silence(6), speech(), meeting)
    assert (
        real_served("transcribe", "-m", WHISPER, "again.wav").one["text"].count("walk in the park")
        == 2
    )


@pytest.mark.parametrize(
    ("text", "heard", "skips"),
    [
        ("Please call me", "Maria, please call me", True),
        ("Okonkwo is here", "Oh, con quo is here", False),
        ("请给我打电话", "今天天气很好请给我打电话", True),
        ("Please call me", "Welcome to the show", None),
    ],
)
def test_another_spelling_of_a_name_is_no_skipped_opening(text, heard, skips):
    assert skips_opening(text, heard) is skips


def test_repeats_between_pauses_and_speech_under_hum_are_heard(real_served):
    write_wav(real_served.home / "repeats.wav", *(speech(), silence(1.2)) * 2)
    hum = 26_000 * np.sin(2 * np.pi * 50 / 16_000 * np.arange(len(speech())))
    write_wav(real_served.home / "hum.wav", hum + speech() / 100)
    repeats, hummed = real_served("transcribe", "-m", WHISPER_BASE, "repeats.wav", "hum.wav").ok
    assert (repeats["text"].count(PARK), hummed["text"].count(PARK)) == (2, 1)


def test_a_beep_does_not_garble_quiet_speech(real_served):
    beep = 32_000 * np.sign(np.sin(2 * np.pi * 300 / 16_000 * np.arange(800)))
    write_wav(real_served.home / "beep.wav", beep, speech() / 100)
    (heard,) = real_served("transcribe", "-m", WHISPER_BASE, "--language", "en", "beep.wav").ok
    assert "ice today" in heard["text"] and "are going to walk" in heard["text"]


def test_later_speech_in_another_language_is_told_once(real_served):
    spanish = decode_audio(SPANISH.read_bytes()) * 32767
    write_wav(real_served.home / "two.wav", spanish, *(silence(6), speech()) * 2)
    write_wav(real_served.home / "one.wav", speech(), silence(6), speech())
    two, one = real_served("transcribe", "-m", WHISPER, "two.wav", "one.wav").ok
    (told,) = (warning for warning in two["warnings"] if "it sounds" in warning)
    assert told.startswith("it sounds English from ")
    assert (two["language"], "taken for Spanish" in told) == ("es", True)
    assert "warnings" not in one


def test_a_language_that_is_only_guessed_is_told(real_served):
    (real_served.home / "fast.raw").write_bytes(speech().astype("<i2").tobytes())
    (fast,) = real_served("transcribe", "-m", WHISPER, "--raw-rate", "44100", "fast.raw").ok
    assert any("only a guess" in warning for warning in fast["warnings"])


def test_language_translation_prompt_and_word_times(real_served):
    write_wav(real_served.home / "late.wav", silence(40), speech())
    plain = "no capitals and no punctuation at all in this text okay"
    jobs = [
        {"file": str(SPANISH), "language": "auto"},
        {"file": str(SPANISH), "language": "Spanish", "translate": True},
        {"file": "late.wav", "prompt": plain, "word_timestamps": True},
    ]
    spanish, english, prompted = real_served(
        "transcribe", "-m", WHISPER, "--language", "en", stdin=jobs
    ).ok
    assert (spanish["language"], english["language"]) == ("es", "es")
    assert "casa es muy grande" in spanish["text"]
    assert "house" in english["text"]
    assert prompted["text"].islower()
    assert "words" not in spanish["segments"][0]
    words = [word for segment in prompted["segments"] for word in segment["words"]]
    assert " ".join(word["word"] for word in words) == prompted["text"]
    times = [time for word in words for time in (word["start"], word["end"])]
    assert times == sorted(times)
    assert 39 < times[0] < 40.5
    assert 43 < words[-1]["start"] < words[-1]["end"] < 44.5


@pytest.fixture
def shown(monkeypatch):
    """The earlier text and the temperature of each attempt at a window."""
    shown, run = [], whisper_decoding.DecodingTask.run

    def watched(task, features):
        if not task.options.sample_len:  # Such a one only listens to the opening.
            shown.append((task.tokenizer.decode(task.options.prompt), task.options.temperature))
        return run(task, features)

    monkeypatch.setattr(whisper_decoding.DecodingTask, "run", watched)
    return shown


@pytest.mark.parametrize("no_context", [False, True])
def test_a_window_is_shown_the_prompt_and_on_request_no_earlier_text(tmp_path, shown, no_context):
    engine = engine_for(scripted_whisper(tmp_path / "model"))
    options = SpeechOptions(prompt="Kaliko.", no_context=no_context, temperature=0.1)
    events(engine, write_wav(tmp_path / "a.wav", speech(35)), options)
    later = " Kaliko." if no_context else " Kaliko. Hello there. Goodbye!"
    assert shown == [(" Kaliko.", 0.1), (later, 0.1)]


def test_a_window_that_replays_earlier_text_is_decoded_again_without_it(tmp_path, shown):
    words = [f" {letter}" for letter in "abcdefghijklmnop"]
    engine = engine_for(scripted_whisper(tmp_path / "model", [0.0, *words, 30.0]))
    events(engine, write_wav(tmp_path / "a.wav", speech(35)))
    assert shown == [("", 0), ("".join(words), 0), ("", 0)]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
def test_a_model_runs_in_its_own_precision_as_on_metal(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(device, "materialize", lambda model: None)
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    file = scripted_whisper(tmp_path / "model") / "weights.safetensors"
    tensors = {name: tensor.astype(dtype) for name, tensor in mx.load(file).items()}
    mx.eval(tensors)
    mx.save_safetensors(file, tensors)
    engine = engine_for(file.parent)
    window, _ = events(engine, SPEECH)
    assert [segment.text for segment in window.segments] == [" Hello there.", " Goodbye!"]


@pytest.mark.parametrize(("repeats", "kept"), [(20, 20), (112, 1)])
def test_repeats_are_kept_if_they_end_by_themselves(monkeypatch, repeats, kept):
    def attempt(model, features, tokenizer, prompt, temperature):
        scores = {"avg_logprob": -0.1 - temperature, "no_speech_prob": 0, "compression_ratio": 9}
        return SimpleNamespace(tokens=[1, 2] * repeats, text="", temperature=temperature, **scores)

    monkeypatch.setattr(whisper_decoding, "_attempt", attempt)
    model = SimpleNamespace(dims=SimpleNamespace(n_text_ctx=448))
    best = whisper_decoding.decode_with_fallback(
        model, None, SimpleNamespace(timestamp_begin=99), [], [], 0
    )
    assert (best.tokens, best.looped) == ([1, 2] * kept, kept == 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"decoder.ln.bias": None}, "lack decoder.ln.bias"),
        ({"decoder.ln.bias": mx.zeros(3)}, "has the shape"),
        ({"decoder.blocks.1.mlp1.bias": mx.zeros(3)}, "no place for"),
    ],
)
def test_a_checkpoint_must_be_whole(tmp_path, change, cause):
    with pytest.raises(Failure, match=cause):
        load_whisper(changed(tmp_path, change))


def changed(home, change):
    file = scripted_whisper(home / "model") / "weights.safetensors"
    tensors = {name: t for name, t in (mx.load(file) | change).items() if t is not None}
    mx.eval(tensors)
    mx.save_safetensors(file, tensors)
    return file.parent


def test_nan_is_an_error_and_never_a_transcript(mlxk):
    model = changed(mlxk.home, {"encoder.ln_post.bias": mx.full(64, mx.nan)})
    assert mlxk("transcribe", "-m", model, SPEECH).error["type"] == "model_unhealthy"


def test_a_model_of_another_kind_names_its_tool(real):
    error = real("transcribe", "-m", real_models.CHAT, SPEECH).error
    assert error["type"] == "unsupported_model"
    assert "mlxk-gen" in error["message"]


def test_a_retry_does_not_win_by_leaving_out_the_first_sentence(monkeypatch):
    def attempt(model, features, tokenizer, prompt, temperature):
        text, ratio = ("I think so.", 1) if temperature else ("Nobody has. I think so.", 3)
        scores = {"avg_logprob": -0.1, "no_speech_prob": 0, "compression_ratio": ratio}
        return SimpleNamespace(tokens=text.split(), text=text, temperature=temperature, **scores)

    monkeypatch.setattr(whisper_decoding, "_attempt", attempt)
    model = SimpleNamespace(dims=SimpleNamespace(n_text_ctx=448))
    tokenizer = SimpleNamespace(timestamp_begin=9)
    monkeypatch.setattr(whisper_decoding, "replays", lambda *_: False)
    best = whisper_decoding.decode_with_fallback(model, None, tokenizer, [], [], 0)
    assert best.tokens[0] == "Nobody"


def test_repeats_that_were_heard_well_are_not_lost_to_a_retry(monkeypatch):
    def attempt(model, features, tokenizer, prompt, temperature):
        logprob = {0: -0.5, 0.2: -0.3}.get(temperature, -1.3)
        scores = {"avg_logprob": logprob, "no_speech_prob": 0.7, "compression_ratio": 5}
        return SimpleNamespace(tokens=[1, 2] * 7, text="", temperature=temperature, **scores)

    monkeypatch.setattr(whisper_decoding, "_attempt", attempt)
    model = SimpleNamespace(dims=SimpleNamespace(n_text_ctx=448))
    tokenizer = SimpleNamespace(timestamp_begin=9)
    best = whisper_decoding.decode_with_fallback(model, None, tokenizer, [], [], 0)
    assert (best.tokens, best.temperature) == ([1, 2] * 7, 0)
