"""Image files to upright RGB pictures, and what their EXIF says."""

import io
import math
import warnings
from datetime import UTC, datetime
from typing import Any

import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mlxk.core.errors import Failure
from mlxk.engine.text.request import ImageFile

pillow_heif.register_heif_opener()

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "BMP", "TIFF")
_MAX_PIXELS = 150_000_000


def open_image(file: ImageFile, longest_side: int | None) -> tuple[Image.Image, dict[str, Any]]:
    """The picture for the model, and its entry in the record's `images`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(file.content), formats=_FORMATS)
        if image.width * image.height > _MAX_PIXELS:
            raise Image.DecompressionBombError
        exif = _exif(image.getexif())
        image = _on_white(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        message = f"{file.name} has over {_MAX_PIXELS // 10**6} megapixels; scale it down"
        raise Failure("invalid_input", message, file=file.name) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "is not a JPEG, PNG, WebP, GIF or HEIC image" if unknown else f"is damaged: {error}"
        raise Failure("invalid_input", f"{file.name} {cause}", file=file.name) from error
    entry = {"file": file.name, "width": image.width, "height": image.height, "exif": exif}
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    return image, entry


def _on_white(image: Image.Image) -> Image.Image:
    """RGB. Dropping transparency would turn black text on nothing into a black picture."""
    if image.mode.startswith("I;16"):  # converting would clip these to white
        image = image.point(lambda value: value / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _exif(tags: Image.Exif) -> dict[str, Any]:
    base, details = ExifTags.Base, tags.get_ifd(ExifTags.IFD.Exif)
    make, model = (str(tags.get(tag) or "").strip("\0 ") for tag in (base.Make, base.Model))
    gps = tags.get_ifd(ExifTags.IFD.GPSInfo)
    latitude = _degrees(gps.get(ExifTags.GPS.GPSLatitude), gps.get(ExifTags.GPS.GPSLatitudeRef))
    longitude = _degrees(gps.get(ExifTags.GPS.GPSLongitude), gps.get(ExifTags.GPS.GPSLongitudeRef))
    located = latitude is not None and longitude is not None
    taken = details.get(base.DateTimeOriginal) or tags.get(base.DateTime)
    return {
        "time": _time(taken, details.get(base.OffsetTimeOriginal)),
        "gps": {"latitude": latitude, "longitude": longitude} if located else None,
        "camera": (model if model.startswith(make) else f"{make} {model}".strip()) or None,
    }


def _degrees(parts: Any, hemisphere: Any) -> float | None:
    try:
        degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
    except (TypeError, ValueError):
        return None
    sign = -1 if hemisphere in ("S", "W") and degrees else 1
    return round(sign * degrees, 6) if math.isfinite(degrees) else None


def _time(taken: Any, offset: Any) -> str | None:
    """UTC where the camera noted its zone; otherwise its clock's reading, without the Z."""
    try:
        clock = datetime.strptime(str(taken).strip("\0 "), "%Y:%m:%d %H:%M:%S").isoformat()
    except ValueError:
        return None
    try:
        moment = datetime.strptime(f"{clock}{offset}".strip("\0 "), "%Y-%m-%dT%H:%M:%S%z")
        return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):
        return clock


def exif_sentences(entries: list[dict[str, Any]]) -> str:
    """What the cameras recorded, for the prompt."""
    lines = []
    for number, entry in enumerate(entries, 1):
        exif = entry["exif"]
        gps = exif["gps"] and "at latitude {latitude}, longitude {longitude}".format(**exif["gps"])
        facts = [
            exif["time"] and f"on {exif['time']}",
            gps,
            exif["camera"] and f"with {exif['camera']}",
        ]
        if any(facts):
            lines.append(f"Image {number} was taken {', '.join(filter(None, facts))}.\n")
    return "".join(lines)
