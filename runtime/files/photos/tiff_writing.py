"""Write a TIFF again with new colours, and its other bands, pages and tags as they were."""

import io
import re
import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, DATATYPE, TIFF, TiffFile, TiffPage, TiffTag, TiffWriter

from damenet.errors import DamenetError
from damenet.runtime.files.photos.gdal import METADATA_TAG
from damenet.runtime.files.photos.pixels import Pixels
from damenet.runtime.files.photos.tiff_pages import (
    all_pages,
    bands,
    colour_layout,
    masked,
    opened_tiff,
    page_pixels,
)

PIXEL_TAGS = frozenset(
    {
        *(254, 255, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289),
        *(292, 293, 317, 320, 322, 323, 324, 325, 330, 338, 339, 340, 341, 347, *range(512, 522)),
        *(529, 530, 531, 532, 50674),
    }
)
"""Size, depth, range, compression, palette, strips and tiles: they describe the old pixel data."""
PROCESSING_SOFTWARE = 11
_RESOLUTION_TAGS = (282, 283, 296)
_DIRECTORY_TAGS = {34665: "ExifTag", 34853: "GPSTag", 40965: "InteroperabilityTag"}
_MAX_DIRECTORY_BYTES = 64 * 2**20
_PHOTOMETRICS = {"L": "minisblack", "RGB": "rgb", "CMYK": "separated"}
_PREDICTED = (COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.LZMA, COMPRESSION.ZSTD)
_KEPT_COMPRESSIONS = (COMPRESSION.NONE, COMPRESSION.PACKBITS, *_PREDICTED)


def rewrite_tiff(original: bytes, pixels: Pixels, mark: str) -> bytes:
    """`pixels` are the way round that the file stores them."""
    file = io.BytesIO()
    with opened_tiff(original) as tiff:
        pages = all_pages(tiff)
        with TiffWriter(file, bigtiff=tiff.is_bigtiff, byteorder=tiff.byteorder) as writer:
            for page in pages:
                is_first = page is pages[0]
                values, kind = _new_page(page, pages, pixels)
                tags = _kept_tags(page, pixels.colours, mark if is_first else "")
                _write_page(writer, page, values, kind, tags)
        _copy_directories(pages, file)
    return file.getvalue()


def _new_page(
    page: TiffPage, pages: list[TiffPage], picture: Pixels
) -> tuple[NDArray[Any], dict[str, Any]]:
    """A page's (H, W, samples) values, and what they mean."""
    if page.is_mask and page is not pages[0]:
        return bands(page), {"photometric": page.photometric}
    layout = picture.layout.removesuffix("A")
    kind: dict[str, Any] = {"photometric": _PHOTOMETRICS[layout]}
    size_hw = (page.imagelength, page.imagewidth)
    shrunk = picture.values if page is pages[0] else _shrunk(picture, size_hw)
    if (old_layout := colour_layout(page)) != layout or page.dtype != shrunk.dtype:
        return shrunk, kind | {"extrasamples": ["unassalpha"] * (shrunk.shape[2] - len(layout))}
    assert old_layout
    values = bands(page)
    old = masked(page_pixels(page, values, old_layout), pages).without(picture.no_data)
    if picture.valid is not None:  # a mask in a file of its own has no overviews here
        old = old.only(_mean(picture.valid, size_hw) > 0)
    colours = shrunk[..., : len(layout)].copy()
    old.keep_no_data(colours)
    values[..., : len(layout)] = colours
    extra_count = values.shape[2] - len(layout)
    return values, kind | {"extrasamples": [*page.extrasamples, *[0] * extra_count][:extra_count]}


def _shrunk(picture: Pixels, size_hw: tuple[int, int]) -> NDArray[Any]:
    """Means of the pixels that hold data, so that a collar does not bleed into an overview."""
    valid = np.ones(picture.values.shape[:2], bool) if picture.valid is None else picture.valid
    share = np.maximum(_mean(valid, size_hw), 1e-9)
    planes = [
        np.rint(_mean(plane * valid, size_hw) / share)
        for plane in np.moveaxis(picture.values, 2, 0)
    ]
    return np.dstack([plane.astype(picture.values.dtype) for plane in planes])


def _mean(plane: NDArray[Any], size_hw: tuple[int, int]) -> NDArray[Any]:
    return cv2.resize(plane.astype(np.float32), size_hw[::-1], interpolation=cv2.INTER_AREA)


def _write_page(
    writer: TiffWriter, page: TiffPage, values: NDArray[Any], kind: dict[str, Any], tags: list[Any]
) -> None:
    # A lossy codec would put back the blocking, and blur the edge of the no-data.
    is_kept = page.compression in _KEPT_COMPRESSIONS
    compression = page.compression if is_kept else COMPRESSION.ADOBE_DEFLATE
    if values.shape[2] == 1:
        values, planes = values[..., 0], None
    elif page.planarconfig == 2:
        values, planes = np.moveaxis(values, 2, 0), "separate"
    else:
        planes = "contig"
    across, down, unit = (page.tags.valueof(code) for code in _RESOLUTION_TAGS)
    writer.write(
        values,
        **kind,
        planarconfig=planes,
        compression=compression,
        predictor=compression in _PREDICTED and values.dtype != bool,
        tile=page.tile,
        subfiletype=page.subfiletype,
        subifds=len(page.subifds or ()) or None,
        resolution=(across, down) if across and down and across[1] and down[1] else None,
        resolutionunit=unit,
        software=False,
        metadata=None,
        extratags=tags,
        maxworkers=1,
    )


