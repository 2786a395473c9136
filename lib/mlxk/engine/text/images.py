"""Opens image files as upright RGB pictures, and reads their EXIF data."""

import io
import math
import warnings
from datetime import UTC, datetime

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mlxk.core.errors import Failure
from mlxk.engine.text.request import Exif, ImageFile, ImageInfo, Position

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "BMP", "TIFF")
_WHITES = {"F": (1, 255, 65535), "I": (255, 65535)}
_MAX_PIXELS = 150_000_000


def open_image(file: ImageFile, longest_side: int | None) -> tuple[Image.Image, ImageInfo]:
    """The picture for the model, and its entry in the record's `images`."""
    pillow_heif.register_heif_opener()
    # The zeros that an unfinished download leaves would decode as a JPEG's pixels.
    content = file.content.rstrip(b"\0") if file.content.startswith(b"\xff\xd8") else file.content
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > _MAX_PIXELS:
            raise Image.DecompressionBombError
        exif = _exif(image.getexif())
        image = _opaque(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        message = f"{file.name} has over {_MAX_PIXELS // 10**6} megapixels; scale it down"
        raise Failure("invalid_input", message, file=file.name) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        kinds = "JPEG, PNG, WebP, GIF, HEIC, BMP or TIFF"
        cause = f"is not a {kinds} image" if unknown else f"is damaged: {error}"
        raise Failure("invalid_input", f"{file.name} {cause}", file=file.name) from error
    entry = ImageInfo(file=file.name, width=image.width, height=image.height, exif=exif)
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    return image, entry


def _opaque(image: Image.Image) -> Image.Image:
    """Convert to RGB. Dropping transparency would turn black text on nothing all black."""
    if image.mode in _WHITES or image.mode.startswith("I;16"):
        image = _in_eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    ground = Image.new("RGBA", image.size, "gray" if _has_light_edges(image) else "white")
    return Image.alpha_composite(ground, image).convert("RGB")


def _has_light_edges(image: Image.Image) -> bool:
    """Whether shapes would melt into a white background, as those of a dark theme do."""
    solid = np.asarray(image.getchannel("A")) > 127
    around = np.pad(solid, 1, constant_values=True)
    inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    edges = np.asarray(image.convert("L"))[solid & ~inner]
    return bool(10 * np.count_nonzero(edges > 220) > len(edges))


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Scale a deep grey image, which Pillow's own conversion would clip to black or white.

    A 32-bit file does not say which value is white. It is taken to be the least of the usual ones
    that holds every pixel, and otherwise the pixels' own range is stretched.
    """
    values = np.asarray(image).astype(np.float32)
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    usual = _WHITES.get(image.mode, (65535,))
    white = next((white for white in usual if high <= white), high) if low == 0 else high
    levels = np.nan_to_num((values - low) * (255 / (white - low))).clip(0, 255)
    grey = Image.fromarray(levels.round().astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear).convert("L"))
    return grey


def _exif(tags: Image.Exif) -> Exif:
    base, details = ExifTags.Base, tags.get_ifd(ExifTags.IFD.Exif)
    make, model = (str(tags.get(tag) or "").strip("\0 ") for tag in (base.Make, base.Model))
    gps = tags.get_ifd(ExifTags.IFD.GPSInfo)
    latitude = _degrees(gps.get(ExifTags.GPS.GPSLatitude), gps.get(ExifTags.GPS.GPSLatitudeRef))
    longitude = _degrees(gps.get(ExifTags.GPS.GPSLongitude), gps.get(ExifTags.GPS.GPSLongitudeRef))
    position = None
    if latitude is not None and longitude is not None:
        position = Position(latitude=latitude, longitude=longitude)
    taken = details.get(base.DateTimeOriginal) or tags.get(base.DateTime)
    return {
        "time": _time(taken, details.get(base.OffsetTimeOriginal)),
        "gps": position,
        "camera": (model if model.startswith(make) else f"{make} {model}".strip()) or None,
    }


def _degrees(parts: object, hemisphere: object) -> float | None:
    if not isinstance(parts, tuple):
        return None
    try:
        degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
    except (TypeError, ValueError):
        return None
    sign = -1 if hemisphere in ("S", "W") and degrees else 1
    return round(sign * degrees, 6) if math.isfinite(degrees) else None


def _time(taken: object, offset: object) -> str | None:
    """The time in UTC if the camera noted its zone, and otherwise its clock's, without the Z."""
    try:
        clock = datetime.strptime(str(taken).strip("\0 "), "%Y:%m:%d %H:%M:%S").isoformat()
    except ValueError:
        return None
    try:
        moment = datetime.strptime(f"{clock}{offset}".strip("\0 "), "%Y-%m-%dT%H:%M:%S%z")
        return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):
        return clock


def exif_sentences(entries: list[ImageInfo]) -> str:
    """Say what the cameras recorded, in sentences for the prompt."""
    lines = []
    for number, entry in enumerate(entries, 1):
        exif = entry["exif"]
        gps = exif["gps"]
        facts = [
            exif["time"] and f"on {exif['time']}",
            f"at latitude {gps['latitude']}, longitude {gps['longitude']}" if gps else None,
            exif["camera"] and f"with {exif['camera']}",
        ]
        if any(facts):
            lines.append(f"Image {number} was taken {', '.join(filter(None, facts))}.\n")
    return "".join(lines)
