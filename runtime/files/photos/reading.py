"""Decode a photo without losing its alpha, depth or colour layout, or refuse it by name."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from damenet.core.photos import MAX_PHOTO_PIXELS
from damenet.errors import DamenetError
from damenet.runtime.files.photos import gdal, measurements, tiff_pages
from damenet.runtime.files.photos.pixels import Layout, Pixels

MAX_FILE_BYTES = 700 * 2**20  # the largest picture, uncompressed, in four 16-bit channels
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_PNG_DEPTH_AT, _PNG_COLOUR_AT = 24, 25
_SIZE_LIMIT = f"past the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels"


@dataclass(frozen=True, slots=True)
class PhotoFile:
    data: bytes
    format: str
    """Pillow's name for what the file holds, whatever its suffix says."""
    orientation: int
    pixels: Pixels
    """Upright: the model knows that rain falls downwards."""
    is_map: bool = False
    """Whether anything stored in it or beside it depends on where its pixels are."""


def read_photo(path: Path) -> PhotoFile:
    """Errors do not name the file; the caller does."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DamenetError(f"the file is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
    data = path.read_bytes()
    if data.startswith(tiff_pages.SIGNATURES):
        return _read_tiff(path, data)
    with opened(data) as image:
        _check_size(*image.size)
        # A camera's JPEG with an appended preview opens as MPO.
        format_name = "JPEG" if image.format == "MPO" else str(image.format)
        if format_name == "TIFF":
            raise DamenetError("this TIFF is damaged: its header is not valid")
        if format_name != "JPEG" and getattr(image, "is_animated", False):
            raise DamenetError("it holds several pages or frames: save each as a file of its own")
        exif = image.getexif()
        if format_name == "JPEG":
            measurements.check_jpeg(data, exif.get(ExifTags.Base.Make))
        orientation = _orientation(exif.get(ExifTags.Base.Orientation))
        pixels, has_palette = _decoded(image, data), image.mode in ("P", "PA")
    if (
        format_name == "JPEG"
        and (mask := gdal.jpeg_mask(data, pixels.values.shape[:2])) is not None
    ):
        pixels = pixels.only(mask)
    facts = gdal.map_facts(path)
    is_map = bool(facts.is_placed or facts.no_data or facts.mask_file or pixels.valid is not None)
    if pixels.layout.endswith("A"):
        pixels = pixels.only(pixels.values[..., -1] > 0)
    pixels = _as_on_map(pixels, facts, has_palette)
    return PhotoFile(data, format_name, orientation, pixels.turned(orientation), is_map)


def _read_tiff(path: Path, data: bytes) -> PhotoFile:
    with tiff_pages.opened_tiff(data) as tiff:
        page = tiff.pages.first
        measurements.check_tiff(page)
        _check_size(page.imagewidth, page.imagelength)
        pages = tiff_pages.all_pages(tiff)
        orientation = _orientation(page.tags.valueof(ExifTags.Base.Orientation))
        if layout := tiff_pages.colour_layout(page):
            pixels = tiff_pages.page_pixels(page, tiff_pages.bands(page), layout)
        else:
            with opened(data) as image:  # Pillow converts palettes and the like, and turns them
                pixels = _decoded(image, data).turned(orientation, back=True)
            if pixels.values.shape[:2] != (page.imagelength, page.imagewidth):
                raise DamenetError("this TIFF is damaged: its tags disagree about its size")
        pixels = _as_on_map(
            tiff_pages.masked(pixels, pages), gdal.map_facts(path, page), not layout
        )
    measurements.check_tiff_values(pixels)
    return PhotoFile(data, "TIFF", orientation, pixels.turned(orientation), True)


def _as_on_map(pixels: Pixels, facts: gdal.MapFacts, is_converted: bool) -> Pixels:
    marked = facts.applied(pixels)
    measurements.check_map(marked, facts, is_converted)
    if is_converted and marked.no_data:
        raise DamenetError("its no-data value would not survive conversion: save it as RGB")
    return marked


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PHOTO_PIXELS:
        raise DamenetError(f"{width}x{height} is {_SIZE_LIMIT}")


def _orientation(tag: object) -> int:
    return int(tag) if isinstance(tag, int) else 1


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """The picture with only its header read. What Pillow raises inside becomes one line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd metadata, or sizes that we check
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                yield image
    except DamenetError:
        raise
    except Image.DecompressionBombError as error:
        raise DamenetError(f"the picture is {_SIZE_LIMIT}") from error
    except UnidentifiedImageError as error:
        raise DamenetError(
            "it is empty, damaged, or not an 8-bit or 16-bit JPEG, PNG, TIFF, WebP or BMP"
        ) from error
    except Exception as error:  # damaged files make Pillow raise errors of nearly every type
        raise DamenetError(f"its picture or metadata cannot be handled: {error}") from error


def _decoded(image: Image.Image, data: bytes) -> Pixels:
    image.load()
    if image.format == "PNG" and data[_PNG_DEPTH_AT] == 16:
        return _deep_png(image, data)
    if image.mode.startswith("I;16"):
        return Pixels(np.asarray(image).astype(np.uint16)[..., None], "L")
    if image.mode not in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr"):
        raise DamenetError(f"the colour mode {image.mode} is not supported: save it as RGB")
    layout = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    layout += "A" if image.has_transparency_data else ""
    values = np.asarray(image if image.mode == layout else image.convert(layout))
    return Pixels(np.atleast_3d(values), cast(Layout, layout))


def _deep_png(image: Image.Image, data: bytes) -> Pixels:
    """Pillow would cut 16-bit colour to 8 bits without a word."""
    is_grey = not data[_PNG_COLOUR_AT] & 2
    if is_grey and image.has_transparency_data:
        raise DamenetError("16-bit grey with alpha is not supported: save it as 16-bit RGBA")
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise DamenetError("this 16-bit PNG is damaged")
    if is_grey:
        return Pixels(values[..., None], "L")
    if values.shape[2] == 4:
        return Pixels(cv2.cvtColor(values, cv2.COLOR_BGRA2RGBA), "RGBA")
    return Pixels(cv2.cvtColor(values, cv2.COLOR_BGR2RGB), "RGB")
