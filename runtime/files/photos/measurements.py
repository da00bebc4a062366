"""Tell the pictures that people measure from, whose values must not change."""

import re

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffPage

from damenet.errors import DamenetError
from damenet.runtime.files.photos.gdal import MapFacts
from damenet.runtime.files.photos.pixels import Pixels
from damenet.runtime.files.photos.splicing import jpeg_segments

_THERMAL = "a radiometric thermal picture"
_MULTISPECTRAL = "a multispectral picture"
_XMP_TAG, _MAKE_TAG = 700, 271
_THERMAL_XMP = re.compile(rb':TlinearGain|:ImageSource(="|>)InfraredCamera')
_BAND_NAMES = re.compile(rb':BandName(?:="([^"]*)"|>(.{0,2000}?)</\w[\w-]*:BandName>)', re.DOTALL)
_COUNTS_CEILING = 2**14  # thermal sensors have 14 bits
_KELVIN_SPAN = 2**13  # 82 degrees, in the hundredths that calibrated cameras write
_LEGEND_COLOURS = 256
_SAMPLED_PIXELS = 1 << 18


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


def check_map(pixels: Pixels, facts: MapFacts, has_palette: bool) -> None:
    """Most maps are not pictures, so one must show that it is: by its many ordinary colours."""
    if facts.has_units:
        raise MeasurementError("a map whose values have a scale, a unit or classes")
    if not facts.is_placed or pixels.is_empty:
        return
    if pixels.colours == 1 or has_palette:
        raise MeasurementError("a map of one band, like one of heights or classes")
    valid = np.ones(pixels.values.shape[:2], bool) if pixels.valid is None else pixels.valid
    rows = np.flatnonzero(valid.any(axis=1))[:: np.count_nonzero(valid) // _SAMPLED_PIXELS + 1]
    sample = pixels.values[rows, :, :3][valid[rows]].astype(np.int64)
    if pixels.is_deep and np.percentile(sample, 98) < _COUNTS_CEILING:
        raise MeasurementError("a 16-bit map in a narrow range, like one of reflectances")
    if len(np.unique(sample @ [1 << 32, 1 << 16, 1])) <= _LEGEND_COLOURS:
        raise MeasurementError("a map of few colours, like one of classes")


def _check_xmp(xmp: bytes) -> None:
    if _THERMAL_XMP.search(xmp):
        raise MeasurementError(_THERMAL)
    if found := _BAND_NAMES.search(xmp):
        text = re.sub(rb"<[^>]*>", b" ", found[1] or found[2] or b"")
        names = set(re.findall(rb"\w+", text.lower()))
        # Mapping cameras name their ordinary colours in the same tag.
        if names not in (set(), {b"rgb"}, {b"red", b"green", b"blue"}):
            raise MeasurementError(_THERMAL if b"lwir" in names else _MULTISPECTRAL)
