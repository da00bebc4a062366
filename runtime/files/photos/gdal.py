"""What GDAL knows of a picture besides its pixels, from its tags and from the files beside it."""

import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffPage

from damenet.errors import DamenetError
from damenet.runtime.files.photos import tiff_pages
from damenet.runtime.files.photos.pixels import Pixels

METADATA_TAG, _NO_DATA_TAG = 42112, 42113
_PLACE_TAGS = (33550, 33922, 34264, 34735, 50844)  # GeoTIFF's, and a satellite's camera model
_PLACE_ELEMENTS = ("GeoTransform", "SRS", "GCPList")
_CLASS_ELEMENTS = ("CategoryNames", "GDALRasterAttributeTable")
_STATISTICS = re.compile(
    rb'\s*(<MDI key="STATISTICS_\w+">[^<]*</MDI>|<Histograms>.*?</Histograms>)', re.DOTALL
)
_MAX_SIDECAR_BYTES = 64 << 20


@dataclass(frozen=True)
class MapFacts:
    is_placed: bool
    """Whether it is georeferenced."""
    has_units: bool
    """Whether its values are declared to be quantities or classes."""
    no_data: dict[int, float]
    """By band, from 0."""
    mask_file: Path | None

    def applied(self, pixels: Pixels) -> Pixels:
        """With all that is marked as no data left out."""
        top = np.iinfo(pixels.values.dtype).max
        values = (self.no_data.get(band, -1.0) for band in range(len(pixels.layout.rstrip("A"))))
        pixels = pixels.without(
            tuple(int(v) if v % 1 == 0 and 0 <= v <= top else -1 for v in values)
        )
        if self.mask_file:
            try:
                with tiff_pages.opened_tiff(_read(self.mask_file)) as tiff:
                    page = tiff_pages.all_pages(tiff)[0]
                    if (page.imagelength, page.imagewidth) != pixels.values.shape[:2]:
                        raise DamenetError("it has another size")
                    return pixels.only(tiff_pages.bands(page).max(axis=2) > 0)
            except DamenetError as error:
                raise DamenetError(f"its mask, {self.mask_file.name}: {error}") from error
        return pixels


def map_facts(path: Path, page: TiffPage | None = None) -> MapFacts:
    """`page` is a TIFF's first. As in GDAL, a sidecar overrules the file's own tags."""
    suffix = path.suffix.lower()
    endings = (".wld", ".tab", f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w")
    is_placed = any(_beside(path, path.stem, ending) for ending in endings)
    no_data: dict[int, float] = {}
    texts = []
    if page:
        is_placed |= any(tag in page.tags for tag in _PLACE_TAGS)
        no_data = dict.fromkeys(range(4), float(page.tags.valueof(_NO_DATA_TAG, "nan")))
        texts.append(str(page.tags.valueof(METADATA_TAG, "")).encode())
    if sidecar := _beside(path, path.name, ".aux.xml"):
        texts.append(_read(sidecar))
    has_units = False
    for text in texts:
        try:
            for element in ElementTree.fromstring(text.lstrip()).iter():
                name = next(filter(None, map(element.get, ("role", "key", "name"))), element.tag)
                value = (element.text or "").strip()
                is_placed |= name in _PLACE_ELEMENTS
                has_units |= _declares_units(name, value)
                if name == "NODATA_VALUES":
                    no_data = dict(enumerate(map(float, value.split())))
                elif name == "PAMRasterBand" and (stated := element.findtext("NoDataValue")):
                    no_data[int(element.get("band", 1)) - 1] = float(stated)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            if b"nodata" in text.lower():  # else nothing depends on it
                raise DamenetError(f"the XML that marks its no-data is damaged: {error}") from error
    return MapFacts(is_placed, has_units, no_data, _beside(path, path.name, ".msk"))


def drop_statistics(aux_xml: Path) -> None:
    """A map viewer would stretch the restored picture by those of the old one."""
    aux_xml.write_bytes(_STATISTICS.sub(b"", _read(aux_xml)))


def jpeg_mask(jpeg: bytes, size_hw: tuple[int, ...]) -> NDArray[np.bool_] | None:
    """The one that GDAL appends: a bit for each pixel, deflated, and then where that starts."""
    start, count = int.from_bytes(jpeg[-4:], "little"), size_hw[0] * size_hw[1]
    if jpeg[start - 2 : start] == b"\xff\xd9":
        with suppress(zlib.error):
            packed = zlib.decompressobj().decompress(jpeg[start:-4], count // 8 + 1)
            if 8 * len(packed) >= count:
                bits = np.unpackbits(
                    np.frombuffer(packed, np.uint8), count=count, bitorder="little"
                )
                return bits.reshape(size_hw) > 0
    return None


def _declares_units(name: str, text: str) -> bool:
    if name.lower() in ("scale", "offset"):
        with suppress(ValueError):
            return float(text) != (name.lower() == "scale")
    # Mapping programs give an ordinary picture's bands the map's unit of length.
    is_unit = name.lower() == "unittype" and not text.lower().startswith(("met", "us", "f"))
    return name in _CLASS_ELEMENTS or (is_unit and text not in ("", "m"))


def _beside(path: Path, stem: str, ending: str) -> Path | None:
    names = (path.with_name(stem + each) for each in (ending, ending.upper()))
    return next(filter(os.path.isfile, names), None)


def _read(sidecar: Path) -> bytes:
    if sidecar.stat().st_size > _MAX_SIDECAR_BYTES:
        raise DamenetError(f"{sidecar.name} is past the limit of {_MAX_SIDECAR_BYTES >> 20} MiB")
    return sidecar.read_bytes()
