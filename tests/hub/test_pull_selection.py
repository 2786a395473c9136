"""The files taken from repositories shaped like well-known ones."""

import pytest

from mlxk.core.errors import Failure
from mlxk.hub.selection import Selection, choose

SHARDS = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors"
QUANTS = "m-Q4.gguf m-Q8-00001-of-00002.gguf m-Q8-00002-of-00002.gguf README.md"
TAKEN_AND_LEFT = {
    "every framework": (
        "config.json model.safetensors merges.txt vocab.json LICENSE README.md",
        "pytorch_model.bin tf_model.h5 flax_model.msgpack rust_model.ot 64.tflite m.gguf "
        "onnx/model.onnx onnx/config.json openvino/model.bin .gitattributes logo.png",
    ),
    "shards and originals": (
        f"{SHARDS} model.safetensors.index.json tokenizer.model.v3 chat_template.jinja",
        "consolidated.safetensors original/consolidated.00.pth original/params.json "
        "pytorch_model-00001-of-00001.bin pytorch_model.bin.index.json",
    ),
    "precisions": (
        "model.safetensors",
        "model.fp32-00001-of-00001.safetensors model.safetensors.index.fp32.json",
    ),
    "training run": (
        "model.safetensors modeling_x.py",
        "training_args.bin optimizer.pt checkpoint-500/model.safetensors runs/x/events.out",
    ),
    "sentence-transformers": (
        "model.safetensors 1_Pooling/config.json 2_Dense/pytorch_model.bin",
        "pytorch_model.bin",
    ),
    "only PyTorch": ("pytorch_model.bin config.json", "tf_model.h5"),
    "MLX Whisper": ("weights.npz config.json multilingual.tiktoken", ""),
    "Parakeet": ("config.json model.safetensors tokenizer.json", "parakeet.nemo"),
    "SenseVoice": ("config.json model.safetensors am.mvn spectok.bpe.model", "example/en.mp3"),
    "MMS": (
        "model.safetensors adapter.eng.safetensors vocab.json",
        "adapter.deu.safetensors adapter.azj-script_latin.safetensors adapter.eng.bin",
    ),
    "one GGUF": ("m.gguf mmproj-m.gguf", ""),
    "only ONNX": ("onnx/model.onnx config.json", ""),
    "unknown format": ("model.joblib README.md", ""),
}


@pytest.mark.parametrize("shape", TAKEN_AND_LEFT)
def test_only_one_copy_of_the_weights_is_taken(shape):
    taken, left = map(str.split, TAKEN_AND_LEFT[shape])
    assert sorted(choose("t/m", taken + left, Selection())) == sorted(taken)


def test_a_gguf_edition_must_be_chosen_and_is_taken_whole():
    with pytest.raises(Failure, match="2 GGUF editions"):
        choose("t/m", QUANTS.split(), Selection())
    whole = sorted(QUANTS.split()[1:])
    assert choose("t/m", QUANTS.split(), Selection(include=("*Q8-00001*",))) == whole
    assert choose("t/m", QUANTS.split(), Selection(), had=["m-Q8-00002-of-00002.gguf"]) == whole


def test_excluding_a_format_takes_the_next():
    files = ["model.safetensors", "pytorch_model.bin"]
    assert choose("t/m", files, Selection(exclude=("*.safetensors",))) == ["pytorch_model.bin"]


@pytest.mark.parametrize("selection", [Selection(include=("*.typo",)), Selection(exclude=("m*",))])
def test_a_pattern_that_cannot_be_meant_is_refused(selection):
    with pytest.raises(Failure) as refusal:
        choose("t/m", ["config.json", "model.safetensors"], selection)
    assert refusal.value.type == "invalid_input"