def _kept_tags(page: TiffPage, colours: int, mark: str) -> list[Any]:
    tags: dict[int, Any] = {}
    for tag in page.tags:
        if tag.code in _DIRECTORY_TAGS:
            # tifffile writes these only by name. They point at the first page until they are set.
            pointer = DATATYPE.LONG8 if page.parent.is_bigtiff else DATATYPE.LONG
            tags[tag.code] = (_DIRECTORY_TAGS[tag.code], pointer, 1, 16, False)
        elif tag.code not in {*PIXEL_TAGS, *_RESOLUTION_TAGS, *TIFF.TAG_FILTERED}:
            tags[tag.code] = (tag.code, tag.dtype, tag.count, _kept_value(tag, colours), False)
    if mark:
        earlier = page.tags.valueof(PROCESSING_SOFTWARE)
        text = f"{earlier}; {mark}" if isinstance(earlier, str) else mark
        tags[PROCESSING_SOFTWARE] = (PROCESSING_SOFTWARE, DATATYPE.ASCII, 0, text.encode(), False)
    return list(tags.values())


def _kept_value(tag: TiffTag, colours: int) -> bytes | tuple[int, ...]:
    value = _raw_value(tag)
    if tag.code in TIFF.TAG_READERS and len(value) <= tag.parent.tiff.tagoffsetthreshold:
        # tifffile takes it for an offset, so the output could not be read again.
        raise DamenetError(f"this TIFF is damaged: its {tag.name} tag is too short")
    if tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):  # as bytes, each would count twice
        order = tag.parent.tiff.byteorder
        return struct.unpack(f"{order}{2 * tag.count}{tag.dataformat[-1]}", value)
    if tag.code == METADATA_TAG:  # a map viewer would stretch by the old statistics
        stale = rb'\s*<Item name="STATISTICS_\w+" sample="[0-%d]">[^<]*</Item>'
        return re.sub(stale % (colours - 1), b"", value)
    return value


def _raw_value(tag: TiffTag) -> bytes:
    """As the file has it: tifffile's own values are parsed, and text is trimmed."""
    inline = tag.parent.tiff.tagoffsetthreshold
    is_inline = tag.valuebytecount <= inline
    file = tag.parent.filehandle
    file.seek(tag.offset + tag.parent.tiff.tagsize - inline if is_inline else tag.valueoffset)
    return file.read(tag.valuebytecount)


def _copy_directories(pages: list[TiffPage], file: io.BytesIO) -> None:
    """Append the EXIF and GPS directories, which tifffile reads but does not write."""
    with opened_tiff(file.getvalue()) as written:
        pointers = [
            (new.tags[code].offset, old.tags[code].valueoffset)
            for old, new in zip(pages, all_pages(written), strict=True)
            for code in _DIRECTORY_TAGS
            if code in old.tags
        ]
    source = pages[0].parent
    for entry_at, directory_at in pointers:
        moved_to = _copy_directory(source, directory_at, file)
        file.seek(entry_at + source.tiff.tagsize - source.tiff.offsetsize)
        file.write(struct.pack(source.tiff.offsetformat, moved_to))


def _copy_directory(source: TiffFile, at: int, file: io.BytesIO, is_nested: bool = False) -> int:
    """Returns where the copy starts."""
    form = source.tiff
    source.filehandle.seek(at)
    (count,) = struct.unpack(form.tagnoformat, source.filehandle.read(form.tagnosize))
    starts = range(at + form.tagnosize, at + form.tagnosize + count * form.tagsize, form.tagsize)
    tags = [TiffTag.fromfile(source, offset=start) for start in starts]
    if sum(tag.valuebytecount for tag in tags) > _MAX_DIRECTORY_BYTES:
        raise DamenetError(f"its EXIF is past the limit of {_MAX_DIRECTORY_BYTES // 2**20} MiB")
    entries = [struct.pack(form.tagnoformat, count)]
    for tag in tags:
        value = _raw_value(tag)
        if tag.code in _DIRECTORY_TAGS:
            if is_nested or sum(other.code == tag.code for other in tags) > 1:
                raise DamenetError("this TIFF is damaged: its EXIF directories repeat")
            moved_to = _copy_directory(source, tag.valueoffset, file, is_nested=True)
            value = struct.pack(f"{form.byteorder}{tag.dataformat}", moved_to)
        elif len(value) > form.tagoffsetthreshold:
            value = struct.pack(form.offsetformat, _append(file, value))
        entries.append(struct.pack(form.tagformat1, tag.code, tag.dtype))
        entries.append(struct.pack(form.tagformat2, tag.count, value))
    return _append(file, b"".join(entries) + bytes(form.offsetsize))


def _append(file: io.BytesIO, data: bytes) -> int:
    file.write(bytes(file.seek(0, io.SEEK_END) % 2))  # offsets must be even
    start = file.tell()
    file.write(data)
    return start
