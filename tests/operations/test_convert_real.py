"""Published models at 8 bits: right through our tools, and loadable by the stock libraries."""

import re
import sys

from PIL import Image

from support.commands import SPEECH
from support.real_models import CHAT, VISION, WHISPER


def quantized(real, name):
    made = real("convert", name, "--quantize", 8).one
    assert (made["quantization"]["bits"], made["runtime_compatible"]) == (8, True)
    checked = real("health", made["name"]).one
    assert (checked["health"], checked["warnings"]) == ("healthy", [])
    return made


def stock(real, code, *args):
    ran = real.run([sys.executable, "-c", f"import sys; path = sys.argv[1]\n{code}", *args])
    assert ran.status == 0, ran.stderr
    return ran.text.split()


def test_a_text_model(real):
    made = quantized(real, CHAT)
    question = "What is the capital of France?"
    assert "Paris" in real("gen", "-n", made["name"], question, "--max-tokens", 10).one["text"]
    code = "import mlx_lm; print(mlx_lm.load(path)[0].layers[0].mlp.up_proj.bits)"
    assert stock(real, code, made["path"]) == ["8"]


def test_a_vision_model_keeps_its_eyes(real):
    made = quantized(real, VISION)
    Image.new("RGB", (256, 256), "red").save(real.home / "a.png")
    flags = ("--image", "a.png", "--no-tiling", "--max-tokens", 10)
    answer = real("gen", "-n", made["name"], "What color is this image?", *flags).one
    assert re.search(r"\bred\b", answer["text"], re.IGNORECASE)
    code = (
        "import mlx_vlm; model, processor = mlx_vlm.load(path, trust_remote_code=False)\n"
        "print(model.layers[0].mlp.up_proj.bits, len(model.vision_model.encoder.layers))\n"
        "print(processor.image_processor.do_resize)"
    )
    assert stock(real, code, made["path"]) == ["8", "12", "True"]


def test_whisper(real):
    made = quantized(real, WHISPER)
    heard = [real("transcribe", "-m", name, SPEECH).one["text"] for name in (made["name"], WHISPER)]
    words, right = (re.findall(r"\w+", text.lower()) for text in heard)
    assert words == right and len(right) > 5
    code = (
        "from mlx_whisper.load_models import load_model\n"
        "print(load_model(path).decoder.blocks[0].mlp1.bits)"
    )
    assert stock(real, code, made["path"]) == ["8"]
