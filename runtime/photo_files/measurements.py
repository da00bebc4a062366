"""Tell the pictures that people measure from, whose values must not change."""

import re

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffPage

from damenet.errors import DamenetError
from damenet.runtime.photo_files.pixels import Pixels
from damenet.runtime.photo_files.splicing import jpeg_segments

_THERMAL = "a radiometric thermal picture"
_MULTISPECTRAL = "a multispectral picture"
_XMP_TAG, _MAKE_TAG = 700, 271
_THERMAL_XMP = re.compile(rb':TlinearGain|:ImageSource(="|>)InfraredCamera')
_BAND_NAMES = re.compile(rb':BandName(?:="([^"]*)"|>(.{0,2000}?)</\w[\w-]*:BandName>)', re.DOTALL)
_COUNTS_CEILING = 2**14  # thermal sensors have 14 bits
_KELVIN_SPAN = 2**13  # 82 degrees, in the hundredths that calibrated cameras write


class MeasurementError(DamenetError):
    """The picture is not to be restored."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"it is {kind}, which people measure from")


def check_jpeg(data: bytes, make: object) -> None:
    """An R-JPEG holds the sensor's values beside a picture, which is their key."""
    for marker, start, end in jpeg_segments(data):
        body = data[start + 4 : end]
        if (
            (marker == 0xE1 and body.startswith(b"FLIR\0"))
            or (marker == 0xE2 and body.startswith(b"IJPEG\0", 4))
            or (marker == 0xE3 and str(make).startswith("DJI"))
        ):
            raise MeasurementError(_THERMAL)
        if marker == 0xE1 and body.startswith(b"http://ns.adobe.com/xap/"):
            _check_xmp(body)


def check_tiff(page: TiffPage) -> None:
    xmp = page.tags.valueof(_XMP_TAG, b"")
    _check_xmp(xmp if isinstance(xmp, bytes) else str(xmp).encode())
    if page.sampleformat != SAMPLEFORMAT.UINT or page.bitspersample > 16:
        kind = "floating-point" if page.sampleformat == SAMPLEFORMAT.IEEEFP else "integer"
        raise MeasurementError(f"a {page.bitspersample}-bit {kind} TIFF")
    if page.photometric == PHOTOMETRIC.MINISBLACK:
        alphas = sum(kind != EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
        if page.samplesperpixel - alphas > 1:
            raise MeasurementError(_MULTISPECTRAL)
        if page.bitspersample > 8 and "FLIR" in str(page.tags.valueof(_MAKE_TAG)).upper():
            raise MeasurementError(_THERMAL)


def check_tiff_values(pixels: Pixels) -> None:
    """Thermal cores write untagged 16-bit grey, and use a small part of its range."""
    if not pixels.is_deep or pixels.colours > 1:
        return
    grey = pixels.values[..., 0] if pixels.valid is None else pixels.values[..., 0][pixels.valid]
    if grey.size:
        low, high = np.percentile(grey, (2, 98))
        if high < _COUNTS_CEILING or high - low < _KELVIN_SPAN:
            raise MeasurementError("16-bit grey in a narrow range, like a thermal picture")


def _check_xmp(xmp: bytes) -> None:
    if _THERMAL_XMP.search(xmp):
        raise MeasurementError(_THERMAL)
    if found := _BAND_NAMES.search(xmp):
        text = re.sub(rb"<[^>]*>", b" ", found[1] or found[2] or b"")
        names = set(re.findall(rb"\w+", text.lower()))
        # Mapping cameras name their ordinary colours in the same tag.
        if names not in (set(), {b"rgb"}, {b"red", b"green", b"blue"}):
            raise MeasurementError(_THERMAL if b"lwir" in names else _MULTISPECTRAL)
