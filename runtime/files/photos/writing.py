"""Encode new pixels with a photo's metadata, in its own format or another."""

import io
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from damenet.errors import DamenetError
from damenet.runtime.files.photos.pixels import Pixels
from damenet.runtime.files.photos.reading import PhotoFile, opened
from damenet.runtime.files.photos.splicing import mark_webp, splice_jpeg, splice_png
from damenet.runtime.files.photos.tiff_writing import PIXEL_TAGS, PROCESSING_SOFTWARE, rewrite_tiff

_OPTIONS: dict[str, dict[str, Any]] = {
    # The original's own tables would put back the blocking that has just been removed.
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "PNG": {"compress_level": 3},
    "TIFF": {"compression": "raw"},  # Pillow's compressing writer cannot write GPS tags
    "WEBP": {"lossless": True, "exact": True, "method": 1},
    "BMP": {},
}
_HOLDS = {
    "JPEG": {"L", "RGB", "CMYK"},
    "PNG": {"L", "LA", "RGB", "RGBA", "16-bit L", "16-bit RGB", "16-bit RGBA"},
    "TIFF": {"L", "LA", "RGB", "RGBA", "CMYK", "16-bit L"},
    "WEBP": {"L", "LA", "RGB", "RGBA"},
    "BMP": {"L", "RGB"},
}
_SPLICERS = {"JPEG": splice_jpeg, "PNG": splice_png}
_ONE_PIXEL = Pixels(np.zeros((1, 1, 3), np.uint8), "RGB")


def encode_photo(photo: PhotoFile, upright: Pixels, format_name: str, mark: str = "") -> bytes:
    """`mark` is ASCII text that says how the photo was changed. A BMP has no place for it."""
    pixels = upright.turned(photo.orientation, back=True)
    if format_name == photo.format == "TIFF":
        return rewrite_tiff(photo.data, pixels, mark)
    kind = f"16-bit {upright.layout}" if upright.is_deep else upright.layout
    if kind not in _HOLDS[format_name]:
        fitting = (name for name, kinds in _HOLDS.items() if kind in kinds or name == photo.format)
        raise DamenetError(
            f"{format_name} cannot hold {kind} pixels: write it as {' or '.join(fitting)}"
        )
    with opened(photo.data) as source:
        if format_name == "BMP":  # it has no tag to say that it is turned
            return _encoded(upright, "BMP")
        if format_name in _SPLICERS:
            donor = photo.data
            if format_name != photo.format:
                donor = _encoded(_ONE_PIXEL, format_name, **_metadata(source, format_name))
            return _SPLICERS[format_name](donor, _encoded(pixels, format_name), mark)
        metadata = _metadata(source, format_name)
        if format_name == "TIFF" and mark:
            metadata["tiffinfo"][PROCESSING_SOFTWARE] = mark
        data = _encoded(pixels, format_name, **metadata)
        return mark_webp(data, mark) if format_name == "WEBP" and mark else data


def _encoded(pixels: Pixels, format_name: str, **metadata: Any) -> bytes:
    values = pixels.values
    height, width, channels = values.shape
    if pixels.is_deep and channels > 1:  # Pillow has no 16-bit colour
        order = cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGBA2BGRA
        return cv2.imencode(".png", cv2.cvtColor(values, order))[1].tobytes()
    mode = "I;16" if pixels.is_deep else pixels.layout
    image = Image.frombytes(mode, (width, height), values.tobytes())
    file = io.BytesIO()
    image.save(file, format_name, **_OPTIONS[format_name], **metadata)
    return file.getvalue()


def _metadata(source: Image.Image, format_name: str) -> dict[str, Any]:
    """EXIF, XMP and the colour profile, as Pillow's writer for this format takes them."""
    exif = source.getexif()  # first, because it reads a PNG's late chunks into `info`
    xmp, profile = source.info.get("xmp"), source.info.get("icc_profile")
    options = {"icc_profile": profile} if profile else {}
    if format_name == "TIFF":
        return options | {"tiffinfo": _tiff_tags(exif, xmp)}
    if source.format == "TIFF":
        for tag in (*PIXEL_TAGS, TiffImagePlugin.XMP, TiffImagePlugin.ICCPROFILE):
            exif.pop(tag, None)
    if exif:
        options["exif"] = source.info.get("exif") or exif.tobytes()
        if not options["exif"].startswith(b"Exif\0\0"):  # WebP stores it without the prefix
            options["exif"] = b"Exif\0\0" + options["exif"]
    if xmp and format_name == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp)
    elif xmp:
        options["xmp"] = xmp
    return options


def _tiff_tags(exif: Image.Exif, xmp: bytes | None) -> TiffImagePlugin.ImageFileDirectory_v2:
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    groups = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
    for tag, value in exif.items():
        if tag in groups:
            group = dict(exif.get_ifd(tag))
            if ExifTags.IFD.Interop in group:
                group[ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
            tags[tag] = group
        elif tag not in PIXEL_TAGS:
            tags[tag] = value
    if xmp:
        tags[TiffImagePlugin.XMP] = xmp
    return tags
