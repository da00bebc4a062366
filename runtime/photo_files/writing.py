"""Encode new pixels with a photo's metadata, in its own format or another."""

import io
from typing import Any

import cv2
from damenet.runtime.photo_files.pixels import Pixels
from damenet.runtime.photo_files.reading import PhotoFile, opened
from damenet.runtime.photo_files.splicing import splice_jpeg, splice_png
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from damenet.errors import DamenetError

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
_TIFF_PIXEL_TAGS = (
    *(256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 284, 292, 293, 317, 320),
    *(322, 323, 324, 325, 330, 338, 339, 347, 513, 514, 529, 530, 531, 532),
)
"""Size, depth, compression, palette, strips and tiles: they describe the old pixel data."""


def encode_photo(photo: PhotoFile, upright: Pixels, format_name: str) -> bytes:
    kind = f"16-bit {upright.layout}" if upright.is_deep else upright.layout
    if kind not in _HOLDS[format_name]:
        fitting = " or ".join(name for name, kinds in _HOLDS.items() if kind in kinds)
        raise DamenetError(f"{format_name} cannot hold {kind} pixels: write it as {fitting}")
    pixels = upright.turned(photo.orientation, back=True)
    with opened(photo.data) as source:
        if format_name == photo.format == "JPEG":
            return splice_jpeg(photo.data, _encoded(pixels, "JPEG"))
        if format_name == photo.format == "PNG":
            return splice_png(photo.data, _encoded(pixels, "PNG"))
        if format_name == "BMP":  # it has no tag to say that it is turned
            return _encoded(upright, "BMP")
        return _encoded(pixels, format_name, **_metadata(source, format_name))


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
        return options | {"tiffinfo": _tiff_tags(source, exif, xmp)}
    if source.format == "TIFF":
        for tag in (*_TIFF_PIXEL_TAGS, TiffImagePlugin.XMP, TiffImagePlugin.ICCPROFILE):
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


def _tiff_tags(
    source: Image.Image, exif: Image.Exif, xmp: bytes | None
) -> TiffImagePlugin.ImageFileDirectory_v2:
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    groups = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
    for tag, value in exif.items():
        if tag in groups:
            group = dict(exif.get_ifd(tag))
            if ExifTags.IFD.Interop in group:
                group[ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
            tags[tag] = group
        elif tag not in _TIFF_PIXEL_TAGS:
            # GeoTIFF's tags and other private ones have types that Pillow cannot guess.
            if isinstance(source, TiffImagePlugin.TiffImageFile) and tag in source.tag_v2.tagtype:
                tags.tagtype[tag] = source.tag_v2.tagtype[tag]
            tags[tag] = value
    if xmp:
        tags[TiffImagePlugin.XMP] = xmp
    return tags
