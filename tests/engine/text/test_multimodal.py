"""Text, images and audio into a tiny random Gemma 4, against stock mlx-vlm."""

import io
import json
import shutil

import mlx.core as mx
import mlx_vlm
import numpy as np
import pytest
from mlx_vlm.generate import generate_step
from PIL import Image

from mlxk.core import extras
from mlxk.core.errors import Failure
from mlxk.core.models.folder import open_folder
from mlxk.engine import device
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from mlxk.engine.scheduler import stream
from mlxk.engine.text import loader
from mlxk.engine.text.request import AudioFile, ImageFile
from support import sound, tiny
from support.engines import answers, finish, request, texts
from sweep import vision_models

MARKS = ("image", "audio", "boi", "eoi", "boa", "eoa")
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<' + p.type + '>' }}{% endfor %}{% endif %}"
    "</s>{% endfor %}<|assistant|>"
)


def amend(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    folder, special = tmp_path_factory.mktemp("gemma"), [f"<{mark}>" for mark in MARKS]
    pieces = [f"w{number} " for number in range(49)] + ["<think>", "</think>"]
    ids = tiny.write_tokenizer(folder, pieces, [*special, "<|video|>"], TEMPLATE)
    marks = {f"{mark}_token": f"<{mark}>" for mark in MARKS}
    amend(folder / "tokenizer_config.json", extra_special_tokens=marks)
    config = vision_models.config_of("gemma4") | {f"{k}_id": ids[v] for k, v in marks.items()}
    config["audio_config"] = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config["audio_config"] |= {"output_proj_dims": 32, "use_clipped_linears": False}
    config["video_token_id"] = ids["<|video|>"]
    weights = str(folder / "model.safetensors")
    vision_models.build(config, 16).save_weights(weights)
    (folder / "config.json").write_text(json.dumps(config))
    images = {"patch_size": 4, "max_soft_tokens": 4, "pooling_kernel_size": 2}
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    return folder


def tone(folder, hertz, seconds=0.5):
    samples = 0.3 * np.sin(np.arange(int(seconds * sound.RATE)) * 2 * np.pi * hertz / sound.RATE)
    sound.write_wav(path := folder / f"{hertz}.wav", samples.astype(np.float32))
    return path


def hearing(path):
    asked = request("What is this?")
    messages = [asked.messages[0] | {"audio": 1}]
    return asked._replace(messages=messages, audio=(AudioFile(path.name, path.read_bytes()),))


def seeing(colour):
    Image.new("RGB", (16, 16), colour).save(file := io.BytesIO(), "PNG")
    asked = request("What is this?")
    messages = [asked.messages[0] | {"images": 1}]
    return asked._replace(messages=messages, images=(ImageFile("x.png", file.getvalue()),))


def test_recordings_give_stock_mlx_vlms_text(gemma, tmp_path):
    paths = [tone(tmp_path, 200), tone(tmp_path, 3000, 0.8)]
    engine = load_engine(open_folder(gemma), EngineOptions(expects_media=True))
    ours = answers(engine, [hearing(path) for path in paths])
    model, processor = mlx_vlm.load(str(gemma))
    device.materialize(model)
    prompt = mlx_vlm.apply_chat_template(processor, model.config, "What is this?", num_audios=1)
    for path, answer in zip(paths, ours, strict=True):
        inputs = mlx_vlm.prepare_inputs(processor, audio=[str(path)], prompts=prompt)
        ids, mask = inputs.pop("input_ids"), inputs.pop("attention_mask")
        steps = generate_step(ids, model, None, mask, max_tokens=6, temperature=0, **inputs)
        stock = processor.tokenizer.decode([token for token, _ in steps], skip_special_tokens=True)
        assert (answer.text, answer.prompt_tokens) == (stock.strip().rstrip("\ufffd"), ids.size)
    assert ours[0].text != ours[1].text

    with pytest.raises(Failure, match="only the first 30 s"):
        engine.submit(0, hearing(tone(tmp_path, 100, 31)))
    (tmp_path / "text.wav").write_text("no sound")
    with pytest.raises(Failure, match=r"text\.wav"):
        engine.submit(0, hearing(tmp_path / "text.wav"))


def test_the_record_says_that_the_model_takes_audio(mlxk, gemma):
    assert {"vision", "audio-input"} <= {*mlxk("show", gemma).one["capabilities"]}


def test_a_text_model_refuses_a_recording(babbler, tmp_path):
    with pytest.raises(Failure, match="cannot hear"):
        load_engine(open_folder(babbler), EngineOptions()).submit(0, hearing(tone(tmp_path, 200)))


def test_mlx_vlm_is_loaded_only_for_the_first_image(gemma, monkeypatch):
    loads, load = [], mlx_vlm.load
    monkeypatch.setattr(mlx_vlm, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    engine, plain = load_engine(open_folder(gemma), EngineOptions()), [request("a"), request("bc")]
    expected = texts(engine, plain)
    assert not loads
    *before, red, blue = texts(engine, [*plain, seeing("red"), seeing("blue")])
    assert (before, len(loads)) == (expected, 1)
    assert red != blue
    again, *after = texts(engine, [seeing("blue"), *plain])
    assert (again, after) == (blue, [texts(engine, [each])[0] for each in plain])
    assert len(loads) == 1


def test_a_served_model_takes_its_first_image_beside_a_running_answer(gemma):
    engine = load_engine(open_folder(gemma), EngineOptions(conversations=True))
    engine.submit(0, request("a", max_tokens=500))
    engine.step()
    engine.submit(1, seeing("red"))
    assert engine.has_room
    (first,) = finish(engine, 1)
    assert first.images


def test_text_gets_the_same_prompt_from_either_library(gemma, tmp_path):
    shutil.copytree(gemma, folder := tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE + "{{ enable_thinking }}")
    options = EngineOptions(), EngineOptions(conversations=True)
    engines = [load_engine(open_folder(folder), each) for each in options]
    local, served = (answers(engine, [request("a", "b", "c")])[0] for engine in engines)
    assert local.prompt_tokens == served.prompt_tokens


@pytest.mark.parametrize("is_served", [False, True])
@pytest.mark.parametrize(
    ("missing", "cause"),
    [("vision_tower", "no weights for images"), ("patch_embedder", "does not load for media")],
)
def test_a_model_that_lacks_vision_weights_still_answers_text(
    gemma, tmp_path, is_served, missing, cause
):
    shutil.copytree(gemma, folder := tmp_path / "model")
    weights = mx.load(str(gemma / "model.safetensors"))
    kept = {name: array for name, array in weights.items() if missing not in name}
    mx.save_safetensors(str(folder / "model.safetensors"), kept)
    engine = load_engine(open_folder(folder), EngineOptions(conversations=is_served))
    for _ in range(2):
        with pytest.raises(Failure, match=cause):
            list(stream(engine, seeing("red")))
        assert texts(engine, [request("a")])[0]


def test_an_adapter_changes_the_answer_or_is_refused(gemma, tmp_path):
    lora = {"rank": 2, "scale": 9.0, "dropout": 0.0}
    (tmp_path / "adapter_config.json").write_text(
        json.dumps({"num_layers": 1, "lora_parameters": lora})
    )

    def answer(layer, fill):
        shapes = {f"{layer}.lora_a": (128, 2), f"{layer}.lora_b": (2, 64)}
        weights = {k: fill * mx.random.normal(v, key=mx.random.key(0)) for k, v in shapes.items()}
        mx.save_safetensors(str(tmp_path / "adapters.safetensors"), weights)
        engine = load_engine(open_folder(gemma), EngineOptions(adapter=str(tmp_path)))
        return texts(engine, [request("a")])

    layer = "model.layers.3.mlp.down_proj"
    assert answer(f"language_model.{layer}", 1) != answer(f"language_model.{layer}", 0)
    with pytest.raises(Failure, match="no place for"):
        answer(layer, 1)
    (tmp_path / "adapter_config.json").unlink()
    with pytest.raises(Failure, match="is no adapter"):
        answer(layer, 1)


def test_an_option_that_needs_mlx_lm_is_named_where_that_lacks_the_model(gemma, tmp_path):
    shutil.copytree(gemma, folder := tmp_path / "model")
    amend(folder / "config.json", model_type="idefics3")
    with pytest.raises(Failure, match="drop --kv-bits"):
        load_engine(open_folder(folder), EngineOptions(kv_bits=8))


@pytest.mark.parametrize("expects_media", [False, True])
def test_without_the_vision_extra_only_the_images_are_refused(gemma, monkeypatch, expects_media):
    for module in (extras, loader):
        monkeypatch.setattr(module, "has_extra", lambda extra: False)
    engine = load_engine(open_folder(gemma), EngineOptions(expects_media=expects_media))
    with pytest.raises(Failure, match="the vision extra is not installed"):
        engine.submit(0, seeing("red"))
    assert answers(engine, [request("a")])[0].prompt_tokens == 5
