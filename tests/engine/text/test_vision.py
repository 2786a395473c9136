"""Images in mlxk-gen."""

import io

import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageDraw

from mlxk.core.errors import Failure
from mlxk.engine.text.images import open_image
from mlxk.engine.text.request import ImageFile
from support.real_models import VISION

pillow_heif.register_heif_opener()

QUESTION = "What colour is the circle?"


def circle(path, colour, **options):
    image = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(image).ellipse((80, 30, 220, 170), fill=colour)
    image.save(path, **options)


def camera():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: "Acme", ExifTags.Base.Model: "One"})
    taken = {ExifTags.Base.DateTimeOriginal: "2026:01:31 09:00:00"}
    exif.get_ifd(ExifTags.IFD.Exif).update(taken | {ExifTags.Base.OffsetTimeOriginal: "+01:00"})
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (0, 0, 0), 3: "W", 4: (78, 30, 0)})
    return exif


def opened(image, format, longest=None, **options):
    image.save(file := io.BytesIO(), format, **options)
    return open_image(ImageFile("x", file.getvalue()), longest)


def test_each_job_sees_its_own_image_and_a_bad_one_fails_alone(real, tmp_path):
    circle(tmp_path / "red.jpg", "red", exif=camera())
    circle(tmp_path / "blue.heic", "blue")
    (tmp_path / "text.jpg").write_text("no picture")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "red.jpg").read_bytes()[:1500])
    names = ["red.jpg", "missing.jpg", "text.jpg", "cut.jpg", "http://127.0.0.1:1/x.jpg"]
    jobs = [{"images": [name], "no_tiling": True} for name in names]
    jobs.append({"images": ["blue.heic"], "max_image_size": 512, "choices": ["Red", "Blue"]})
    ran = real("gen", VISION, QUESTION, "--max-tokens", 8, stdin=jobs)
    red, blue = ran.data
    assert "red" in red["text"].lower()
    assert blue["text"] == "Blue"
    assert red["usage"]["prompt_tokens"] == blue["usage"]["prompt_tokens"] == 81
    assert blue["usage"]["completion_tokens"] == 1
    assert 1 < red["usage"]["completion_tokens"] <= 8
    assert [(e["id"], e["type"]) for e in ran.errors] == [(n, "invalid_input") for n in range(2, 6)]
    gps = {"latitude": 0, "longitude": -78.5}
    exif = {"time": "2026-01-31T08:00:00Z", "gps": gps, "camera": "Acme One"}
    assert red["images"] == [{"file": "red.jpg", "width": 300, "height": 200, "exif": exif}]


def test_the_image_flags(real_served, tmp_path):
    circle(tmp_path / "photo.jpg", "red", exif=camera())
    flags = ["--image", "photo.jpg", "--no-tiling", "--exif-context", "--max-tokens", 1]
    assert 110 < real_served("gen", VISION, QUESTION, *flags).one["usage"]["prompt_tokens"] < 150


def test_an_image_placeholder_in_the_text_is_named(real_served, tmp_path):
    circle(tmp_path / "photo.jpg", "red")
    ran = real_served("gen", VISION, "Is <image> a tag?", "--image", "photo.jpg", "--no-tiling")
    assert "the text holds <image>" in ran.error["message"]


def test_a_vision_model_samples_by_its_seed(real_served):
    jobs = [{"prompt": "Write a word.", "seed": seed} for seed in (1, 2, 1)]
    answers = real_served("gen", VISION, "--temperature", 2, "--max-tokens", 4, stdin=jobs).ok
    assert answers[0]["text"] == answers[2]["text"] != answers[1]["text"]


def test_a_text_model_refuses_an_image(served, babbler, tmp_path):
    circle(tmp_path / "photo.png", "red")
    assert served("gen", babbler, "q", "--image", "photo.png").error["type"] == "unsupported_model"


def test_an_oversized_image_is_its_jobs_error(real_served, tmp_path):
    Image.new("1", (13000, 13000)).save(tmp_path / "huge.png")
    assert "megapixels" in real_served("gen", VISION, "q", "--image", "huge.png").error["message"]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "HEIF"])
def test_formats(format):
    image, entry = opened(Image.new("RGB", (80, 40), "red"), format, longest=40)
    assert (image.mode, image.size, entry["width"]) == ("RGB", (40, 20), 80)
    assert image.getpixel((5, 5))[0] > 240


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert opened(Image.new("RGB", (4, 2)), "JPEG", exif=exif)[0].size == (2, 4)


def test_transparency_becomes_white():
    assert opened(Image.new("RGBA", (2, 2)), "PNG")[0].getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("mode", "grey"),
    [
        *[(mode, 128) for mode in ("L", "I", "F")],
        *[(mode, 0x8080) for mode in ("I;16", "I;16L", "I;16B", "I")],
        ("F", 0.5),
        *[(mode, None) for mode in ("P", "PA", "LA", "RGBA", "RGBX", "CMYK", "YCbCr", "LAB")],
    ],
)
def test_grey_stays_grey_in_every_mode(mode, grey):
    if grey is None:
        image = Image.new("L", (8, 8), 128).convert("RGB" if mode[0] != "P" else "P").convert(mode)
    else:
        image = Image.new(mode, (8, 8), grey)
    assert opened(image, "TIFF")[0].getpixel((4, 4)) == pytest.approx((128, 128, 128), abs=2)


def test_a_signed_image_is_stretched_and_a_missing_value_is_black():
    image = Image.new("F", (4, 1))
    image.putdata([-1000, 0, 1000, float("nan")])
    assert [opened(image, "TIFF")[0].getpixel((x, 0))[0] for x in range(4)] == [0, 128, 255, 0]


def test_a_transparent_value_of_a_deep_image_becomes_white():
    image = Image.new("I;16", (2, 1), 300)
    image.putpixel((1, 0), 301)
    pixels = opened(image, "PNG", transparency=300)[0]
    assert (pixels.getpixel((0, 0)), pixels.getpixel((1, 0))) == ((255, 255, 255), (1, 1, 1))


def test_choices_are_scored_after_the_space_that_the_model_begins_with(real_served, tmp_path):
    Image.new("RGB", (64, 64), "orange").save(tmp_path / "a.png")
    flags = ["--image", "a.png", "--no-tiling", "--choices", "Orange", "--choices", "Blue"]
    answer = real_served("gen", VISION, "What colour is this image? Answer with one word.", *flags)
    assert (answer.one["text"], list(answer.one["probabilities"])) == ("Orange", ["Orange", "Blue"])
    assert answer.one["probability"] > 0.9


def test_a_jpeg_that_ends_in_zeros_is_damaged_unless_they_are_only_padding():
    Image.effect_noise((64, 64), 50).save(file := io.BytesIO(), "JPEG")
    whole = file.getvalue()
    assert open_image(ImageFile("x", whole + bytes(999)), None)[0].size == (64, 64)
    with pytest.raises(Failure, match="is damaged"):
        open_image(ImageFile("x", whole[: len(whole) // 2] + bytes(9999)), None)


@pytest.mark.parametrize(("ink", "ground"), [("black", 255), ("white", 128)])
def test_a_shape_on_nothing_gets_a_background_that_shows_it(ink, ground):
    logo = Image.new("RGBA", (40, 40))
    logo.paste(ink, (10, 10, 30, 30))
    assert opened(logo, "PNG")[0].getpixel((0, 0)) == (ground,) * 3
